"""What a step is given."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from types import MappingProxyType
from typing import Any, Generic, Literal, ParamSpec, overload
from uuid import UUID, uuid4

import msgspec
from typing_extensions import TypeVar

from perdure.agents.agent import Agent
from perdure.agents.policies import checked_approvers
from perdure.agents.running import calling, step_context
from perdure.agents.tool import Tool
from perdure.agents.workflow import NO_STATE, Bound, unbound
from perdure.errors import RunCancelled, RunFailed
from perdure.steps import branches, calls, children, signals, waits
from perdure.steps.children import Child
from perdure.steps.port import Port
from perdure.stored.creation import Tags
from perdure.values.codec import plain
from perdure.views import Effect, effects_of, moment
from perdure.working import budget, projection
from perdure.working.artifacts import Artifacts
from perdure.working.budget import Budget
from perdure.working.conversation import Conversation
from perdure.working.draft import Draft
from perdure.working.goal import Goal
from perdure.working.memory import Memories
from perdure.working.observations import Observation, Observations
from perdure.working.plan import Plan
from perdure.working.scratchpad import Scratchpad
from perdure_actors import Duration
from perdure_storage.records import Usage

State = TypeVar("State", default=Any)
Deps = TypeVar("Deps", default=Any)
P = ParamSpec("P")
R = TypeVar("R", default=Any)
S = TypeVar("S", default=Any)


class Context(Generic[State, Deps]):
    """What a step is given: its run's state, and the ways to call tools, wait and start other runs.

    A step starts again from its top after a crash or a wait. What it has awaited on its context is recorded,
    and then comes back the same without being done again.
    """

    __slots__ = ("_draft", "_port")

    def __init__(self, port: Port, draft: Draft) -> None:
        self._port = port
        self._draft = draft

    @property
    def state(self) -> State:
        """The step's own copy of the state. Change it in place, and it is stored when the step returns."""
        state: State = self._draft.state
        return state

    @state.setter
    def state(self, state: State) -> None:
        self._draft.state = state

    @property
    def run_id(self) -> str:
        """The id of the run."""
        return self._port.run.id

    @property
    def step(self) -> str:
        """The name of the step that is running."""
        return self._port.run.step

    @property
    def tags(self) -> Mapping[str, str]:
        """The run's own tags, and those that it inherited from its ancestors when it was created."""
        return MappingProxyType(self._port.live.tags)

    @property
    def deps(self) -> Deps:
        """The `deps` that the runtime was given. They are never stored."""
        deps: Deps = self._port.services.deps
        return deps

    @property
    def effects(self) -> list[Effect]:
        """The step's tool calls so far, including those from before it was re-entered."""
        return effects_of(self._port.committed(), self.step, self._port.blobs)

    def now(self) -> datetime:
        """The time in UTC, the same when the step is re-entered. In `on_resume` it is the present."""
        port = self._port
        data = port.value("now", lambda: b"%r" % port.services.clock.now(), live=port.scope == "on_resume")
        return moment(float(data))

    def uuid(self) -> UUID:
        """A random UUID, the same when the step is re-entered."""
        data = self._port.value("uuid", lambda: msgspec.json.encode(uuid4()))
        return msgspec.json.decode(data, type=UUID)

    async def call(self, tool: Tool[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call a tool. May raise `ToolFailed`, `ApprovalDenied` or `ApprovalExpired`."""
        result: R = await calls.call(self._port, tool, args, kwargs)
        return result

    def emit(self, chunk: object) -> None:
        """Stream plain data to `run.chunks()`. A chunk that an earlier entry emitted is not sent again."""
        self._port.emit(plain(chunk, "chunk"))

    # Waiting

    async def sleep(self, duration_or_datetime: Duration | datetime, /) -> None:
        """Wait for a duration, or until a time that has a zone. The wait survives a restart."""
        await waits.sleep(self._port, duration_or_datetime)

    @overload
    async def ask(
        self,
        question: str,
        type: type[R],
        timeout: Duration | None = None,
        *,
        details: object = None,
        approvers: str | None = None,
    ) -> R: ...
    @overload
    async def ask(
        self,
        question: str,
        type: Any = str,
        timeout: Duration | None = None,
        *,
        details: object = None,
        approvers: str | None = None,
    ) -> Any: ...

    async def ask(
        self,
        question: str,
        type: Any = str,
        timeout: Duration | None = None,
        *,
        details: object = None,
        approvers: str | None = None,
    ) -> Any:
        """Wait for a person's `run.answer()`, or raise `TimeoutError`.

        `details` is data to show with it, and `approvers` the role that may answer.
        """
        return await waits.ask(self._port, question, type, timeout, details, checked_approvers(approvers))

    @overload
    async def receive(self, name: str, type: type[R], timeout: Duration | None = None) -> R: ...
    @overload
    async def receive(self, name: str, type: Any = Any, timeout: Duration | None = None) -> Any: ...

    async def receive(self, name: str, type: Any = Any, timeout: Duration | None = None) -> Any:
        """Wait for the next signal of that name, or raise `TimeoutError`."""
        return (await signals.receive(self._port, {name: type}, timeout))[1]

    async def receive_any(self, types: Mapping[str, Any], timeout: Duration | None = None) -> tuple[str, Any]:
        """Wait for the next signal of any of these names, and return its name and payload."""
        return await signals.receive(self._port, types, timeout)

    @overload
    async def drain(self, name: str, type: type[R]) -> list[R]: ...
    @overload
    async def drain(self, name: str, type: Any = Any) -> list[Any]: ...

    async def drain(self, name: str, type: Any = Any) -> list[Any]:
        """Take the signals of that name that are there, without waiting."""
        return await signals.drain(self._port, name, type)

    async def reply(self, value: object = None) -> None:
        """Answer the `run.request()` that was received last and has no reply yet, if there is one.

        After `drain`, each reply answers the next of the drained signals.
        """
        await signals.reply(self._port, value)

    # Children

    async def spawn(
        self,
        agent: Agent[S, R] | Bound[R] | str,
        state: S | Mapping[str, Any] = NO_STATE,
        *,
        run_id: str | None = None,
        budget: Budget | None = None,
        tags: Tags | None = None,
        detached: bool = False,
    ) -> Child[R]:
        """Start a child run. Unless it is detached, it is cancelled when this run ends."""
        return await children.spawn(self._port, *unbound(agent, state), run_id, budget, tags, detached)

    @overload
    async def join(self, child: Child[R], /, timeout: Duration | None = None) -> R: ...
    @overload
    async def join(self, child: str, /, timeout: Duration | None = None) -> Any: ...

    async def join(self, child: Child[Any] | str, /, timeout: Duration | None = None) -> Any:
        """Wait for a run's result. May raise `RunFailed`, `RunCancelled` or `TimeoutError`."""
        return await children.join(self._port, child, timeout)

    @overload
    async def map(
        self,
        agent: Agent[S, R] | str,
        states: Iterable[S | Mapping[str, Any]],
        *,
        concurrency: int | None = None,
        return_exceptions: Literal[False] = False,
    ) -> list[R]: ...
    @overload
    async def map(
        self,
        agent: Agent[S, R] | str,
        states: Iterable[S | Mapping[str, Any]],
        *,
        concurrency: int | None = None,
        return_exceptions: bool,
    ) -> list[R | RunFailed | RunCancelled]: ...

    async def map(
        self,
        agent: Any,
        states: Iterable[Any],
        *,
        concurrency: int | None = None,
        return_exceptions: bool = False,
    ) -> list[Any]:
        """Run a child for each state, and return their results in order.

        The first child that fails cancels the rest and raises, unless `return_exceptions` is set.
        """
        return await children.map_(self._port, agent, states, concurrency, return_exceptions)

    # Working state

    @property
    def goal(self) -> Goal:
        """What the run was asked to do. Changes are stored when the step returns."""
        return self._draft.field("goal", Goal)

    @property
    def plan(self) -> Plan:
        """What the run means to do. Changes are stored when the step returns."""
        return self._draft.field("plan", Plan)

    @property
    def scratchpad(self) -> Scratchpad:
        """The run's notes and hypotheses. Changes are stored when the step returns."""
        return self._draft.field("scratchpad", Scratchpad)

    @property
    def messages(self) -> Conversation:
        """The run's conversation. What is added is stored when the step returns."""
        return Conversation(self._port, self._draft)

    @property
    def observations(self) -> Observations:
        """The facts that `observe` has recorded."""
        return Observations(self._port, self._draft)

    def observe(self, kind: str, data: object, source: str | None = None) -> Observation:
        """Record a fact, with its source and the time."""
        return self.observations._add(kind, data, source, self.now())

    @property
    def artifacts(self) -> Artifacts:
        """The run's files and other large content."""
        return Artifacts(self._port, self._draft)

    @property
    def memory(self) -> Memories:
        """The values that all runs share, and that outlive them."""
        return Memories(self._port.services, self._port)

    @property
    def budget(self) -> Budget | None:
        """The budget that binds this run: its own, or else its nearest ancestor's."""
        return budget.spending(self._port).budget

    @property
    def usage(self) -> Usage:
        """What this run and its descendants have spent."""
        return budget.spending(self._port).usage

    async def project(
        self,
        max_tokens: int = 8000,
        *,
        tools: Sequence[Tool[..., Any]] = (),
        count_tokens: Callable[[str], int] = projection.estimate_tokens,
    ) -> projection.Projection:
        """A view of the run for a model, within `max_tokens`, that says what it left out."""
        return await projection.project(self, max_tokens, tools, count_tokens)


def current_context() -> Context[Any, Any]:
    """The `Context` of the workflow or step that is running, for code that is not handed it."""
    ctx: Context[Any, Any] | None = step_context()
    if ctx is None:
        where = "This is a tool: use current_call()." if calling.get() else "This code is outside any run."
        raise RuntimeError(f"current_context() works only in a workflow or a step. {where}")
    if part := branches.part.get():
        part.took_context = True
    return ctx
