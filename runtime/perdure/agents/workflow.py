"""Workflows: plain async functions as agents of one step."""

import contextlib
import contextvars
import copy
import inspect
import sys
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NoReturn, ParamSpec, Protocol, TypedDict, Unpack, cast, overload

import msgspec
from typing_extensions import TypeVar

from perdure.agents.agent import Agent
from perdure.agents.annotations import signature_of, takes_context
from perdure.agents.arguments import ArgumentsCodec, ResultCodec
from perdure.agents.moves import Done, Fail, Move
from perdure.agents.policies import Limit
from perdure.agents.running import calling, step_context
from perdure.agents.signature import Function, Signature, takes_call
from perdure.agents.tool import Tool
from perdure.errors import InvalidValue
from perdure_actors import Restart

P = ParamSpec("P")
R = TypeVar("R")
Result = TypeVar("Result", default=Any)

STEP = "run"
"""The name of a workflow's one step. It is stored, so it is not the function's, which may change."""


@dataclass(frozen=True)
class Bound(Generic[Result]):
    """A workflow and its arguments, for `start`, `spawn` or `schedule` in place of an agent and a state."""

    agent: Agent[Mapping[str, Any], Result]
    state: Mapping[str, Any]


NO_STATE: Any = object()


def unbound(agent: Any, state: object) -> tuple[Any, object]:
    """The agent and the state, whether they were given apart or as a `Bound`."""
    if isinstance(agent, Bound):
        if state is not NO_STATE:
            raise InvalidValue("A bound workflow has its arguments already. Give no state beside it.")
        if isinstance(agent.agent, Workflow):
            agent.agent._signature.require_exact(agent.state)
        return agent.agent, agent.state
    if inspect.iscoroutine(agent):
        agent.close()
        raise InvalidValue("This is a call. To start a workflow, give its .bind(...) instead.")
    if isinstance(agent, Tool):
        raise InvalidValue(
            f"{agent.name} is a tool, not a kind of run. Await it in a @workflow, and start that."
        )
    if inspect.isroutine(agent):
        raise InvalidValue(f"{agent.__name__} is a plain function. Decorate it with @workflow.")
    if state is NO_STATE:
        how = f"{agent.function.__name__}.bind(...)" if isinstance(agent, Workflow) else "its state beside it"
        raise InvalidValue(f"{agent!r} needs its input. Give {how}.")
    return agent, state


class _Continue(BaseException):
    """Leaves the function for `continue_with`, past any `except Exception`."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.arguments = arguments


_running: contextvars.ContextVar[object] = contextvars.ContextVar("workflow", default=None)
"""The workflow whose function is running as its run's step. A hook has none."""


class _Options(TypedDict, total=False):
    version: int
    restart: Restart
    max_active: int | None
    versions: Mapping[str, object] | None
    queue: Limit | None


