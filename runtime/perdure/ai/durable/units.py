"""pydantic-ai's durable units, as calls in the ledger.

The prompt is no argument, so it is not stored with each request.
"""

import contextlib
import functools
from contextvars import ContextVar
from typing import Any

from pydantic_ai import durable_exec as kit
from pydantic_core import PydanticSerializationError

from perdure import Call, Context, Retry, ToolFailed, current_call
from perdure.adapters.kit import NOT_MADE, RecordedTool, ToolOptions, failures
from perdure.ai import model_errors
from perdure.ai.durable import changes, fitting, keys, outcomes
from perdure.ai.durable.tools import Tools, with_edits
from perdure.core.operations import EffectClass
from perdure.steps import inline

_model_call: ContextVar[Call[Any] | None] = ContextVar("model_call", default=None)


def model_call() -> Call[Any] | None:
    """The attempt that is running, if it is a request to a model."""
    return _model_call.get()


class Backend(kit.DurableOperationBackend[None]):
    def __init__(self, agent: str, tools: Tools, retry: Retry) -> None:
        self.agent, self.tools, self.retry = agent, tools, retry

    def bind(self, operation: kit.DurableOperation[Any, Any, Any]) -> "_Bound":
        return _Bound(operation, self)

    def config_for_tool(self, operation: object, *, tool: object | None, tool_name: str) -> None:
        return None

    def registrations(self) -> tuple[()]:
        return ()

    def execution_attempt(self) -> int:
        return call.attempt if (call := model_call()) else 1

    def tool_for(self, operation: kit.DurableOperation[Any, Any, Any]) -> RecordedTool:
        """For a unit that is no tool call. A capability's is a write by default, and the rest are reads."""
        match operation.operation_id:
            case kit.CapabilityOperationId(capability_id=capability, operation=method):
                name = f"{capability}.{method}"
                return _tool(f"{self.agent}.{name}", self.tools.effects.get(name, "write"), None)
            case other:
                name = kit.JournalOperationNamer("").operation_name(other).lstrip("_")
                retry = self.retry if operation.config_role == "model" else None
                return _tool(f"{self.agent}.{name}", "read", retry)


class _Bound(kit.BoundDurableOperation[Any, Any, Any]):
    def __init__(self, operation: kit.DurableOperation[Any, Any, Any], backend: Backend) -> None:
        self._operation, self._backend = operation, backend

    @property
    def operation(self) -> kit.DurableOperation[Any, Any, Any]:
        return self._operation

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        operation = self._operation
        if (ctx := inline.context()) is None:  # Inside another effect, which is recorded as a whole.
            return await operation.handler(params)
        if isinstance(operation.operation_id, kit.ToolsetCallToolId):
            payload = await self._call_tool(ctx, operation.operation_id, params)
        else:
            payload = await self._call_other(ctx, params)
        return operation.result_codec.load(payload)

    async def _call_other(self, ctx: Context, params: Any) -> Any:
        operation, made, ran = self._operation, self._backend.tool_for(self._operation), False
        asks_model = operation.config_role == "model"
        if isinstance(params, kit.ModelRequestParams):
            fitting.require_asked_again(ctx, made.name, params)

        async def body(_: object) -> Any:
            nonlocal ran
            ran = True
            _model_call.set(current_call() if asks_model else None)
            retried = failures.marking_transient(self._backend.retry)
            with kit.durable_unit_scope(), retried if asks_model else contextlib.nullcontext():
                return operation.result_codec.dump(await operation.handler(params))

        try:
            return await made.call_keyed(ctx, keys.key(ctx, made.name, params), keys.arguments(params), body)
        except ToolFailed as failed:
            if asks_model and (error := model_errors.original(failed, params.model_id or "default")):
                raise error from failed
            raise
        finally:
            kit.record_durable_unit(executed=ran)

    async def _call_tool(self, ctx: Context, called: kit.ToolsetCallToolId, params: Any) -> Any:
        operation, tools, ran = self._operation, self._backend.tools, False
        asked = keys.arguments(params)
        # With `tools=`, pydantic-ai is told that a call is approved so that it is asked about here.
        needs_approval = tools.managed and params.ctx.tool_call_approved
        made, gated = tools.recorded(self._backend.agent, called.toolset_id, params, asked, needs_approval)

        async def body(arguments: dict[str, Any]) -> Any:
            nonlocal ran
            ran, before = True, changes.digests(ctx)
            with kit.durable_unit_scope():
                outcome = await operation.handler(with_edits(params, asked, arguments) if gated else params)
            try:
                payload = operation.result_codec.dump(outcome)
            except PydanticSerializationError:
                return outcome.result  # It has run. The ledger stores this, or records that it cannot.
            if made.effect == "write":
                outcomes.require_certain(payload, called.toolset_kind)
            result = outcomes.stored(payload, changes.since(before, ctx, made.name))
            outcomes.fail_if_declined(made, result)
            return result

        key, label = keys.key(ctx, made.name, params), params.ctx.tool_call_id
        try:
            stored = await made.call_keyed(ctx, key, asked, body, label=label, needs_approval=needs_approval)
        except NOT_MADE as error:
            if (stored := outcomes.declined(ctx, error, made, key)) is None:
                if not tools.managed:
                    raise
                return outcomes.refusal(error)
        finally:
            kit.record_durable_unit(executed=ran)
        if not ran and (changed := outcomes.changed(stored)):
            op = inline.recorded_call(ctx, made.name, key)
            if not (op and inline.is_waived(ctx, op)):
                await changes.require_kept(changed, ctx, made.name)
        return outcomes.payload_of(stored)


@functools.lru_cache(maxsize=4096)
def _tool(name: str, effect: EffectClass, retry: Retry | None) -> RecordedTool:
    return RecordedTool(ToolOptions({name: {"effect": effect, "retry": retry}}), name)
