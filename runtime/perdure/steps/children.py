"""Starting other runs from a step, and waiting for them."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic

import msgspec
from typing_extensions import TypeVar

from perdure.agents.agent import Agent
from perdure.agents.policies import require_count
from perdure.agents.registry import IncompatibleCode, Registry
from perdure.core import events as e
from perdure.core.live import Ask
from perdure.core.operations import Intent, Operation
from perdure.core.state import ChildGroup, Outcome
from perdure.core.waits import EAGER
from perdure.errors import InvalidValue, RunCancelled, RunFailed, ToolFailed
from perdure.steps.port import Port, recorded
from perdure.steps.waits import require_in_time, timeout_seconds, wait
from perdure.stored import creation, reading, yielding
from perdure.values.codec import codec_for
from perdure.values.digest import Identity, digest
from perdure.values.document import document, split
from perdure.values.text import checked_name
from perdure.working.budget import Budget, allowance
from perdure_actors import Duration
from perdure_storage.records import Allowance, NewRun
from perdure_storage.store import Store

T = TypeVar("T")
R = TypeVar("R")
Result = TypeVar("Result", default=Any)


@dataclass(frozen=True)
class Child(Generic[Result]):
    """A run that a step has spawned. Keep its `id` in the state to join it from a later step."""

    id: str


async def spawn(
    port: Port,
    agent: Agent[Any, Any] | str,
    state: object,
    run_id: str | None,
    budget: Budget | None,
    tags: creation.Tags | None,
    detached: bool,
) -> Child[Any]:
    group = ChildGroup("" if run_id is None else checked_name(run_id, "A run's id"), attached=not detached)
    op = await _spawn(
        port,
        [creation.seed(port.services.registry, agent, state)],
        group,
        allowance(budget, port.services.clock.now()),
        tags,
    )
    return Child(msgspec.json.decode(op.result))


async def delegate(
    port: Port, agent: Agent[Any, Any], state: object, key: str, budget: Budget | None
) -> Child[Any]:
    limits = allowance(budget, port.services.clock.now())
    limits = limits and msgspec.structs.replace(limits, final=True)
    op = await _spawn(
        port, [creation.seed(port.services.registry, agent, state)], ChildGroup(""), limits, None, key
    )
    return Child(msgspec.json.decode(op.result))


async def join(port: Port, child: Child[Any] | str, timeout: Duration | None, *, cancel: bool = False) -> Any:
    run_id = checked_name(child.id if isinstance(child, Child) else child, "A child's id")
    if run_id == port.run.id:
        raise InvalidValue("A run cannot join itself: it would wait for ever.")
    op = await _join(port, run_id, timeout, cancel=cancel)
    found = _value(port, run_id, msgspec.json.decode(await port.unpack(op.result), type=Outcome))
    if isinstance(found, RunFailed | RunCancelled):
        raise recorded(found, op)
    return found


async def map_(
    port: Port,
    agent: Agent[Any, Any] | str,
    states: Iterable[object],
    concurrency: int | None,
    return_exceptions: bool,
) -> list[Any]:
    """Three operations, however many the children: spawn them, wait for them, and read their outcomes."""
    if concurrency is not None:
        require_count(concurrency, "concurrency")
    if not (
        seeds := await _each(
            port, functools.partial(creation.seed, port.services.registry, agent), list(states)
        )
    ):
        return []
    group = ChildGroup("", len(seeds), min(concurrency or len(seeds), len(seeds)), numbered=True)
    spawned = await _spawn(port, seeds, group, None, None)
    group.name = msgspec.json.decode(spawned.result)
    ids = [group.child(index) for index in range(group.count)]
    name = "all" if return_exceptions else EAGER
    gathered = await port.perform(Ask(port.intent("gather", name, spawned.id, accepts=(spawned.id,))))
    if gathered.result:
        await join(port, msgspec.json.decode(gathered.result, type=str), None)

    async def read_outcomes() -> bytes:
        found = await port.use_store(lambda store: _outcomes(store, ids))
        # Wait for any child that has no outcome, because it was redriven or belongs to a fork's original.
        ended = [outcome or (await _join(port, id_, None)).result for id_, outcome in found.items()]
        return await port.unpack(e.encode(ended))

    stored = await port.remember("outcomes", spawned.id, read_outcomes)
    outcomes = msgspec.json.decode(stored, type=list[Outcome])
    results = [_value(port, id_, outcome) for id_, outcome in zip(ids, outcomes, strict=True)]
    for result in () if return_exceptions else results:
        if isinstance(result, RunFailed | RunCancelled):
            raise recorded(result, gathered)
    return results


async def _spawn(
    port: Port,
    seeds: list[creation.Seed],
    group: ChildGroup,
    budget: Allowance | None,
    tags: creation.Tags | None,
    key: str | None = None,
) -> Operation:
    agent, now = seeds[0].agent, port.services.clock.now()
    identity = await _as_recorded(port, agent, group, _identity(group, seeds))
    arguments = port.pack(e.encode({"children": len(seeds)}) if group.numbered else seeds[0].data)
    id_ = port.id_of(port.scope, "spawn", agent, key) if key else port.identify("spawn", agent, identity)
    ask = Ask(Intent(id_, "spawn", agent, identity, arguments, "write", port.scope, key), group=group)
    group.name = group.name or f"{agent[:64]}-{ask.intent.id[:16]}"

    def first_commit(index: int) -> NewRun:
        seed = seeds[index]
        created = creation.first_event(
            seed,
            budget=budget,
            parent=(port.run.id, ask.intent.id),
            root=port.run.root or port.run.uid,
            queued=index >= group.released,
        )
        child, _ = creation.first_commit(group.child(index), created, document(seed.data), now)
        child.parent, child.attached, child.tags = port.run.id, group.attached, creation.checked_tags(tags)
        child.fingerprint = creation.fingerprint(seed, None)
        return child

    if ask.intent.id not in port.run.journal:
        with port.dropping_if_cancelled(ask.intent.id):
            ask.children = await _each(port, first_commit, range(len(seeds)))
    op = await port.perform(ask)
    if op.error and op.status == "failed":  # A steer has withdrawn it.
        raise recorded(ToolFailed(agent, op.error.type, op.error.message), op)
    return op


async def _each(port: Port, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Work through a large map without holding up the host's loop, or seeming blocked to the actor."""
    if len(items) < 100:
        return list(map(function, items))
    with port.working():
        return await yielding.each(function, items)


