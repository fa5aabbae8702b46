"""The capability that makes a pydantic-ai agent durable inside a step."""

from collections.abc import Mapping
from typing import Any, ClassVar, get_args

from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.capabilities import WrapRunHandler
from pydantic_ai.durable_exec import JSON_CODEC, BaseDurabilityCapability, DurabilityEngineSpec, replay_scope
from pydantic_ai.models import Model
from pydantic_ai.run import AgentRunResult
from pydantic_ai.tools import AgentDepsT, RunContext

from perdure import Retry
from perdure.agents.running import current
from perdure.ai.durable import fitting, units
from perdure.ai.metering import DEFAULT_RETRY, Metered, for_requests
from perdure.core.operations import EffectClass
from perdure.values.text import choices


class Durability(BaseDurabilityCapability[AgentDepsT]):
    """Inside a step, records the agent's model requests and tool calls as effects. Elsewhere it does nothing.

    `effects` gives tools their effect class, by name. A tool that it leaves out is a "write".
    `retry` is for model requests. The other arguments are pydantic-ai's own.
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
        effects: Mapping[str, EffectClass] | None = None,
        retry: Retry = DEFAULT_RETRY,
        name: str | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
    ) -> None:
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        self._effects, self._retry = dict(effects or {}), for_requests(retry)
        for tool, effect in self._effects.items():
            if effect not in (known := get_args(EffectClass)):
                raise ValueError(f"There is no effect {effect!r} for {tool}. {choices(str(effect), known)}")

    @property
    def in_durable_context(self) -> bool:
        return current.get() is not None

    def _bind_to_agent(self, agent: AbstractAgent[AgentDepsT, Any]) -> None:
        super()._bind_to_agent(agent)
        fitting.remember(self)

    def get_durable_operation_backend(self) -> units.Backend:
        return units.Backend(self.name, self._effects, self._retry)

    def get_wrapper_model(self, model: Model) -> Model | None:
        call = units.model_call()
        return Metered(model, call) if call else None

    async def durable_sleep(self, seconds: float) -> None:
        await current.get().sleep(max(seconds, 0))

    async def wrap_run(self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        if not self.in_durable_context:
            return await handler()
        with replay_scope():  # So that pydantic-ai's telemetry counts a request once, not once an entry.
            return await super().wrap_run(ctx, handler=handler)
