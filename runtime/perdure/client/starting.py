"""Starting a run."""

import uuid
from typing import Any

from msgspec import Raw

from perdure.agents.agent import Agent
from perdure.engine.engine import Engine
from perdure.errors import InvalidValue, NotFound
from perdure.stored import creation
from perdure.values.codec import codec_for
from perdure.values.document import document
from perdure.values.text import checked_name, choices
from perdure.working.budget import Budget, allowance
from perdure.working.draft import Draft
from perdure.working.goal import Goal


async def start(
    engine: Engine,
    agent: Agent[Any, Any] | str,
    state: object,
    run_id: str | None,
    goal: Goal | str | None,
    budget: Budget | None,
    tags: creation.Tags | None,
    if_exists: str,
) -> str:
    if if_exists not in ("check", "reuse"):
        raise InvalidValue(f'if_exists= is "check" or "reuse", not {if_exists!r}.')
    run_id = uuid.uuid4().hex if run_id is None else checked_name(run_id, "A run's id")
    seed = creation.seed(engine.registry, agent, state)
    if engine.registry.newest and not seed.code:
        await require_worker(engine, seed.agent)
    goal = Goal(goal) if isinstance(goal, str) else goal
    fields = {} if goal is None else {"goal": Raw(codec_for(Goal).exact(goal, "goal")[0])}
    stored, now, tags = document(seed.data, fields), engine.clock.now(), creation.checked_tags(tags)
    created = creation.first_event(seed, budget=allowance(budget, now))
    fingerprint = creation.fingerprint(seed, goal)
    queues = seed.code and seed.agent in engine.registry.newest and engine.registry.newest[seed.agent].queue
    starts_here = seed.code and not queues and engine.scheduler.reserve(seed.agent, seed.code.version)
    starter = seed.code if starts_here else None
    new, run = creation.first_commit(run_id, created, stored, now, starter=starter)
    new.tags, new.fingerprint = tags, fingerprint
    draft = Draft(starter, seed.state, stored, fields, len(stored), {}) if starter else None
    await engine.create(new, run, draft, reuse=if_exists == "reuse")
    return run_id


async def require_worker(engine: Engine, agent: str) -> None:
    """Raise unless some live worker has the agent. If none has, the name is most likely mistyped."""
    known = {name for worker in await engine.store.workers() for name in worker.agents}
    if agent not in known:
        raise NotFound(
            f"No worker has an agent {agent!r}. {choices(agent, known)}"
            " To start it for a worker that is not up yet, use a Runtime with no agents."
        )