def _identity(group: ChildGroup, seeds: list[creation.Seed]) -> Identity:
    released = digest([group.name, group.numbered, [seed.digest for seed in seeds]])
    details = [seed.details for seed in seeds]
    return Identity.of(released, digest(details) if any(details) else None)


async def _as_recorded(port: Port, agent: str, group: ChildGroup, asked: Identity) -> str:
    """The digest to identify this spawn by: an earlier spawn's, if that is the same one before a migration.

    A new version of the child's state changes the digest of its input. The spawn is the same if the
    children's stored inputs, once migrated, equal those that the step gives now.
    """
    run, identity = port.run, port.digest_for("spawn", agent, asked)
    if not (port.entry.owed or port.spawned_as or run.inherited):
        return identity
    ops = [op for op in run.journal.values() if op.intent.kind == "spawn" and op.intent.name == agent]
    earlier = [(op.intent.digest, op.result, op.id in port.entry.owed) for op in ops]
    earlier += [(w.digest, w.result, True) for w in run.inherited if w.kind == "spawn" and w.name == agent]
    if any(known == identity for known, _, _ in earlier):
        return identity
    for known, name, unclaimed in earlier:
        shape = f"{known} {group.name} {group.numbered} {group.count}"
        if unclaimed and shape not in port.spawned_as:
            then = msgspec.structs.replace(group, name=msgspec.json.decode(name))
            seeds = await port.use_store(functools.partial(_migrated_inputs, port.services.registry, then))
            now = _identity(group, seeds) if seeds else None
            # A migration may set fields that the step leaves unset, so reshaped inputs are compared loosely.
            port.spawned_as[shape] = now.released if now and now.digest != known else None
        if port.spawned_as.get(shape) == asked.released:
            return known
    return identity


async def _migrated_inputs(registry: Registry, group: ChildGroup, store: Store) -> list[creation.Seed] | None:
    """The children's inputs, migrated to their agent's newest version. None if that fails."""
    seeds = []
    if group.numbered and await store.rows([group.child(group.count)]):
        return None  # The earlier spawn had more children, so it is not this one.
    for index in range(group.count):
        if not (rows := await store.events(group.child(index), 0, 1)):
            return None
        created = e.decode(rows[0].kind, rows[0].body)
        assert isinstance(created, e.RunCreated)
        stored = await reading.unpack(store, created.draft)
        if stored == reading.PRUNED:
            return None
        try:
            state = registry.as_newest(created.agent, created.version, bytes(split(stored)["state"]))
        except IncompatibleCode:
            return None
        seeds.append(creation.Seed(created.agent, registry.newest.get(created.agent), b"", state, state))
    return seeds


async def _join(port: Port, run_id: str, timeout: Duration | None, *, cancel: bool = False) -> Operation:
    ask = Ask(port.intent("join", run_id), timeout=timeout_seconds(timeout), cancels=cancel)
    if ask.intent.id not in port.run.journal:
        row, other = await port.use_store(lambda store: reading.load(store, run_id))
        if other.ended and row.posted == row.read:  # An unread command may be its redrive.
            ask.result = msgspec.Raw(e.encode(other.outcome))
    op = await wait(port, ask)
    require_in_time(op, f"the run {run_id!r}")
    return op


async def _outcomes(store: Store, run_ids: list[str]) -> dict[str, Outcome | None]:
    return {run_id: (await reading.load(store, run_id))[1].outcome for run_id in run_ids}


def _value(port: Port, run_id: str, outcome: Outcome) -> Any:
    """A child's result, or the exception that stands for its lack of one."""
    if outcome.status != "completed":
        return reading.no_result(run_id, outcome)
    code = port.services.registry.code_for(*outcome.agent)
    return (code.result if code else codec_for(Any)).decode(outcome.result, "The child's result")
