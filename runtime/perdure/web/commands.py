"""What the API changes. A command's fields are its JSON body, and `by` is never one of them."""

import contextlib
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, ClassVar, Literal

from msgspec import UNSET, Struct
from starlette.requests import Request

from perdure import Budget, InvalidValue, PerdureError, Run, Runtime, Status
from perdure.web.outcomes import UNSEEN, Outcome, Record
from perdure.web.viewer import Viewer
from perdure.web.wire import body, fleet_of, run_of, runtime_of, viewer_of

REACTION_SECONDS = 1.0
"""How long to wait for a step to try a value that it was given."""


class Command(Struct, forbid_unknown_fields=True):
    checked_by_step: ClassVar[bool] = False
    """Whether it carries a value that the step may yet refuse."""

    async def give(self, run: Run[Any], by: Viewer) -> Run[Any] | None:
        """Returns the run that it made, if it made one."""
        raise NotImplementedError

    async def outcome(self, record: Record) -> Outcome:
        raise NotImplementedError


class Decision(Command):
    verdict: ClassVar[str]
    request_id: str

    async def outcome(self, record: Record) -> Outcome:
        return await record.decision(self.request_id, self.verdict)


class Approve(Decision):
    verdict = "approved"
    note: str | None = None
    arguments: dict[str, Any] | None = None

    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.approve(
            self.request_id, by=by.name, note=self.note, arguments=self.arguments, roles=by.roles
        )


class Deny(Decision):
    verdict = "denied"
    note: str | None = None

    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.deny(self.request_id, by=by.name, note=self.note, roles=by.roles)


class Revoke(Decision):
    verdict = "revoked"
    note: str | None = None

    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.revoke(self.request_id, by=by.name, note=self.note, roles=by.roles)


class Answer(Decision):
    verdict = "answered"
    value: Any

    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.answer(self.request_id, self.value, by=by.name, roles=by.roles)


class Resolve(Command):
    checked_by_step = True
    effect_id: str
    result: Any = UNSET
    applied: bool | None = None
    attempt: int | None = None

    async def give(self, run: Run[Any], by: Viewer) -> None:
        result = {} if self.result is UNSET else {"result": self.result}
        await run.resolve(self.effect_id, **result, applied=self.applied, attempt=self.attempt, by=by.name)

    async def outcome(self, record: Record) -> Outcome:
        kind = "effect.reopened" if self.applied is False else "effect.resolved"
        if not (event := record.left(kind, id=self.effect_id)):
            return UNSEEN
        resolved = f"Resolved {event.data['name']}."
        if any(record.of("run.failed")):
            return Outcome("pending", f"{resolved} Then the run failed: {record.reason}")
        return record.unless_stopped(resolved)


class Send(Command):
    checked_by_step = True
    name: str
    payload: Any = None
    message_id: str | None = None

    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.send(self.name, self.payload, self.message_id, by=by.name)

    async def outcome(self, record: Record) -> Outcome:
        return record.signal(self.name)


class Pause(Command):
    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.pause(by=by.name)

    async def outcome(self, record: Record) -> Outcome:
        if record.left("run.paused"):
            return Outcome("done", "Paused.")
        if record.now.status == Status.PAUSED:
            return Outcome("no_effect", "Nothing changed: the run was already paused.")
        return UNSEEN


class Resume(Command):
    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.resume(by=by.name)

    async def outcome(self, record: Record) -> Outcome:
        if record.left("run.resumed"):
            return record.unless_stopped("Resumed.")
        if record.now.status == Status.PAUSED:
            return UNSEEN
        return Outcome("no_effect", f"Nothing was resumed: the run {record.standing}.")


class Cancel(Command):
    reason: str | None = None

    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.cancel(self.reason, by=by.name)

    async def outcome(self, record: Record) -> Outcome:
        if not record.left("run.cancelling"):
            refusal = Outcome("no_effect", f"Nothing was cancelled: the run {record.standing} already.")
            return refusal if record.now.status.ended else UNSEEN
        if record.now.status == Status.CANCELLED:
            return Outcome("done", "Cancelled.")
        return Outcome("pending", "The run is being cancelled. Its writes in flight finish first.")


class Redrive(Command):
    accept_divergence: bool = False

    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.redrive(accept_divergence=self.accept_divergence, by=by.name)

    async def outcome(self, record: Record) -> Outcome:
        return record.unless_stopped("Redriven.") if record.left("run.redriven") else UNSEEN


