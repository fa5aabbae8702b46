"""The handle on a run."""

from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from perdure.client import chunks, requests, steering, watching, working
from perdure.core import messages as m
from perdure.core.operations import Reason
from perdure.engine import inbox
from perdure.engine.engine import Engine
from perdure.history import explain, fork, replay
from perdure.history.explain import Explanation
from perdure.history.replay import Replay
from perdure.stored import checkpoints, reading
from perdure.stored.checkpoints import Change, Checkpoint
from perdure.stored.ledger import Ledger
from perdure.upkeep import export, prune
from perdure.values.text import remark
from perdure.views import Chunk, Effect, Event, HumanRequest, Snapshot
from perdure.working.artifacts import Artifact, Artifacts
from perdure.working.budget import Budget, allowance, budget_of
from perdure.working.conversation import Conversation, Message, Summaries, Summary
from perdure.working.goal import Goal
from perdure.working.observations import Observation, Observations
from perdure.working.plan import Plan
from perdure.working.scratchpad import Scratchpad
from perdure_actors import Duration
from perdure_storage.records import Usage

Result = TypeVar("Result", default=Any)


class Run(Generic[Result]):
    """Works the same wherever the run's owner is, and when it has none. A command is on disk when it returns.

    `by` names who gave a command, for the record.
    """

    __slots__ = ("_opened", "id")

    def __init__(self, engine: Engine, run_id: str) -> None:
        self.id = run_id
        self._opened = engine

    def __repr__(self) -> str:
        return f"<Run {self.id!r}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    # Watching

    async def result(self, timeout: Duration | None = None) -> Result:
        """Wait for the run to end. Raises `RunFailed`, `RunCancelled` or `TimeoutError`."""
        async with watching.within(timeout, f"run {self.id!r} to end"):
            ended = await watching.outcome(self._engine, self.id)
        result: Result = await watching.result(self._engine, self.id, ended)
        return result

    async def wait_idle(self, timeout: Duration | None = None) -> Snapshot:
        """Wait until the run is waiting, in a full queue, parked or ended, and has nothing left to act on."""
        engine = self._engine
        async with watching.within(timeout, f"run {self.id!r} to be idle"):
            found = await watching.idle(engine, self.id)
        return await watching.snapshot(engine, *found)

    async def snapshot(self) -> Snapshot:
        return await watching.snapshot(self._engine, *await reading.load(self._engine.store, self.id))

    async def effects(self) -> list[Effect]:
        """The ledger of calls, oldest first."""
        return await (await Ledger.read(self._engine.store, self.id)).effects(self._engine.store)

    def events(self, after: int = 0, follow: bool = False) -> AsyncIterator[Event]:
        """The events with a seq above `after`. With `follow`, new ones too, until the run ends."""
        return watching.events(self._engine, self.id, after, follow)

    def chunks(
        self,
        after: str | None = None,
        follow: bool = False,
        *,
        turns: bool = False,
        descendants: bool = False,
    ) -> AsyncIterator[Chunk]:
        """What it has streamed, from the start or after a chunk's `cursor`.

        `turns` adds the chunks whose `kind` is not `"text"`, and `descendants` those of the runs below it.
        """
        return chunks.chunks(self._engine, self.id, after, follow, turns, descendants)

    # Steering

    async def pause(self, *, by: str | None = None) -> None:
        """Start no new call or step until `resume`. Calls in flight finish."""
        await inbox.post(self._engine, self.id, m.Pause(by=remark(by)))

    async def resume(self, *, by: str | None = None) -> None:
        await inbox.post(self._engine, self.id, m.Resume(by=remark(by)))

    async def cancel(self, reason: str | None = None, *, by: str | None = None) -> None:
        """Stop new calls, let writes finish, end the run, and cancel its attached children."""
        why = Reason("cancelled", remark(reason) or f"{remark(by) or 'Someone'} asked for it.")
        await inbox.post(self._engine, self.id, m.Cancel(why, by=remark(by)))

    async def interrupt(self, payload: object = None, *, by: str | None = None) -> None:
        """Abandon the visit and go where `@agent.on_interrupt` says. With no such hook, the run pauses."""
        await steering.interrupt(self._engine, self.id, payload, by)

    async def steer(self, text: str, message_id: str | None = None, by: str | None = None) -> None:
        """Say something that a `ModelAgent`'s model sees in its next request.

        Running calls and children go on. Writes that have not gone out, and approvals, are withdrawn.
        """
        await steering.steer(self._engine, self.id, text, message_id, by)

    async def crash(self) -> None:
        """Kill the run's actor, for demos and tests."""
        await inbox.post(self._engine, self.id, m.Crash())

    async def resolve(
        self,
        effect_id: str,
        *,
        result: Any = steering.NO_RESULT,
        applied: bool | None = None,
        attempt: int | None = None,
        by: str | None = None,
    ) -> None:
        """Settle an unknown outcome: give its `result`, or `applied=False` to have it run again.

        `attempt` is the attempt that you looked into. If a later one has been made, this raises `Conflict`.
        """
        await steering.resolve(self._engine, self.id, effect_id, result, applied, attempt, by)

    async def redrive(self, *, accept_divergence: bool = False, by: str | None = None) -> None:
        """Continue a failed or parked run from its step. What succeeded does not run again."""
        await steering.redrive(self._engine, self.id, accept_divergence, by)

    async def set_budget(self, budget: Budget | None, *, by: str | None = None) -> None:
        """Replace the budget. A run that was parked for it goes on."""
        command = m.SetBudget(allowance(budget, self._engine.clock.now()), by=remark(by))
        await inbox.post(self._engine, self.id, command)

    # People. `roles` are those of whoever decides. The application vouches for them, as it does for `by`.

    async def pending(self) -> list[HumanRequest]:
        """The open requests of this run and its descendants."""
        return await requests.pending(self._engine, self.id)

    async def approve(
        self,
        request_id: str,
        *,
        by: str | None = None,
        note: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        roles: Iterable[str] = (),
    ) -> None:
        """Let a call go out. `arguments` changes some or all of its arguments."""
        await requests.decide(self._engine, self.id, request_id, "approved", by, note, roles, arguments)

    async def deny(
        self, request_id: str, *, by: str | None = None, note: str | None = None, roles: Iterable[str] = ()
    ) -> None:
        await requests.decide(self._engine, self.id, request_id, "denied", by, note, roles)

    async def revoke(
        self, request_id: str, *, by: str | None = None, note: str | None = None, roles: Iterable[str] = ()
    ) -> None:
        """Take back an approval whose call has not gone out."""
        await requests.decide(self._engine, self.id, request_id, "revoked", by, note, roles)

    async def answer(
        self, request_id: str, value: object, *, by: str | None = None, roles: Iterable[str] = ()
    ) -> None:
        await requests.decide(self._engine, self.id, request_id, "answered", by, None, roles, value)

    # Signals

    async def send(
        self, name: str, payload: object = None, message_id: str | None = None, *, by: str | None = None
    ) -> None:
        """Send a signal. One whose `message_id` the run has had before is dropped."""
        await steering.send(self._engine, self.id, name, payload, message_id, by=by)

    async def request(
        self,
        name: str,
        payload: object = None,
        message_id: str | None = None,
        timeout: Duration | None = None,
    ) -> Any:
        """Send a signal, and return the run's `ctx.reply()` to it as plain data."""
        async with watching.within(timeout, f"run {self.id!r} to reply"):
            return await steering.request(self._engine, self.id, name, payload, message_id)

    # Working state, as of the last checkpoint. `start` and `stop` work as in a slice.

    async def goal(self) -> Goal:
        return await working.field(self._engine, self.id, "goal", Goal)

    async def plan(self) -> Plan:
        return await working.field(self._engine, self.id, "plan", Plan)

    async def scratchpad(self) -> Scratchpad:
        return await working.field(self._engine, self.id, "scratchpad", Scratchpad)

    async def messages(self, start: int = 0, stop: int | None = None) -> list[Message]:
        return await working.items(self._engine, self.id, Conversation, start, stop)

    async def summaries(self, start: int = 0, stop: int | None = None) -> list[Summary]:
        return await working.items(self._engine, self.id, Summaries, start, stop)

    async def observations(self, start: int = 0, stop: int | None = None) -> list[Observation]:
        return await working.items(self._engine, self.id, Observations, start, stop)

    async def artifacts(self, start: int = 0, stop: int | None = None) -> list[Artifact]:
        return await working.items(self._engine, self.id, Artifacts, start, stop)

    async def artifact_content(self, artifact: Artifact | str) -> bytes:
        """A stored artifact's bytes, checked against its hash."""
        return await working.artifact_content(self._engine, self.id, artifact)

    async def budget(self) -> Budget | None:
        return budget_of((await reading.load(self._engine.store, self.id))[1].budget)

    async def usage(self) -> Usage:
        return (await watching.row_of(self._engine, self.id)).usage

    # History

    async def explain(self) -> Explanation:
        """What happened and what is safe to do next. It needs none of the agent's code, and prints well."""
        return await explain.explain(self._engine.store, self.id, self._engine.clock.now())

    async def checkpoints(self) -> list[Checkpoint]:
        """Oldest first. The first is the input."""
        return await checkpoints.checkpoints(self._engine.store, self.id)

    async def state_at(self, checkpoint_id: int) -> Any:
        return await checkpoints.state_at(self._engine.store, self._engine.registry, self.id, checkpoint_id)

    async def diff(self, before: int, after: int) -> list[Change]:
        """What differs between two checkpoints, in the state, goal, plan and scratchpad."""
        return await checkpoints.diff(self._engine.store, self.id, before, after)

    async def fork(
        self,
        checkpoint_id: int,
        *,
        state: object = None,
        run_id: str | None = None,
        effects: Literal["reuse", "repeat"] = "reuse",
        by: str | None = None,
    ) -> "Run[Result]":
        """A new run from a checkpoint. It reuses this run's later writes, unless `effects="repeat"`."""
        return Run(
            self._engine, await fork.fork(self._engine, self.id, checkpoint_id, state, run_id, effects, by)
        )

    async def rollback(self, to: int | None = None, *, by: str | None = None) -> Snapshot:
        """Undo the writes made after a checkpoint, by default all, and go back to it.

        A run that had ended stays so, and any other is paused. If no worker is up, this returns at once.
        """
        await steering.roll_back(self._engine, self.id, to, by)
        return await self.snapshot()

    async def replay(self) -> Replay:
        """Run today's code over the history, with no effects, and report the first difference."""
        return await replay.replay(self._engine, self.id)

    # Upkeep

    async def export(self) -> dict[str, Any]:
        """All that the database holds about this run, as data that `json.dumps` takes."""
        return await export.export(self._engine.store, self.id)

    async def delete(self, *, free_id: bool = False) -> None:
        """Remove a run that has ended. Starting its id again runs nothing, unless `free_id`."""
        engine = self._engine
        await prune.delete(engine.store, self.id, engine.clock.now(), free_id=free_id)
        engine.feed.nudge(self.id)

    @property
    def _engine(self) -> Engine:
        return self._opened.here()
