"""Tools: the only way a step touches the world."""

import inspect
import sys
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, get_args, overload

from perdure.agents.agent import Agent
from perdure.agents.annotations import takes_context
from perdure.agents.call import Call
from perdure.agents.direct import call_unrecorded
from perdure.agents.policies import Limit, NotAppliedOption, Retry, checked_approvers, proof_of_nothing
from perdure.agents.running import step_context
from perdure.agents.signature import Function, Signature
from perdure.agents.toolbox import ToolCode, register
from perdure.core.operations import EffectClass
from perdure.values.text import checked_name, choices
from perdure_actors import Duration, seconds

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


class Tool(Generic[P, R]):
    """A function whose calls are recorded. Make one with `@tool`, and await it in a workflow or a step."""

    def __init__(self, code: ToolCode, key: str | None = None) -> None:
        self._code = code
        self._key = key
        self.__doc__ = inspect.getdoc(code.function.function)

    def __repr__(self) -> str:
        return f"<Tool {self.name!r}, {self.effect}>"

    async def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """In a step, the same as `ctx.call`. Elsewhere only a read that needs no approval runs."""
        ctx = step_context()
        result: R = await (
            ctx.call(self, *args, **kwargs) if ctx else call_unrecorded(self._code, args, kwargs)
        )
        return result

    @property
    def name(self) -> str:
        """The name that its calls are stored under."""
        return self._code.name

    @property
    def effect(self) -> EffectClass:
        """Its effect class: `"read"`, `"idempotent"` or `"write"`."""
        return self._code.effect

    @property
    def function(self) -> Callable[..., Any]:
        """The bare function, for unit tests. Calling it records nothing."""
        return self._code.bare or self._code.function.function

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of its arguments."""
        return self._code.signature.schema

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Turn plain data, such as a model wrote, into typed arguments, or raise `InvalidValue`."""
        return self._code.signature.parse(arguments)

    def keyed(self, key: str) -> "Tool[P, R]":
        """The same tool, for a call that is identified by `key` and not by its arguments.

        Use it when the arguments may differ each time that the step is entered. Until the next checkpoint,
        the first outcome under that key stands.
        """
        return Tool(self._code, checked_name(key, "A call's key"))

    def reconcile(self, function: F) -> F:
        """Set the function that finds out whether an attempt of unknown outcome happened.

        It takes the tool's arguments. It returns the result if the attempt happened, and raises
        `NotApplied` if it did not.
        """
        self._require_writing("reconcile")
        self._code.reconcile = self._code.companion(function)
        return function

    @overload
    def compensate(self, function: Callable[..., Any], /) -> "Tool[..., Any]": ...

    @overload
    def compensate(
        self, /, *, effect: EffectClass = "write", retry: Retry | None = None
    ) -> "Callable[[Callable[..., Any]], Tool[..., Any]]": ...

    def compensate(self, function: Any = None, /, *, effect: Any = "write", retry: Any = None) -> Any:
        """Set the function with which a rollback undoes a call.

        It takes the `Call`, the call's result and then its arguments. It becomes a tool itself, so it can
        be idempotent or have its own `reconcile`.
        """
        self._require_writing("compensate")
        if _checked_effect(effect) == "read":
            raise ValueError('A compensation cannot be a read. Give it effect="write" or "idempotent".')

        def decorate(function: Callable[..., Any]) -> Tool[..., Any]:
            code = self._code
            code.compensation = replace(
                code,
                name=f"{code.name}.compensate",
                function=Function(function, code.signature.names, leading=1),
                effect=effect,
                retry=retry or code.retry,
                undoing=True,
                # The rest is about the call itself, and does not pass to what undoes it.
                approval=False,
                once=None,
                reconcile=None,
                compensation=None,
                not_applied=None,
                after_recorded=None,
                bare=None,
                step_only=False,
            )
            return Tool(register(code.compensation))

        return decorate if function is None else decorate(function)

    def _require_writing(self, what: str) -> None:
        if self.effect == "read":
            raise TypeError(
                f"{self.name} is a read, so there is nothing to {what}. If it changes something, leave out"
                ' its effect="read".'
            )


def code_of(tool: Tool[..., Any]) -> ToolCode:
    """For the parts of Perdure that build tools of their own. It is not public."""
    return tool._code


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[Concatenate[Call[Any], P], Awaitable[R]], /) -> Tool[P, R]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[Call[Any], P], R], /) -> Tool[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, Awaitable[R]], /) -> Tool[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Tool[P, R]: ...


@overload
def tool(function: Callable[Concatenate[Call[Any], P], Awaitable[R]], /) -> Tool[P, R]: ...
@overload
def tool(function: Callable[Concatenate[Call[Any], P], R], /) -> Tool[P, R]: ...
@overload
def tool(function: Callable[P, Awaitable[R]], /) -> Tool[P, R]: ...
@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *,
    effect: EffectClass = "write",
    name: str | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    limit: Limit | None = None,
    approval: bool | Callable[..., bool | Awaitable[bool]] = False,
    approval_ttl: Duration | None = None,
    fresh: bool = False,
    settle: Duration = 2.0,
    version: str | int | None = None,
    not_applied: NotAppliedOption = None,
    approvers: str | None = None,
    once: Callable[..., object] | None = None,
) -> _Decorator: ...