class SetBudget(Command):
    steps: int | None = None
    tool_calls: int | None = None
    tokens: int | None = None
    cost_usd: float | None = None
    deadline: datetime | None = None

    async def give(self, run: Run[Any], by: Viewer) -> None:
        try:
            budget = Budget(**{name: getattr(self, name) for name in self.__struct_fields__})
        except ValueError as error:
            raise InvalidValue(str(error)) from None
        await run.set_budget(None if budget == Budget() else budget, by=by.name)

    async def outcome(self, record: Record) -> Outcome:
        if record.now.status in (Status.COMPLETED, Status.CANCELLED):
            return Outcome("no_effect", f"The budget comes too late: the run {record.standing}.")
        return record.unless_stopped("Set the budget.") if record.left("budget.set") else UNSEEN


class Fork(Command):
    checkpoint_id: int
    state: dict[str, Any] | None = None
    run_id: str | None = None
    effects: Literal["reuse", "repeat"] = "reuse"

    async def give(self, run: Run[Any], by: Viewer) -> Run[Any]:
        return await run.fork(
            self.checkpoint_id, state=self.state, run_id=self.run_id, effects=self.effects, by=by.name
        )

    async def outcome(self, record: Record) -> Outcome:
        return Outcome("done", "Forked.")


class Interrupt(Command):
    payload: Any = None

    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.interrupt(self.payload, by=by.name)

    async def outcome(self, record: Record) -> Outcome:
        return Outcome("done", "Interrupted.") if record.left("run.interrupted") else UNSEEN


class Steer(Command):
    text: str
    message_id: str | None = None

    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.steer(self.text, self.message_id, by=by.name)

    async def outcome(self, record: Record) -> Outcome:
        return Outcome("pending", "Stored. The model sees it in its next request, if the run makes one.")


class Rollback(Command):
    to: int | None = None

    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.rollback(self.to, by=by.name)

    async def outcome(self, record: Record) -> Outcome:
        if any(record.of("rollback.completed")):
            return Outcome("done", "Rolled back. The ledger shows which writes were undone.")
        return Outcome("pending", f"The rollback has not finished. {record.reason}".strip())


class Receipt(Struct):
    run_id: str
    """The new run's, after a fork."""
    worker: bool
    """Whether one is up for the run's agent."""
    outcome: str
    message: str


async def obey(runtime: Runtime, run: Run[Any], command: Command, by: Viewer) -> Receipt:
    """Give a command, and say what it came to. If this raises, the command was refused or is in doubt."""
    subject = await _asker(runtime, run, command.request_id) if isinstance(command, Decision) else run
    before = await subject.snapshot()
    worker = any(before.agent in each.agents for each in await runtime.workers())
    made = await command.give(run, by)
    outcome = UNSEEN
    with contextlib.suppress(PerdureError):  # The command is stored, so nothing more may fail.
        if command.checked_by_step and worker and before.status != Status.RUNNING:
            with contextlib.suppress(TimeoutError):
                await subject.wait_idle(REACTION_SECONDS)
        now = await subject.snapshot()
        events = [event async for event in subject.events(before.seq)]
        outcome = await command.outcome(Record(subject, by.name, now, events))
    return Receipt((made or run).id, worker, outcome.kind, outcome.message)


async def _asker(runtime: Runtime, run: Run[Any], request_id: str) -> Run[Any]:
    """A run's requests include those of its descendants, whose records hold the decisions."""
    for request in await run.pending():
        if request.id == request_id:
            return await runtime.get(request.run_id)
    return run


def endpoint(kind: type[Command]) -> Callable[[Request], Awaitable[object]]:
    async def answer(request: Request) -> object:
        run, command = await run_of(request), await body(request, kind)
        if isinstance(command, Decision):
            await fleet_of(request).require_request(command.request_id)
        return await obey(runtime_of(request), run, command, viewer_of(request))

    return answer


COMMANDS: dict[str, type[Command]] = {
    "approve": Approve,
    "deny": Deny,
    "revoke": Revoke,
    "answer": Answer,
    "resolve": Resolve,
    "send": Send,
    "pause": Pause,
    "resume": Resume,
    "cancel": Cancel,
    "redrive": Redrive,
    "set_budget": SetBudget,
    "fork": Fork,
    "interrupt": Interrupt,
    "steer": Steer,
    "rollback": Rollback,
}
