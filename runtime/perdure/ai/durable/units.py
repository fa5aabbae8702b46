"""pydantic-ai's durable units, as calls in the ledger.

A unit's body is a closure over a live agent run, so only the step can make the call: the body
reaches it in a context variable. The prompt is no argument, so it is not stored with each request.
"""

import functools
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import durable_exec as kit
from pydantic_core import PydanticSerializationError

from perdure import Call, Retry, Tool, ToolFailed, tool
from perdure.agents.running import current
from perdure.ai.durable import changes, fitting, keys, outcomes
from perdure.core.operations import EffectClass


@dataclass
class _Unit:
    body: Callable[[], Awaitable[Any]]
    asks_model: bool
    call: Call[Any] | None = None
    """Set once the body runs, which it does not if its outcome was recorded."""


_asked: ContextVar[_Unit] = ContextVar("asked")
_running: ContextVar[_Unit | None] = ContextVar("running", default=None)


def model_call() -> Call[Any] | None:
    unit = _running.get()
    return unit.call if unit and unit.asks_model else None


class Backend(kit.DurableOperationBackend[None]):
    def __init__(self, agent: str, effects: Mapping[str, EffectClass], retry: Retry) -> None:
        self._agent, self._effects, self._retry = agent, effects, retry

    def bind(self, operation: kit.DurableOperation[Any, Any, Any]) -> "_Bound":
        return _Bound(operation, self)

    def config_for_tool(self, operation: object, *, tool: object | None, tool_name: str) -> None:
        return None

    def registrations(self) -> tuple[()]:
        return ()

    def execution_attempt(self) -> int:
        return call.attempt if (call := model_call()) else 1

    def tool_for(self, operation: kit.DurableOperation[Any, Any, Any], params: Any) -> Tool[..., Any]:
        """Users' code is a write unless they say otherwise. The rest of an agent's work is reads."""
        match operation.operation_id:
            case kit.ToolsetCallToolId(toolset_id=toolset):
                name = params.name if toolset == keys.OWN_TOOLSET else f"{toolset}.{params.name}"
            case kit.CapabilityOperationId(capability_id=capability, operation=method):
                name = f"{capability}.{method}"
            case other:
                name = kit.JournalOperationNamer("").operation_name(other).lstrip("_")
                retry = self._retry if operation.config_role == "model" else None
                return _tool(f"{self._agent}.{name}", "read", retry)
        return _tool(f"{self._agent}.{name}", self._effects.get(name, "write"), None)


class _Bound(kit.BoundDurableOperation[Any, Any, Any]):
    def __init__(self, operation: kit.DurableOperation[Any, Any, Any], backend: Backend) -> None:
        self._operation, self._backend = operation, backend

    @property
    def operation(self) -> kit.DurableOperation[Any, Any, Any]:
        return self._operation

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        operation, ctx = self._operation, current.get()
        if ctx is None:  # Inside another effect, which is recorded as a whole.
            return await operation.handler(params)
        made = self._backend.tool_for(operation, params)
        called = operation.operation_id if isinstance(operation.operation_id, kit.ToolsetCallToolId) else None

        if isinstance(params, kit.ModelRequestParams):
            fitting.require_asked_again(ctx, made.name, params)

        async def body() -> Any:
            before = changes.digests(ctx) if called else {}
            with kit.durable_unit_scope():
                outcome = await operation.handler(params)
            try:
                payload = operation.result_codec.dump(outcome)
            except PydanticSerializationError:
                if called:  # It has run. The ledger stores what it returned, or records that it cannot.
                    return outcome.result
                raise
            if called and made.effect == "write":
                outcomes.require_certain(payload, over_mcp=called.toolset_kind == "mcp")
            return outcomes.stored(payload, changes.since(before, ctx, made.name)) if called else payload

        unit = _Unit(body, operation.config_role == "model")
        key = keys.key(ctx, made.name, params)
        token = _asked.set(unit)
        try:
            stored = await ctx.call(made.keyed(key), **keys.arguments(params))
        except ToolFailed as failed:
            if unit.asks_model and (error := outcomes.model_error(failed, params.model_id or "default")):
                raise error from failed
            raise
        finally:
            _asked.reset(token)
            kit.record_durable_unit(executed=unit.call is not None)
        if called and unit.call is None and (changed := outcomes.changed(stored)):
            port = ctx._port
            if keys.operation_id(port, made.name, key) not in port.run.waived:
                await changes.require_kept(changed, ctx, made.name)
        return operation.result_codec.load(outcomes.payload_of(stored) if called else stored)


async def _run(call: Call[Any], /, **arguments: Any) -> Any:
    unit = _asked.get()
    unit.call = call
    _running.set(unit)
    return await unit.body()


@functools.lru_cache(maxsize=4096)
def _tool(name: str, effect: EffectClass, retry: Retry | None) -> Tool[..., Any]:
    return Tool(replace(tool(effect=effect, retry=retry)(_run)._code, name=name, step_only=True))