def tool(
    function: Any = None,
    /,
    *,
    effect: EffectClass = "write",
    name: str | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    limit: Limit | None = None,
    approval: bool | Callable[..., bool | Awaitable[bool]] = False,
    approval_ttl: Duration | None = None,
    fresh: bool = False,
    settle: Duration = 2.0,
    version: str | int | None = None,
    not_applied: NotAppliedOption = None,
    approvers: str | None = None,
    once: Callable[..., object] | None = None,
) -> Any:
    """Make a function, async or not, into a tool, whose calls are recorded.

    - `effect` says what to do when an attempt's outcome is unknown. A `"read"` runs again. An
      `"idempotent"` call runs again with the same key. A `"write"` is reconciled, or else parks the run for
      a person.
    - `name` is what its calls are stored under, by default the function's name. `version` is recorded with
      each call.
    - `retry` says how often to try a call, and `timeout` bounds one attempt.
    - `not_applied` gives the exception classes, or a predicate over the exception, that prove that an
      attempt changed nothing. They act as `NotApplied`.
    - `settle` is how long a request may still be on its way. A `reconcile` that finds nothing is believed
      only after that.
    - `approval` makes a call wait for a person: always, or when a predicate over its parameters says so.
      `approvers` is the role that may decide, and `approval_ttl` the longest time from asking to sending.
    - `limit` bounds how many calls start, or run at once.
    - `fresh` makes a read run again when its step is entered again.
    - `once` is a function from its parameters to a key. The write is made once for each key, in the whole
      database.
    """
    _checked_effect(effect)
    if fresh and effect != "read":
        raise ValueError('fresh=True makes a call run again, so it needs effect="read".')
    if checked_approvers(approvers) and not approval:
        raise ValueError("approvers= says who may approve a call, so it needs approval=True or a predicate.")
    if once is not None and (not callable(once) or inspect.iscoroutinefunction(once)):
        raise TypeError(f"once= takes a plain function, such as lambda order_id: order_id, not {once!r}.")
    if once and effect == "read":
        raise ValueError('once= guards a write, and a read needs no guard. Leave out once= or effect="read".')
    for option, value, type_ in (("retry", retry, Retry), ("limit", limit, Limit)):
        if value is not None and not isinstance(value, type_):
            raise TypeError(
                f"{option}= takes a {type_.__name__}, such as {type_.__name__}(3), not {value!r}."
            )
    local_names = sys._getframe(1).f_locals  # Where annotations that are strings are looked up.

    def decorate(function: Callable[..., Any]) -> Tool[..., Any]:
        if isinstance(function, Agent):
            raise TypeError(
                f"{function!r} cannot be a tool: a retry of the call would run it again."
                " Run it as a child, by awaiting a workflow or with ctx.spawn()."
            )
        if not callable(function) or isinstance(function, Tool):
            raise TypeError(
                f'A tool is a function, not {function!r}. Options go by name: @tool(effect="read").'
            )
        if not (name or hasattr(function, "__name__")):
            raise TypeError(f"{function!r} has no name. Give the tool one, with name=.")
        if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
            raise TypeError(
                f"A tool is a function that returns, not {function!r}. To stream, use call.emit()."
            )
        stored_name = checked_name(name or function.__name__, "A tool's name")
        if takes_context(function):
            raise TypeError(
                f"Tool {stored_name!r} takes a Context, which belongs to a step. For deps and the idempotency"
                " key, take a Call as the first parameter. To call other tools or wait, make it a @workflow."
            )
        signature = Signature(function, stored_name, local_names)
        code = ToolCode(
            name=stored_name,
            function=Function(function, signature.names),
            signature=signature,
            effect=effect,
            retry=retry,
            timeout=None if timeout is None else seconds(timeout, "timeout"),
            limit=limit,
            approval=Function(approval, signature.names) if callable(approval) else bool(approval),
            approval_ttl=None if approval_ttl is None else seconds(approval_ttl, "approval_ttl"),
            fresh=fresh,
            settle=seconds(settle, "settle"),
            approvers=approvers,
            once=Function(once, signature.names) if once else None,
            not_applied=proof_of_nothing(not_applied),
            version=None if version is None else str(version),
        )
        return Tool(register(code))

    return decorate if function is None else decorate(function)


def _checked_effect(effect: Any) -> Any:
    if effect not in get_args(EffectClass):
        raise ValueError(f"There is no effect {effect!r}. {choices(str(effect), get_args(EffectClass))}")
    return effect
