"""What the API changes. A command's fields are its JSON body, and `by` is never one of them."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, Literal

from msgspec import UNSET, Struct
from starlette.requests import Request

from perdure import Budget, InvalidValue, Run
from perdure.web.viewer import Viewer
from perdure.web.wire import body, fleet_of, run_of, runtime_of, viewer_of


class Command(Struct, forbid_unknown_fields=True):
    async def give(self, run: Run[Any], by: Viewer) -> Run[Any] | None:
        """Returns the run that it made, if it made one."""
        raise NotImplementedError


class Approve(Command):
    request_id: str
    note: str | None = None
    arguments: dict[str, Any] | None = None

    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.approve(
            self.request_id, by=by.name, note=self.note, arguments=self.arguments, roles=by.roles
        )


class Deny(Command):
    request_id: str
    note: str | None = None

    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.deny(self.request_id, by=by.name, note=self.note, roles=by.roles)


class Revoke(Command):
    request_id: str
    note: str | None = None

    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.revoke(self.request_id, by=by.name, note=self.note, roles=by.roles)


class Answer(Command):
    request_id: str
    value: Any

    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.answer(self.request_id, self.value, by=by.name, roles=by.roles)


class Resolve(Command):
    effect_id: str
    result: Any = UNSET
    applied: bool | None = None
    attempt: int | None = None

    async def give(self, run: Run[Any], by: Viewer) -> None:
        result = {} if self.result is UNSET else {"result": self.result}
        await run.resolve(self.effect_id, **result, applied=self.applied, attempt=self.attempt, by=by.name)


class Send(Command):
    name: str
    payload: Any = None
    message_id: str | None = None

    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.send(self.name, self.payload, self.message_id, by=by.name)


class Pause(Command):
    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.pause(by=by.name)


class Resume(Command):
    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.resume(by=by.name)


class Cancel(Command):
    reason: str | None = None

    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.cancel(self.reason, by=by.name)


class Redrive(Command):
    accept_divergence: bool = False

    async def give(self, run: Run[Any], by: Viewer) -> None:
        await run.redrive(accept_divergence=self.accept_divergence, by=by.name)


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


class Fork(Command):
    checkpoint_id: int
    state: dict[str, Any] | None = None
    run_id: str | None = None
    effects: Literal["reuse", "repeat"] = "reuse"

    async def give(self, run: Run[Any], by: Viewer) -> Run[Any]:
        return await run.fork(
            self.checkpoint_id, state=self.state, run_id=self.run_id, effects=self.effects, by=by.name
        )


def endpoint(kind: type[Command]) -> Callable[[Request], Awaitable[object]]:
    async def obey(request: Request) -> object:
        run, command = await run_of(request), await body(request, kind)
        if (request_id := getattr(command, "request_id", None)) is not None:
            await fleet_of(request).require_request(request_id)
        # Read first: once the command is stored, nothing more may fail.
        agent, workers = (await run.snapshot()).agent, await runtime_of(request).workers()
        made = await command.give(run, viewer_of(request))
        return {"run_id": (made or run).id, "worker": any(agent in worker.agents for worker in workers)}

    return obey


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
}
