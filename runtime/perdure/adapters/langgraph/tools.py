"""A tool call: recorded as a whole, or run in the step if the tool stands for a sub-agent.

Both go through the `ToolNode`'s own handler, which injects state and checks what the tool returns.
"""

import asyncio
import contextvars
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import pydantic
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest, msg_content_output

from perdure.adapters.kit import NOT_MADE, BadArguments, RecordedTool
from perdure.adapters.kit.calls import plain_digest
from perdure.adapters.langgraph import internals, interrupts, models, values
from perdure.adapters.langgraph.passes import Asking, Escaping, Passes, RefusedAnswer
from perdure.agents.running import calling, current_call
from perdure.errors import InvalidValue, NotApplied, ToolFailed
from perdure.steps import inline
from perdure.steps.context import Context

Handler = Callable[[ToolCallRequest], Awaitable[Any]]

_OUTPUT = "$output"
"""Holds a result that is more than a message's content, such as a `Command`."""
_INTERRUPT = "perdure.interrupt"
"""The name under which a call records its question. The prefix has it pruned with the run's payloads."""

_sub_agent: contextvars.ContextVar[str | None] = contextvars.ContextVar("sub_agent", default=None)


class Guard(BaseCallbackHandler):
    """Watches for a tool or a model that a node invokes for itself, where nothing would record it."""

    run_inline = raise_error = True
    ignore_chain = ignore_llm = ignore_retriever = ignore_custom_event = True

    def on_chat_model_start(self, *_: Any, invocation_params: Any = None, **__: Any) -> None:
        if calling.get() is None:
            models.check_own_request(invocation_params or {})

    def on_tool_start(self, serialized: dict[str, Any], *_: Any, **__: Any) -> None:
        if calling.get() is None and (name := serialized["name"]) != _sub_agent.get():
            raise InvalidValue(
                f"A node invokes the tool {name!r} itself, so a crash could repeat the call. Put the tool in"
                " ToolNode(tools, awrap_tool_call=durability.awrap_tool_call), or invoke it inside a function"
                " that has Perdure's @tool."
            )


@dataclass(eq=False)
class _Identity:
    """Equal to another that holds the same object."""

    held: object

    def __hash__(self) -> int:
        return id(self.held)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.held is self.held


class _Bare:
    """Stands in for a tool, and lets no handler turn its exception into text."""

    def __init__(self, tool: BaseTool, passes: Passes) -> None:
        self._tool, self._passes = tool, passes

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tool, name)

    async def ainvoke(self, call: dict[str, Any], config: RunnableConfig) -> Any:
        tool = self._tool.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})
        config = internals.for_pass(config, self._passes.answers)
        try:
            try:
                internals.validate(tool, call)
            except pydantic.ValidationError as error:
                problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
                raise BadArguments("; ".join(problems)) from None
            if internals.is_sync(tool):  # Awaited this way, a write that outlives its timeout is noticed.
                return await asyncio.to_thread(tool.invoke, call, config)
            return await tool.ainvoke(call, config)
        except GraphBubbleUp:
            raise
        except Exception as error:
            raise Escaping from error


class ToolCall:
    """One call that a model has asked for. Middleware that retries it gets the same outcome."""

    def __init__(self, ctx: Context[Any, Any], request: ToolCallRequest, handler: Handler) -> None:
        self._ctx, self._request, self._handler = ctx, request, handler
        self._asked = asked = request.tool_call
        self._arguments = asked["args"]
        # A provider may give two calls one id. The `ToolNode` gives each its own config.
        digest = plain_digest([asked["name"], asked["id"], values.encode(self._arguments, "An argument")])
        count = inline.number(ctx, digest, _Identity(request.runtime.config))
        self._passes = Passes(ctx, f"{digest}#{count}")

    async def record(self, tool: RecordedTool, *, asks_first: bool) -> Any:
        """`asks_first` is the user's word that the tool changes nothing before its last `interrupt()`."""
        attempt = functools.partial(self._attempt, may_repeat=asks_first or tool.effect == "read")

        async def one_pass() -> Any:
            with self._passes.one():
                key = inline.next_key(self._ctx, tool.name, str(self._passes.asked))
                try:
                    return await tool.call_keyed(
                        self._ctx, key, self._arguments, attempt, label=self._asked["id"]
                    )
                except ToolFailed:
                    self._raise_interrupt(tool, key)
                    raise

        try:
            return self._outcome(await self._passes.until_answered(one_pass))
        except NOT_MADE as error:
            return self._told(error)

    async def run_in_step(self, gate: RecordedTool) -> Any:
        """`gate` checks the arguments, and has them approved if its options say so."""

        async def approved(arguments: dict[str, Any]) -> Any:
            return arguments

        async def one_pass() -> Any:
            with self._passes.one():
                try:
                    arguments = await gate.call(self._ctx, self._arguments, approved, label=self._asked["id"])
                except NOT_MADE as error:
                    return self._told(error)
                return await self._execute(arguments)

        token = _sub_agent.set(self._asked["name"])
        try:
            return await self._passes.until_answered(one_pass)
        except BadArguments as error:
            return self._told(error)
        finally:
            _sub_agent.reset(token)

    async def _execute(self, arguments: dict[str, Any]) -> Any:
        assert self._request.tool
        bare: Any = _Bare(self._request.tool, self._passes)
        call: Any = {**self._asked, "args": arguments}
        try:
            return await self._handler(self._request.override(tool=bare, tool_call=call))
        except Escaping as carrier:
            error = carrier.__cause__
        assert error
        raise error

    async def _attempt(self, arguments: dict[str, Any], *, may_repeat: bool) -> Any:
        try:
            output = await self._execute(arguments)
        except BadArguments as error:
            raise NotApplied(str(error)) from None
        except GraphInterrupt as stop:
            question = Asking.of(stop)
            current_call().record(**{_INTERRUPT: {"details": question.details, "schema": question.schema}})
            assert self._request.tool
            if not (may_repeat or interrupts.came_first(self._request.tool, stop)):
                raise interrupts.InterruptedWrite(self._asked["name"]) from None
            raise NotApplied("It called interrupt(), and runs again with the answer.") from None
        except pydantic.ValidationError as error:
            if not internals.is_refused_answer(error):
                raise
            current_call().record(**{_INTERRUPT: None})
            raise NotApplied(f"Its interrupt() refused the answer: {error}") from None
        if isinstance(output, ToolMessage) and output.status == "error":
            raise ToolException(output.text)
        if isinstance(output, ToolMessage) and output == self._message(output.content):
            return output.content
        return {_OUTPUT: values.encode(output, f"The result of {self._asked['name']}")}

    def _raise_interrupt(self, tool: RecordedTool, key: str) -> None:
        """If the call failed because it met an interrupt, raise that here, where a person can be asked."""
        op = inline.recorded_call(self._ctx, tool.name, key)
        if op and _INTERRUPT in op.versions:
            question = msgspec.json.decode(inline.noted(self._ctx, op, _INTERRUPT))
            raise Asking(**question) if question else RefusedAnswer

    def _outcome(self, recorded: Any) -> Any:
        """A `reconcile` and `run.resolve` give what the tool's function would have returned."""
        if isinstance(recorded, dict) and _OUTPUT in recorded:
            return values.decode(recorded[_OUTPUT])
        return self._message(msg_content_output(recorded))

    def _told(self, error: Exception) -> ToolMessage:
        return self._message(f"Error: {error}", status="error")

    def _message(self, content: Any, **fields: Any) -> ToolMessage:
        return ToolMessage(content, name=self._asked["name"], tool_call_id=self._asked["id"], **fields)