class Workflow(Agent[Mapping[str, Any], R], Generic[P, R]):
    """An agent of one step, whose state is a function's arguments and whose result is what that returns.

    Make one with `@workflow`. After a crash or a wait, the function runs again from its top, and each tool
    that it has awaited before gives its recorded outcome.
    """

    def __init__(
        self,
        function: Callable[P, Awaitable[R]],
        name: str,
        local_names: Mapping[str, Any],
        **options: Unpack[_Options],
    ) -> None:
        super().__init__(name, cast(Any, msgspec.Struct), **options)
        self._signature = signature = Signature(function, name, local_names)
        self._function = Function(function, signature.names)
        self._code.state = cast(Any, ArgumentsCodec(signature, name))
        self._code.result = cast(Any, ResultCodec(signature))
        with contextlib.suppress(NameError):  # A type that cannot be stored is best reported now.
            _ = self._code.state.form
        self.__doc__ = inspect.getdoc(function)
        super().step(name=STEP)(self._run)

    def __repr__(self) -> str:
        return f"<Workflow {self.name!r}, version {self.version}>"

    @property
    def function(self) -> Callable[P, Awaitable[R]]:
        """The bare function. Calling it starts no run."""
        return self._function.function

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Bound[R]:
        """The workflow with these arguments, to start, spawn or schedule."""
        return Bound(self, self._code.state.exact(self._signature.bind(args, kwargs), self.name)[1])

    async def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """In a workflow or a step, run it as a child and wait for its result. Anywhere else this raises."""
        if ctx := step_context():
            result: R = await ctx.join(await ctx.spawn(self.bind(*args, **kwargs)))
            return result
        name = self.function.__name__
        if calling.get():
            raise RuntimeError(
                f"A tool cannot await the workflow {name}: a retry of the tool would run it again."
                " Make the caller a @workflow too."
            )
        raise RuntimeError(
            f"Awaiting {name}(...) outside a run would not be durable."
            f" Start it with runtime.start({name}.bind(...)), or call {name}.function for the bare function."
        )

    def continue_with(self, /, *args: P.args, **kwargs: P.kwargs) -> NoReturn:
        """Save a checkpoint, and start the function again with these arguments. It never returns.

        Use it in place of a long loop. After a crash, the run goes on from the latest such call.
        """
        if step_context() is None or _running.get() is not self:
            raise RuntimeError(
                f"continue_with() works only in a run of {self.name} itself, and not in a tool or a hook."
                " To hand over to another workflow, await it or spawn it."
            )
        raise _Continue(self.bind(*args, **kwargs).state)

    async def _run(self, ctx: Any) -> Move:
        token = _running.set(self)
        try:
            # A copy, so that what the function does to its arguments is not checkpointed as its input.
            result = await self._function(cast(Any, None), copy.deepcopy(ctx.state))
        except _Continue as again:
            ctx.state = again.arguments
        except BaseExceptionGroup as group:  # From a task group.
            continuing, others = group.split(_Continue)
            if continuing is None:
                raise
            if others:
                raise others from None
            ctx.state = _first(continuing).arguments
        else:
            return result if isinstance(result, Fail | Done) else Done(result)
        finally:
            with contextlib.suppress(ValueError):  # The collector may close this coroutine in any context.
                _running.reset(token)
        return STEP


def _first(error: BaseException) -> Any:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, Awaitable[R]], /) -> Workflow[P, R]: ...


@overload
def workflow(function: Callable[P, Awaitable[R]], /) -> Workflow[P, R]: ...
@overload
def workflow(*, name: str | None = None, **options: Unpack[_Options]) -> _Decorator: ...
def workflow(function: Any = None, /, *, name: str | None = None, **options: Unpack[_Options]) -> Any:
    """Make an async function durable, so that its runs survive a crash.

    Start it with `runtime.start(function.bind(...))`, or await it in another workflow to run it as a child.
    `name` is what its runs are stored under, by default the function's name. The other options are those of
    `Agent`.
    """
    local_names = sys._getframe(1).f_locals  # Where annotations that are strings are looked up.

    def decorate(function: Callable[..., Awaitable[Any]]) -> Workflow[..., Any]:
        _require_plain_function(function)
        return Workflow(function, name or function.__name__, local_names, **options)

    return decorate if function is None else decorate(function)


def _require_plain_function(function: Any) -> None:
    if isinstance(function, Tool):
        raise TypeError(f"{function.name} is a tool. Use either @tool or @workflow: a workflow awaits tools.")
    if not inspect.iscoroutinefunction(function) or not hasattr(function, "__name__"):
        raise TypeError(
            f'A workflow is an `async def`, not {function!r}. Options go by name: @workflow(name="x").'
        )
    name, parameters = function.__name__, list(signature_of(function).parameters.values())
    if takes_context(function):
        raise TypeError(f"Workflow {name} takes a Context. Leave it out, and call current_context() inside.")
    if parameters and parameters[0].name == "self":
        raise TypeError(f"Workflow {name} takes self. Make it from a bound method: workflow(shop.{name}).")
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(
                f"Workflow {name} takes {parameter}, but arguments are stored by name. Take a list or dict."
            )
    if takes_call(function):
        raise TypeError(f"Workflow {name} takes a Call, which belongs to a tool. Use current_context().deps.")
