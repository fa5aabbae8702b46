"""`@transaction`: a tool whose first parameter is an open transaction."""

import functools
import inspect
import sys
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

from sqlalchemy import Connection, Engine
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from perdure.agents.annotations import signature_of
from perdure.agents.call import Call
from perdure.agents.running import current_call
from perdure.agents.signature import Signature
from perdure.agents.tool import Tool, code_of, tool
from perdure.sql import clearing, guards
from perdure.sql.attempt import Attempt, InDoubt

P = ParamSpec("P")
R = TypeVar("R")


class _SyncDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[Concatenate[Connection, Call[Any], P], R], /) -> Tool[P, R]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[Connection, P], R], /) -> Tool[P, R]: ...


class _AsyncDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[Concatenate[AsyncConnection, Call[Any], P], Awaitable[R]], /
    ) -> Tool[P, R]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[AsyncConnection, P], Awaitable[R]], /
    ) -> Tool[P, R]: ...


class _EitherDecorator(Protocol):
    """The overloads of both, which a type cannot inherit. It is for a lambda, whose engine may be either."""

    @overload
    def __call__(
        self, function: Callable[Concatenate[AsyncConnection, Call[Any], P], Awaitable[R]], /
    ) -> Tool[P, R]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[AsyncConnection, P], Awaitable[R]], /
    ) -> Tool[P, R]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[Connection, Call[Any], P], R], /) -> Tool[P, R]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[Connection, P], R], /) -> Tool[P, R]: ...


@overload
def transaction(engine: Engine, /, **options: Any) -> _SyncDecorator: ...
@overload
def transaction(engine: AsyncEngine, /, **options: Any) -> _AsyncDecorator: ...
@overload
def transaction(engine: Callable[[Any], Engine | AsyncEngine], /, **options: Any) -> _EitherDecorator: ...


def transaction(engine: Any, /, **options: Any) -> Any:
    """Make a function into a tool that commits exactly once. Its first parameter is the connection.

    `engine` is an `Engine`, an `AsyncEngine`, or a function from the runtime's deps to one.
    The options are those of `@tool`, except `effect`.
    """
    if "effect" in options:
        raise TypeError("@transaction takes no effect=: it commits exactly once. For a query, use a @tool.")
    if not (isinstance(engine, Engine | AsyncEngine) or _takes_deps(engine)):
        raise TypeError(
            "@transaction(engine) takes SQLAlchemy's Engine or AsyncEngine, or a plain function from deps"
            f" to one, not this {type(engine).__name__}."
        )
    as_tool = tool(effect="idempotent", **options)
    local_names = sys._getframe(1).f_locals  # Where annotations that are strings are looked up.

    def decorate(function: Callable[..., Any]) -> Tool[..., Any]:
        signature = _without_connection(function)
        name = options.get("name") or getattr(function, "__name__", "a transaction")
        is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))

        def engine_for(deps: Any) -> Any:
            return _checked(engine(deps) if callable(engine) else engine, name, is_async)

        def run(*args: Any, **kwargs: Any) -> Any:
            call = current_call()
            attempt = Attempt(name, code.result, call)
            method = attempt.run_async if is_async else attempt.run
            return method(engine_for(call.deps), lambda connection: function(connection, *args, **kwargs))

        if not callable(engine):
            engine_for(None)
        functools.update_wrapper(run, function)
        vars(run)["__signature__"] = signature
        made = as_tool(run)
        code = code_of(made)
        code.signature = Signature(run, code.name, local_names)
        code.function.is_async, code.bare = is_async, function
        code.after_recorded = lambda call, store: clearing.clear(
            engine_for(call.deps), call.idempotency_key, store
        )
        if proves := code.not_applied:
            code.not_applied = lambda error: not isinstance(error, InDoubt) and proves(error)
        return made

    return decorate


def _takes_deps(engine: Any) -> bool:
    """Tells a function of deps from the decorated function itself, where the brackets were left out."""
    try:
        signature_of(engine).bind(None)
    except (TypeError, ValueError):
        return False
    return not inspect.iscoroutinefunction(engine)


def _without_connection(function: Any) -> inspect.Signature:
    streams = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    if not (inspect.isfunction(function) or inspect.ismethod(function)) or streams:
        raise TypeError(f"@transaction(engine) goes on a function that returns, not on {function!r}.")
    signature = signature_of(function)
    parameters = list(signature.parameters.values())
    first = parameters[0] if parameters else None
    if (
        not first
        or first.name == "self"
        or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD)
    ):
        raise TypeError(f"The first parameter of {function.__name__} must be the connection.")
    return signature.replace(parameters=parameters[1:])


def _checked(engine: object, name: str, is_async: bool) -> Engine | AsyncEngine:
    if not isinstance(engine, Engine | AsyncEngine) or isinstance(engine, AsyncEngine) != is_async:
        kind, wanted = ("an `async def`", "AsyncEngine") if is_async else ("a plain `def`", "Engine")
        raise TypeError(f"{name} is {kind}, so it needs an {wanted}, not this {type(engine).__name__}.")
    guards.check_engine(engine.sync_engine if isinstance(engine, AsyncEngine) else engine, name)
    return engine
