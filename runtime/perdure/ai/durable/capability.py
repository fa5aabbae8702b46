"""The capability that makes a pydantic-ai agent durable inside a step."""

import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from typing import Any, ClassVar

from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.capabilities import ValidatedToolArgs, WrapRunHandler, WrapToolExecuteHandler
from pydantic_ai.durable_exec import JSON_CODEC, BaseDurabilityCapability, DurabilityEngineSpec, replay_scope
from pydantic_ai.messages import AgentStreamEvent, ToolCallPart
from pydantic_ai.models import Model
from pydantic_ai.run import AgentRunResult
from pydantic_ai.tools import (
    AgentDepsT,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolDefinition,
    ToolDenied,
)
from pydantic_ai.toolsets import AbstractToolset

from perdure import Retry, current_context
from perdure.adapters.kit import DEFAULT_RETRY
from perdure.adapters.kit.failures import for_requests
from perdure.adapters.kit.metering import emit_text
from perdure.agents.running import current
from perdure.ai.durable import fitting, units
from perdure.ai.durable.tools import Tools, called_as, leaves_of
from perdure.ai.metering import Metered, text_of
from perdure.core.operations import EffectClass
from perdure.steps import inline


class Durability(BaseDurabilityCapability[AgentDepsT]):
    """A capability that makes a pydantic-ai agent durable inside a workflow or a step.

    There, each of the agent's model requests and tool calls is recorded. Elsewhere it does nothing.

    - `tools` gives tools the options of `@tool`, and a `reconcile` and a `compensate`, by name. If it is
      given, the model is told of denials and of calls that failed without changing anything, and
      pydantic-ai's own approvals become Perdure's.
    - `effects` gives only each tool's effect class. A tool that both leave out is a "write".
    - `retry` applies to requests to the model.

    The other arguments, and all the methods, are pydantic-ai's own.
    """

    engine_spec: ClassVar[DurabilityEngineSpec] = DurabilityEngineSpec(
        engine_name="Perdure",
        durable_unit_noun="effect",
        durable_container_noun="step",
        codec=JSON_CODEC,
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
    )

    def __init__(
        self,
        *,
        tools: Mapping[str, Mapping[str, Any]] | None = None,
        effects: Mapping[str, EffectClass] | None = None,
        retry: Retry = DEFAULT_RETRY,
        name: str | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
    ) -> None:
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        self._tools, self._retry = Tools(tools, effects), for_requests(retry)

    @property
    def in_durable_context(self) -> bool:
        return current.get() is not None

    def _bind_to_agent(self, agent: AbstractAgent[AgentDepsT, Any]) -> None:
        super()._bind_to_agent(agent)
        fitting.remember(self)

    def get_durable_operation_backend(self) -> units.Backend:
        return units.Backend(self.name, self._tools, self._retry)

    def get_wrapper_model(self, model: Model) -> Model | None:
        call = units.model_call()
        return Metered(model, call) if call else None

    async def durable_sleep(self, seconds: float) -> None:
        await current_context().sleep(max(seconds, 0))

    async def wrap_run(self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        if not self.in_durable_context:
            return await handler()
        with replay_scope():  # So that pydantic-ai's telemetry counts a request once, not once an entry.
            return await super().wrap_run(ctx, handler=handler)

    async def prepare_tools(
        self, ctx: RunContext[AgentDepsT], tool_defs: list[ToolDefinition]
    ) -> list[ToolDefinition]:
        """Only now are all the tools known: decorators add some later, and a server lists its own."""
        if self.in_durable_context and self.agent:
            leaves = leaves_of(self.agent.toolsets)
            self._tools.require_known(leaves, tool_defs, lambda each: self._records(each, leaves))
        return await super().prepare_tools(ctx, tool_defs)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[AgentDepsT],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: ValidatedToolArgs,
        handler: WrapToolExecuteHandler,
    ) -> Any:
        step = inline.context() if self._tools.managed else None
        with called_as(call.tool_name), inline.still_working(step) if step else contextlib.nullcontext():
            return await super().wrap_tool_execute(
                ctx, call=call, tool_def=tool_def, args=args, handler=handler
            )

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[AgentDepsT], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """A recorded call goes on to its own request for approval. For any other, ask a question."""
        if not (self._tools.managed and requests.approvals and (step := inline.context())):
            return None
        results, manager = DeferredToolResults(), ctx.tool_manager
        leaves = leaves_of([manager.toolset] if manager else [])
        for call in requests.approvals:
            tool_def = manager and manager.get_tool_def(call.tool_name)
            approved = (tool_def and self._records(tool_def, leaves)) or await step.ask(
                f"May {call.tool_name} run?", bool, details=call.args_as_dict()
            )
            results.approvals[call.tool_call_id] = True if approved else ToolDenied()
        return results

    def _records(self, tool_def: ToolDefinition, leaves: list[AbstractToolset[Any]]) -> bool:
        """A wrapper that renames a tool hides its toolset, which may then be any of the `leaves`."""
        sources = (
            {tool_def.toolset_id} if tool_def.toolset_id else {leaf.id for leaf in leaves} - {"<output>"}
        )
        return tool_def.durable is not False and sources <= self._toolsets_by_id.keys()

    def _model_stream_event_handler(self) -> EventStreamHandler[AgentDepsT] | None:
        """pydantic-ai gives it a model's live stream, inside the recorded request."""
        theirs = super()._model_stream_event_handler()
        if (call := units.model_call()) is None:
            return theirs

        async def emitting(events: AsyncIterable[AgentStreamEvent]) -> AsyncIterator[AgentStreamEvent]:
            async for event in events:
                if text := text_of(event):
                    emit_text(call, text)
                yield event

        async def handle(ctx: RunContext[AgentDepsT], events: AsyncIterable[AgentStreamEvent]) -> None:
            stream = emitting(events)
            if theirs:
                await theirs(ctx, stream)
            async for _ in stream:
                pass

        return handle
