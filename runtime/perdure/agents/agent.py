"""Agents: a state type, and the steps and hooks that work on it."""

import dataclasses
import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, overload

import msgspec
from typing_extensions import TypeVar

from perdure.agents.annotations import signature_of
from perdure.agents.moves import Step
from perdure.agents.policies import Limit, checked_queue, require_count
from perdure.agents.toolbox import ToolCode
from perdure.core.state import RunState
from perdure.values import models
from perdure.values.codec import Codec, codec_for
from perdure.values.text import checked_name, choices
from perdure_actors import Restart
from perdure_storage.records import Quota

State = TypeVar("State", default=Any)
Result = TypeVar("Result", default=Any)
F = TypeVar("F", bound=Callable[..., Awaitable[Any]])
M = TypeVar("M", bound=Callable[[dict[str, Any]], dict[str, Any]])


@dataclass(frozen=True)
class Check:
    function: Callable[[Any, Any], Awaitable[bool]]
    otherwise: Step | str | None


@dataclass(frozen=True)
class Migration:
    function: Callable[[dict[str, Any]], dict[str, Any]]
    steps: Mapping[str, str]


@dataclass(eq=False)
class AgentCode:
    """An agent as the engine sees it."""

    name: str
    version: int
    state: Codec[Any]
    result: Codec[Any]
    restart: Restart
    max_active: int | None
    versions: dict[str, str]
    queue: Quota | None = None
    steps: dict[str, Step] = field(default_factory=dict)
    names: dict[Step, str] = field(default_factory=dict)
    start: str | None = None
    hooks: dict[str, Callable[..., Awaitable[Any]]] = field(default_factory=dict)
    checks: dict[str, Check] = field(default_factory=dict)
    migrations: dict[int, Migration] = field(default_factory=dict)
    tools: list[ToolCode] = field(default_factory=list)
    """The tools that it lists by name, as a `ModelAgent` does."""
    sub_agents: "list[Agent[Any, Any]]" = field(default_factory=list)
    """The agents that are registered with it."""
    require_fit: Callable[[RunState, Mapping[str, bytes]], None] | None = None
    """For `check`: given a run and its large values, raises `IncompatibleCode` if the agent objects."""
    for_replay: Callable[[Any], Any] = lambda ending: ending
    """Given a visit's `state` and `result` as plain data, leaves out what a framework makes at random."""

    @property
    def first_step(self) -> str:
        if not self.steps:
            raise ValueError(f"Agent {self.name!r} has no steps. Add one with @agent.step.")
        return self.start or next(iter(self.steps))

    def step_name(self, move: object) -> str:
        """The name of the step that `move` stands for, or a LookupError that says what is wrong."""
        if callable(move) and (name := self.names.get(move)):
            return name
        if isinstance(move, str) and move in self.steps:
            # A subclass of str, such as a StrEnum's member, gives way to the plain name.
            return self.names[self.steps[move]] if type(move) is not str else move
        if isinstance(move, str) or inspect.isfunction(move):
            wrong = move if isinstance(move, str) else move.__name__
            raise LookupError(
                f"{wrong!r}, which is not a step of agent {self.name!r}. {choices(wrong, self.steps)}"
            )
        raise LookupError(f"{move!r:.80}. Return the next step, Done(result) or Fail(reason).")


