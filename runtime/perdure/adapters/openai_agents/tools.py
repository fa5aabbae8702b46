"""Function tools whose calls are recorded, and sub-agents, which run in the step so that theirs are."""

import contextlib
import copy
import inspect
import json
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import agents
from agents import Agent, FunctionTool, ModelBehaviorError, RunConfig, function_span
from agents.tool_context import ToolContext

from perdure.adapters.kit import NOT_MADE, BadArguments, RecordedTool, ToolOptions
from perdure.adapters.kit.calls import Body
from perdure.adapters.openai_agents import entry, internals
from perdure.errors import InvalidValue, NotApplied, ToolFailed
from perdure.steps import inline
from perdure.values.codec import codec_for

_GATE_OPTIONS = ("approval", "approval_ttl", "approvers")
_STRUCTURED = (agents.ToolOutputText, agents.ToolOutputImage, agents.ToolOutputFileContent)
_SUB_AGENT_FAILURES = (
    agents.MaxTurnsExceeded,
    agents.ModelBehaviorError,
    agents.ModelRefusalError,
    agents.InputGuardrailTripwireTriggered,
    agents.OutputGuardrailTripwireTriggered,
    agents.ToolInputGuardrailTripwireTriggered,
    agents.ToolOutputGuardrailTripwireTriggered,
)

_sub_agents: ContextVar[tuple[list[str], ...]] = ContextVar("sub_agents", default=())
"""For each sub-agent's run that this code is within, the writes that it has asked for."""


def is_recorded(tool: FunctionTool) -> bool:
    return isinstance(getattr(tool.on_invoke_tool, "__self__", None), _Wrapper)


class _Wrapper:
    """Takes over a tool's approval, timeout and errors, so that the SDK never tells a model too early."""

    def __init__(self, original: FunctionTool, options: dict[str, Any]) -> None:
        self._original, self._name = original, original.qualified_name
        schema = internals.arguments_schema(original)
        self._recorded = RecordedTool(ToolOptions({self._name: options}), self._name, schema)
        self.tool = _without_handlers(original)
        self.tool.on_invoke_tool = self._invoke

    async def _invoke(self, context: ToolContext[Any], text: str) -> Any:
        with inline.still_working(entry.current.get().ctx):
            try:
                arguments = json.loads(text or "{}")
            except (ValueError, RecursionError):
                arguments = None
            return await self._run(context, text, arguments)

    async def _run(self, context: ToolContext[Any], text: str, arguments: Any) -> Any:
        raise NotImplementedError

    async def _call(self, context: ToolContext[Any], text: str, arguments: Any, body: Body) -> Any:
        now, tool, call_id = entry.current.get(), self._recorded, context.tool_call_id
        key = now.next_key(tool, [call_id, arguments])
        known = now.recorded(tool, key)
        gated = (
            bool(known.request) if known else await internals.needs_approval(self._original, context, text)
        )
        return await now.call(tool, key, arguments, body, label=call_id, needs_approval=gated)

    async def _tell(self, context: ToolContext[Any], error: Exception) -> str:
        """What the model hears. A failure goes through the tool's own `failure_error_function`."""
        message: Any = str(error)
        if isinstance(error, ToolFailed | BadArguments | agents.AgentsException):
            function = internals.error_function_of(self._original, context)
            if function is not agents.default_tool_error_function:
                message = function and function(context, error)
                message = await message if inspect.isawaitable(message) else message
        if message is None:
            raise error
        internals.mark_as_error(context)
        return str(message)


class RecordedFunction(_Wrapper):
    def __init__(self, original: FunctionTool, options: ToolOptions) -> None:
        super().__init__(original, {"timeout": original.timeout_seconds, **options[original.qualified_name]})
        self._bare, self._check = _without_handlers(original), internals.arguments_check(original)

    async def _run(self, context: ToolContext[Any], text: str, arguments: Any) -> Any:
        # Counted from the start, since a write goes on even if the SDK cancels this task.
        for writes in _sub_agents.get() if self._recorded.effect != "read" else ():
            writes.append(self._name)
        try:
            return await self._call(context, text, arguments, lambda given: self._attempt(context, given))
        except NOT_MADE as error:
            return await self._tell(context, error)

    async def _attempt(self, context: ToolContext[Any], arguments: dict[str, Any]) -> Any:
        now, text = entry.current.get(), json.dumps(arguments)
        try:
            if self._check:
                self._check(text, self._name)
        except ModelBehaviorError as error:  # From the function itself, it would prove nothing.
            raise NotApplied(str(error)) from error
        context.tool_arguments = text
        now.trace_attempt()
        with function_span(self._name) as span, now.changes.recording():
            output = await internals.invoke_tool(function_tool=self._bare, context=context, arguments=text)
            stored = self._storable(output)
            if now.config.trace_include_sensitive_data:
                span.span_data.input, span.span_data.output = text, stored
        return stored

    def _storable(self, output: Any) -> Any:
        """Plain data as it is. Anything else as the SDK would show it to the model."""
        if adapter := internals.output_adapter(self._original):
            return adapter.dump_python(output, mode="json", by_alias=True)
        if isinstance(output, _STRUCTURED):
            return output.model_dump(exclude_none=True)
        if isinstance(output, list | tuple) and any(isinstance(part, _STRUCTURED) for part in output):
            return [self._storable(part) for part in output]
        with contextlib.suppress(InvalidValue):
            if str(back := codec_for(Any).exact(output, "The output")[1]) == str(output):
                return back
        return str(output).encode(errors="replace").decode()


class SubAgent(_Wrapper):
    def __init__(
        self, original: FunctionTool, options: ToolOptions, agent: Agent[Any], config: RunConfig | None
    ) -> None:
        own = options[original.qualified_name]
        if wrong := [option for option in own if option not in _GATE_OPTIONS]:
            raise ValueError(
                f"tools[{original.qualified_name!r}] cannot have {wrong[0]!r}: it is a sub-agent, whose calls"
                " are recorded one by one. Give that option to its tools."
            )
        if original.timeout_seconds is not None:
            raise ValueError(
                f"The sub-agent {original.name!r} has a timeout, after which the model would hear of a"
                " failure while a write goes on. Give the timeout to its tools."
            )
        super().__init__(original, {"effect": "read", **own})
        self._gated = bool(own.get("approval") or original.needs_approval)
        self._invoker: Callable[..., Awaitable[Any]] = internals.invoker_for(original, agent, config)

    async def _run(self, context: ToolContext[Any], text: str, arguments: Any) -> Any:
        if self._gated:
            try:
                text = json.dumps(await self._call(context, text, arguments, _as_approved))
            except NOT_MADE as error:
                return await self._tell(context, error)
        writes: list[str] = []
        token = _sub_agents.set((*_sub_agents.get(), writes))
        try:
            with inline.part(entry.current.get().next_key(self._recorded, context.tool_call_id)):
                return await self._invoker(context, text)
        except _SUB_AGENT_FAILURES as error:
            if writes:
                error.add_note(f"The model is not told, since {self._name} has called {writes[0]}.")
                raise
            return await self._tell(context, error)
        finally:
            _sub_agents.reset(token)


async def _as_approved(arguments: dict[str, Any]) -> dict[str, Any]:
    return arguments


def _without_handlers(tool: FunctionTool) -> FunctionTool:
    bare = copy.copy(tool)
    bare.needs_approval, bare.timeout_seconds = False, None
    internals.set_error_function(bare, None)
    return bare
