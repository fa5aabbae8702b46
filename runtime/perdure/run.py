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
    """A handle on one run, from `runtime.start` or `runtime.get`.

    It works from any process, whether or not a worker is executing the run. A command is on disk when its
    method returns. Durations are seconds or a `timedelta`.

    `by` names who gave a command, for the record, and `roles` are the roles that they have. Perdure takes
    your application's word for both.
    """

    __slots__ = ("_opened", "id")

    def __init__(self, engine: Engine, run_id: str) -> None:
        self.id = run_id
        """The id that `runtime.get` finds it by, from any process."""
        self._opened = engine

    def __repr__(self) -> str:
        return f"<Run {self.id!r}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    # Watching

    async def result(self, timeout: Duration | None = None) -> Result:
        """Wait for the run to end, and return its result.

        Raises `RunFailed` or `RunCancelled` if it has none, and `TimeoutError` after `timeout`. The timeout
        ends only your wait: the run goes on.
        """
        async with watching.within(timeout, f"run {self.id!r} to end"):
            ended = await watching.outcome(self._engine, self.id)
        result: Result = await watching.result(self._engine, self.id, ended)
        return result

    async def wait_idle(self, timeout: Duration | None = None) -> Snapshot:
        """Wait until the run has nothing left to do for now, and return its snapshot.

        That is when it has ended, or is waiting, paused, parked or in a full queue. Raises `TimeoutError`
        after `timeout`.
        """
        engine = self._engine
        async with watching.within(timeout, f"run {self.id!r} to be idle"):
            found = await watching.idle(engine, self.id)
        return await watching.snapshot(engine, *found)

    async def snapshot(self) -> Snapshot:
        """The run's status, state and result as they are now."""
        return await watching.snapshot(self._engine, *await reading.load(self._engine.store, self.id))

    async def effects(self) -> list[Effect]:
        """The run's ledger: each call of a tool and how it ended, oldest first."""
        return await (await Ledger.read(self._engine.store, self.id)).effects(self._engine.store)

    def events(self, after: int = 0, follow: bool = False) -> AsyncIterator[Event]:
        """The run's events whose `seq` is above `after`. With `follow`, new ones too, until it ends."""
        return watching.events(self._engine, self.id, after, follow)

    def chunks(
        self,
        after: str | None = None,
        follow: bool = False,
        *,
        turns: bool = False,
        descendants: bool = False,
    ) -> AsyncIterator[Chunk]:
        """The output that the run has streamed, from the start or `after` a chunk's `cursor`.

        `follow` waits for more, until the run ends. `turns` adds the chunks whose `kind` is not `"text"`,
        such as a model's tool calls. `descendants` adds those of its children, and of theirs.
        """
        return chunks.chunks(self._engine, self.id, after, follow, turns, descendants)

    # Steering

    async def pause(self, *, by: str | None = None) -> None:
        """Start no new call or step until `resume`. Calls in flight finish."""
        await inbox.post(self._engine, self.id, m.Pause(by=remark(by)))

    async def resume(self, *, by: str | None = None) -> None:
        """Let a paused run go on."""
        await inbox.post(self._engine, self.id, m.Resume(by=remark(by)))

    async def cancel(self, reason: str | None = None, *, by: str | None = None) -> None:
        """End the run and its attached descendants.

        No new call starts, and writes in flight finish. Nothing is undone: `rollback` does that.
        """
        why = Reason("cancelled", remark(reason) or f"{remark(by) or 'Someone'} asked for it.")
        await inbox.post(self._engine, self.id, m.Cancel(why, by=remark(by)))

    async def interrupt(self, payload: object = None, *, by: str | None = None) -> None:
        """Abandon the current step, and go where the agent's `on_interrupt` hook says.

        The hook is given `payload`. If the agent has no such hook, the run pauses.
        """
        await steering.interrupt(self._engine, self.id, payload, by)

    async def steer(self, text: str, message_id: str | None = None, by: str | None = None) -> None:
        """Send a user's message that a `ModelAgent`'s model sees in its next request.

        Running calls and children go on. Writes that have not been sent, and requests for approval, are
        withdrawn. A message whose `message_id` the run has had before is dropped.
        """
        await steering.steer(self._engine, self.id, text, message_id, by)

    async def crash(self) -> None:
        """Kill the task that executes the run, so that it restarts from disk. It is for demos and tests."""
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
        """Say what became of a write whose outcome is unknown.

        If it happened, give the `result` that the tool would have returned. If it did not, give
        `applied=False`, and it is sent again with the same idempotency key.

        `attempt` is the effect's `attempts` when you looked into it. If a later attempt has been made
        since, this raises `Conflict`.
        """
        await steering.resolve(self._engine, self.id, effect_id, result, applied, attempt, by)

    async def redrive(self, *, accept_divergence: bool = False, by: str | None = None) -> None:
        """Continue a failed or parked run from its step. Calls that succeeded do not run again.

        `accept_divergence` lets the step make other writes than those that it has recorded.
        """
        await steering.redrive(self._engine, self.id, accept_divergence, by)

    async def set_budget(self, budget: Budget | None, *, by: str | None = None) -> None:
        """Replace the budget, or remove it with None. A run that had run out of it goes on."""
        command = m.SetBudget(allowance(budget, self._engine.clock.now()), by=remark(by))
        await inbox.post(self._engine, self.id, command)

    # People

    async def pending(self) -> list[HumanRequest]:
        """The approvals and questions, of this run and its descendants, that wait for a person."""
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
        """Approve a call that waits for it. `arguments` changes some or all of the call's arguments.

        Like `deny`, `revoke` and `answer`, it raises `NotAllowed` if the request has `approvers` and
        `roles` lacks that role, and `RequestClosed` if the request has expired or been withdrawn.
        """
        await requests.decide(self._engine, self.id, request_id, "approved", by, note, roles, arguments)

    async def deny(
        self, request_id: str, *, by: str | None = None, note: str | None = None, roles: Iterable[str] = ()
    ) -> None:
        """Refuse a call that waits for approval. The step gets `ApprovalDenied`, with the `note`."""
        await requests.decide(self._engine, self.id, request_id, "denied", by, note, roles)

    async def revoke(
        self, request_id: str, *, by: str | None = None, note: str | None = None, roles: Iterable[str] = ()
    ) -> None:
        """Take back an approval whose call has not been sent. The step gets `ApprovalDenied`."""
        await requests.decide(self._engine, self.id, request_id, "revoked", by, note, roles)

    async def answer(
        self, request_id: str, value: object, *, by: str | None = None, roles: Iterable[str] = ()
    ) -> None:
        """Answer a question from `ctx.ask`. Raises `InvalidValue` if `value` is not of the type asked for."""
        await requests.decide(self._engine, self.id, request_id, "answered", by, None, roles, value)

    # Signals

    async def send(
        self, name: str, payload: object = None, message_id: str | None = None, *, by: str | None = None
    ) -> None:
        """Send a signal, which is kept until a step takes it with `ctx.receive(name)`.

        A signal whose `message_id` the run has had before is dropped, so it is safe to deliver one twice.
        """
        await steering.send(self._engine, self.id, name, payload, message_id, by=by)

    async def request(
        self,
        name: str,
        payload: object = None,
        message_id: str | None = None,
        timeout: Duration | None = None,
    ) -> Any:
        """Send a signal, and return the run's `ctx.reply()` to it as plain data.

        The same `message_id` again returns the stored reply. After `timeout` this raises `TimeoutError`,
        and the signal stays sent.
        """
        async with watching.within(timeout, f"run {self.id!r} to reply"):
            return await steering.request(self._engine, self.id, name, payload, message_id)

    # Working state

    async def goal(self) -> Goal:
        """The run's goal, as of its last checkpoint."""
        return await working.field(self._engine, self.id, "goal", Goal)

    async def plan(self) -> Plan:
        """The run's plan, as of its last checkpoint."""
        return await working.field(self._engine, self.id, "plan", Plan)

    async def scratchpad(self) -> Scratchpad:
        """The run's scratchpad, as of its last checkpoint."""
        return await working.field(self._engine, self.id, "scratchpad", Scratchpad)

    async def messages(self, start: int = 0, stop: int | None = None) -> list[Message]:
        """The conversation, as of the last checkpoint. `start` and `stop` work as in a slice."""
        return await working.items(self._engine, self.id, Conversation, start, stop)

    async def summaries(self, start: int = 0, stop: int | None = None) -> list[Summary]:
        """The summaries that stand for older messages. `start` and `stop` work as in a slice."""
        return await working.items(self._engine, self.id, Summaries, start, stop)

    async def observations(self, start: int = 0, stop: int | None = None) -> list[Observation]:
        """What the run has recorded with `ctx.observe`. `start` and `stop` work as in a slice."""
        return await working.items(self._engine, self.id, Observations, start, stop)

    async def artifacts(self, start: int = 0, stop: int | None = None) -> list[Artifact]:
        """The run's artifacts, without their content. `start` and `stop` work as in a slice."""
        return await working.items(self._engine, self.id, Artifacts, start, stop)

    async def artifact_content(self, artifact: Artifact | str) -> bytes:
        """The bytes of an artifact, given as itself or as its id. They are checked against its hash."""
        return await working.artifact_content(self._engine, self.id, artifact)

    async def budget(self) -> Budget | None:
        """The run's own budget, if it has one."""
        return budget_of((await reading.load(self._engine.store, self.id))[1].budget)

    async def usage(self) -> Usage:
        """What the run and its descendants have spent."""
        return (await watching.row_of(self._engine, self.id)).usage

    # History

    async def explain(self) -> Explanation:
        """What happened, and what is safe to do next. It needs none of the agent's code, and prints well."""
        return await explain.explain(self._engine.store, self.id, self._engine.clock.now())

    async def checkpoints(self) -> list[Checkpoint]:
        """The points at which the run's state was saved, oldest first. The first holds its input."""
        return await checkpoints.checkpoints(self._engine.store, self.id)

    async def state_at(self, checkpoint_id: int) -> Any:
        """The state at a checkpoint: typed if this runtime has the agent, and plain data if not."""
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
        """Start a new run from a checkpoint, with `state` in place of its own if that is given.

        Where the fork asks for a write that this run made after the checkpoint, it gets the recorded result
        and sends nothing. With `effects="repeat"` it sends the write again. This run is not changed.
        """
        return Run(
            self._engine, await fork.fork(self._engine, self.id, checkpoint_id, state, run_id, effects, by)
        )

    async def rollback(self, to: int | None = None, *, by: str | None = None) -> Snapshot:
        """Undo the writes made after the checkpoint `to`, by default all of them, and go back to it.

        Each is undone by its tool's `compensate` function, newest first. A run that had ended stays ended,
        and any other is paused. If no worker is up, this returns at once, and the next worker does the
        work.
        """
        await steering.roll_back(self._engine, self.id, to, by)
        return await self.snapshot()

    async def replay(self) -> Replay:
        """Run today's code against the run's history, with no tool run, and report the first difference."""
        return await replay.replay(self._engine, self.id)

    # Upkeep

    async def export(self) -> dict[str, Any]:
        """All that the database holds about this run, as data that `json.dumps` takes."""
        return await export.export(self._engine.store, self.id)

    async def delete(self, *, free_id: bool = False) -> None:
        """Remove a run that has ended.

        Its id stays taken, so that a start that is delivered again runs nothing. `free_id` lets the id be
        used again.
        """
        engine = self._engine
        await prune.delete(engine.store, self.id, engine.clock.now(), free_id=free_id)
        engine.feed.nudge(self.id)

    @property
    def _engine(self) -> Engine:
        return self._opened.here()