class Agent(Generic[State, Result]):
    """A kind of run, made of a state and the steps that work on it.

    - `name` is what its runs are stored under.
    - `state_type` is a dataclass, a pydantic model or a msgspec `Struct`, and `result_type` is the type of
      what `Done` is given.
    - `version` is the version of its code and state. When you raise it, add a `migrate`.
    - `restart` says how often a run restarts when a step raises.
    - `max_active` is the most of its runs that one runtime executes at once.
    - `versions` names whatever else decides how it behaves, such as a prompt, and is recorded with each
      run.
    - `queue` is a shared `Limit` on its runs in the whole database.
    """

    @overload
    def __init__(
        self,
        name: str,
        state_type: type[State],
        *,
        version: int = ...,
        result_type: type[Result],
        restart: Restart = ...,
        max_active: int | None = ...,
        versions: Mapping[str, object] | None = ...,
        queue: Limit | None = ...,
    ) -> None: ...
    @overload
    def __init__(
        self,
        name: str,
        state_type: type[State],
        *,
        version: int = ...,
        result_type: Any = ...,
        restart: Restart = ...,
        max_active: int | None = ...,
        versions: Mapping[str, object] | None = ...,
        queue: Limit | None = ...,
    ) -> None: ...

    def __init__(
        self,
        name: str,
        state_type: type[State],
        *,
        version: int = 1,
        result_type: Any = Any,
        restart: Restart = Restart(),  # noqa: B008 (it is frozen)
        max_active: int | None = None,
        versions: Mapping[str, object] | None = None,
        queue: Limit | None = None,
    ) -> None:
        if not _is_record(state_type):
            raise TypeError(
                f"The state of agent {name!r} must be a msgspec Struct, a dataclass or a pydantic model"
                f" class, not {state_type!r}."
            )
        require_count(version, "version")
        if max_active is not None:
            require_count(max_active, "max_active")
        if not isinstance(restart, Restart):
            raise TypeError(f"restart= takes a Restart, such as Restart(max_restarts=3), not {restart!r}.")
        self._code = AgentCode(
            checked_name(name, "An agent's name"),
            version,
            codec_for(state_type),
            codec_for(result_type),
            restart,
            max_active,
            {str(key): str(value) for key, value in (versions or {}).items()},
            checked_queue(queue),
        )

    def __repr__(self) -> str:
        return f"<Agent {self.name!r}, version {self.version}>"

    @property
    def name(self) -> str:
        """The name that its runs are stored under."""
        return self._code.name

    @property
    def version(self) -> int:
        """The version of its code and state."""
        return self._code.version

    @overload
    def step(self, function: F, /) -> F: ...
    @overload
    def step(self, /, *, name: str | None = None, start: bool = False) -> Callable[[F], F]: ...

    def step(self, function: Any = None, /, *, name: str | None = None, start: bool = False) -> Any:
        """Add a step: an `async def` that takes `ctx`, and returns the next step, `Done` or `Fail`.

        A run starts at the first step that was added, unless another has `start=True`. `name` is what the
        step is stored under, by default the function's name.
        """

        def decorate(function: Step) -> Step:
            code = self._code
            _require_async(function, "A step", "ctx")
            stored = checked_name(name or getattr(function, "__name__", None), "A step's name")
            if stored in code.steps:
                raise ValueError(f"Agent {code.name!r} already has a step {stored!r}. Give this one name=.")
            if start and code.start:
                raise ValueError(f"Agent {code.name!r} already starts at {code.start!r}. Mark only one step.")
            code.steps[stored] = function
            code.names.setdefault(function, stored)
            code.start = stored if start else code.start
            return function

        return decorate if function is None else decorate(function)

    def on_resume(self, function: F) -> F:
        """Set an `async def` that takes `ctx`, to run before a step is entered again after a wait or a crash.

        Its reads are fetched anew, so it can see whether the world has changed. It returns None to go on, a
        step to go there instead, or `Done` or `Fail`.
        """
        return self._hook("on_resume", function, "ctx")

    def on_interrupt(self, function: F) -> F:
        """Set an `async def` that takes `(ctx, payload)`, to say where a run goes after `run.interrupt()`."""
        return self._hook("on_interrupt", function, "ctx", "payload")

    def success(self, name: str, *, otherwise: Step | str | None = None) -> Callable[[F], F]:
        """Add a check that a result must pass: an `async def` from `(ctx, result)` to a bool.

        If it returns false, the run goes to the step `otherwise`, or fails if there is none.
        """
        if callable(name):
            raise TypeError('A success check needs a name, as in @agent.success("tests pass").')

        def decorate(function: F) -> F:
            _require_async(function, "A success check", "ctx", "result")
            if checked_name(name, "A success check's name") in self._code.checks:
                raise ValueError(f"Agent {self.name!r} already has a success check {name!r}. Rename one.")
            self._code.checks[name] = Check(function, otherwise)
            return function

        return decorate

    def migrate(self, *, from_version: int, steps: Mapping[str, str] | None = None) -> Callable[[M], M]:
        """Add a function, dict to dict, that takes a stored state from `from_version` to the next version.

        That is the next version that has a migration, or else this agent's. `steps` maps the old names of
        renamed steps to their new ones.
        """
        require_count(from_version, "from_version")
        if from_version >= self.version:
            raise ValueError(
                f"A migration leads from an earlier version, and agent {self.name!r} is at version"
                f" {self.version}. To migrate from {from_version}, give it version={from_version + 1}."
            )
        if from_version in self._code.migrations:
            raise ValueError(
                f"Agent {self.name!r} already has a migration from version {from_version}. Keep only one."
            )

        def decorate(function: M) -> M:
            self._code.migrations[from_version] = Migration(function, dict(steps or {}))
            return function

        return decorate

    def _hook(self, name: str, function: F, *parameters: str) -> F:
        _require_async(function, name, *parameters)
        if name in self._code.hooks:
            raise ValueError(f"Agent {self.name!r} already has an {name} hook. Keep only one.")
        self._code.hooks[name] = function
        return function


def _is_record(type_: Any) -> bool:
    type_ = getattr(type_, "__origin__", type_)
    if not isinstance(type_, type):
        return False
    return issubclass(type_, msgspec.Struct) or dataclasses.is_dataclass(type_) or models.is_model_type(type_)


def _require_async(function: Any, what: str, *parameters: str) -> None:
    try:
        signature_of(function).bind(*parameters)
        fits = inspect.iscoroutinefunction(function)
    except TypeError:
        fits = False
    if not fits:
        raise TypeError(
            f"{what} must be an `async def` that takes ({', '.join(parameters)}), not {function!r}."
        )
