"""Runs an agent once for each point at which it could crash, and compares each with a clean run."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from perdure.agents.agent import Agent
from perdure.agents.policies import require_count
from perdure.agents.workflow import NO_STATE, Bound, unbound
from perdure.core.status import Status
from perdure.stored import creation
from perdure.testing import likeness
from perdure.testing import script as scripts
from perdure.testing.likeness import Facts
from perdure.testing.script import Action, Cue, called
from perdure.testing.trial import Trial
from perdure.values.text import choices
from perdure.working.budget import Budget
from perdure.working.goal import Goal
from perdure_actors import Duration, seconds

S = TypeVar("S")

_WORLD_ADVICE = (
    "Look for a write that is declared as a read, or for a side effect in a step outside any tool."
    " If the difference is harmless, such as a count of reads, say what to compare with world=."
)
_DIVERGENCE_ADVICE = "Take values that change from ctx.uuid(), ctx.now() or a tool."


@dataclass(frozen=True)
class CrashReport:
    """What `crash_test` tried. Print it for a summary."""

    points: list[str]
    """The points at which the run was crashed, and came to no harm. Each is a value for `at=`."""
    parked: list[str]
    """Those of them after which it needed a person, because a write has no `reconcile`."""

    def __str__(self) -> str:
        lines = [f"Safe at {len(self.points)} crash points."]
        return "\n".join(lines + [f"Needs a person after a crash {point}." for point in self.parked])


async def crash_test(
    agent: Agent[S, Any] | Bound[Any],
    state: S | Mapping[str, Any] = NO_STATE,
    deps: Callable[[], Any] | None = None,
    *,
    script: Iterable[Cue] = (),
    check: Action | None = None,
    world: Callable[[Any], object] | None = None,
    expect: Status | str = Status.COMPLETED,
    agents: Iterable[Agent[Any, Any]] = (),
    goal: Goal | str | None = None,
    budget: Budget | None = None,
    at: str | None = None,
    max_points: int | None = None,
    timeout: Duration = 30.0,
) -> CrashReport:
    """Crash a run before and after each of its commits, and raise `AssertionError` if that does harm.

    `deps()` makes fresh dependencies for each run, and they outlive its crash as the world would.
    Each run must end as a clean one does, with the status `expect`, and leave the same
    `world(deps)`: by default, all that the dependencies hold. `check(run, deps)` asserts whatever
    else must be true. `agents` are those that it spawns, and `at` picks one crash point. A long
    run has many, and `max_points` takes only so many, evenly spread.
    """
    __tracebackhide__ = True
    if not isinstance(agent, Agent | Bound):
        raise TypeError(f"crash_test() takes an Agent or a workflow's .bind(...), not {agent!r}.")
    tested, given = unbound(agent, state)
    if deps is not None and not callable(deps):
        raise TypeError(f"deps= takes a function that makes them afresh for each run, not {deps!r}.")
    if max_points is not None:
        require_count(max_points, "max_points")
    creation.checked_state(tested._code, given)
    test = _Test(
        *([tested, *agents], given, deps or (lambda: None), scripts.checked(script), check),
        *(world or (lambda deps: deps), Status(expect), seconds(timeout, "timeout")),
        {"goal": goal, "budget": budget},
    )
    clean = await test.attempt(None)
    await test.attempt(None)  # What varies with no crash at all must not be blamed on one.
    report = CrashReport([], [])
    for point in _spread(clean.wire.points, max_points) if at is None else [at]:
        trial = await test.attempt(point)
        if trial.wire.tripped:
            report.points.append(point)
        elif at is not None:
            raise ValueError(f"The run has no crash point {at!r}. {choices(at, clean.wire.points)}")
        if trial.parked:
            report.parked.append(point)
    return report


def _spread(points: list[str], most: int | None) -> list[str]:
    count = min(most or len(points), len(points))
    return [points[(2 * index + 1) * len(points) // (2 * count)] for index in range(count)]


@dataclass
class _Test:
    agents: list[Agent[Any, Any]]
    state: object
    deps: Callable[[], Any]
    script: list[Action | float]
    check: Action | None
    world: Callable[[Any], object]
    expect: Status
    timeout: float
    start: dict[str, Any]
    clean: tuple[Facts, Facts] | None = None

    async def attempt(self, point: str | None) -> Trial:
        __tracebackhide__ = True
        trial, cause = Trial(self.agents, await called(self.deps), point), None
        async with trial.opened():
            try:
                await trial.play(self.state, self.script, self.expect, self.timeout, **self.start)
                problems = [] if trial.undecidable else await self._judge(trial)
            except Exception as error:
                said = str(error) if isinstance(error, AssertionError) and str(error) else repr(error)
                problems, cause = [said, *trial.statuses()], error
        if problems:
            raise AssertionError(self._complaint(point, problems)) from cause
        return trial

    async def _judge(self, trial: Trial) -> list[str]:
        snapshot, wire = await trial.run.snapshot(), trial.wire
        runs = [await trial.client.get(row.id) for row in trial.rows]
        writes = [effect for run in runs for effect in await run.effects() if effect.effect != "read"]
        problems = []
        for write in writes:
            if write.effect == "write" and wire.returns[write.id] > 1:
                problems.append(f"{write.tool} landed twice: its reconcile did not find the first attempt.")
            if write.id in wire.imagined:
                problems.append(f"{write.tool} never went out, but its reconcile says that it did.")
        if snapshot.status != self.expect:
            problems += [f"The run should be {self.expect}.", *trial.statuses()]
            if any(row.reason in ("diverged", "unstable_wait") for row in trial.rows):
                problems.append(_DIVERGENCE_ADVICE)
            elif self.clean is None:
                problems.append("Give it what it waits for with script=, or say how it ends with expect=.")
            return problems
        ledger = [
            f"{write.tool} {write.arguments} {write.status}" for write in writes if write.status != "failed"
        ]
        outcome = likeness.facts("result", snapshot.result, ordered=True)
        outcome += likeness.facts("state", snapshot.state, ordered=True)
        outcome += likeness.facts("the ledger", ledger, ordered=False)
        world = likeness.facts("world", await called(self.world, trial.deps), ordered=False)
        self.clean = self.clean or (outcome, world)
        changes = likeness.differences(self.clean[1], world)
        advice = [_WORLD_ADVICE] if changes and wire.tripped and not problems else []
        problems += [*likeness.differences(self.clean[0], outcome), *changes, *advice]
        if not problems and self.check:
            handle = await trial.worker.get(snapshot.id)  # It has the agent, so its values are typed.
            if await called(self.check, handle, trial.deps) is False:
                problems.append("check= returned False.")
        return problems

    def _complaint(self, point: str | None, problems: list[str]) -> str:
        name = self.agents[0].name
        if point is not None:
            head = f"Agent {name!r} is not safe against a crash {point}."
            tail = [f"To run just this one, pass at={point!r}."]
        elif self.clean is None or not any("in the clean run" in problem for problem in problems):
            head, tail = f"Agent {name!r} fails its test with no crash at all.", []
        else:
            head = f"Two runs of agent {name!r} differ with no crash at all."
            tail = ["Have deps() start afresh and answer the same each time, or narrow world=."]
        return "\n".join([head, *(f"  {problem}" for problem in problems), *tail])
