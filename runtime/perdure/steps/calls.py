"""Calling a tool from a step."""

import asyncio
import inspect
from collections.abc import Mapping
from typing import Any

from perdure.agents.call import Call
from perdure.agents.signature import Arguments, Function
from perdure.agents.tool import Tool
from perdure.agents.toolbox import ToolCode
from perdure.core.live import Ask
from perdure.core.operations import Operation
from perdure.errors import ApprovalDenied, ApprovalExpired, InvalidValue, ToolFailed
from perdure.steps.port import Port, recorded
from perdure.values import schema


async def call(port: Port, tool: Tool[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    if not isinstance(tool, Tool):
        raise InvalidValue(f"ctx.call() takes a tool, not {tool!r}. Decorate the function with @tool.")
    code, key = tool._code, tool._key
    stored, digest, arguments = code.signature.store(code.signature.bind(args, kwargs), port.blobs)
    _require_distinct(port, code, digest if key is None else key)
    if key is None:
        id_ = port.identify("effect", code.name, digest)
    else:
        id_ = port.id_of(port.scope, "effect", code.name, key)
    ask = Ask(code.intent(id_, digest, stored, port.scope, key))
    if code.effect == "read" and port.scope == "on_resume":
        ask.fresh = "always"
    elif code.fresh:
        ask.fresh, ask.successor = "unless_used", port.identify("effect", code.name, digest, ahead=True)
    if code.approval and await _needs_approval(port, code, ask, arguments):
        ask.schema, ask.timeout = schema.describe(code.signature.schema, code.signature), code.approval_ttl
    return await result(port, code, await port.perform(ask, code))


async def result(port: Port, code: ToolCode, op: Operation) -> Any:
    """What the step sees of a finished call, the same live and on re-entry."""
    if op.error is None:
        try:
            return code.result.decode(await port.unpack(op.result), f"The result of {code.name}")
        except InvalidValue as error:
            raise recorded(error, op) from None
    decision = op.request and op.request.decision
    if op.status != "failed":
        advice = f"The call did happen. Give its result with resolve({op.id!r}, result=...), then redrive."
        raise recorded(InvalidValue(f"{op.error.message} {advice}"), op)
    if decision and decision.verdict == "expired":
        raise recorded(ApprovalExpired(f"{code.name} was not approved and sent within its approval_ttl."), op)
    if decision and decision.verdict != "approved":
        raise recorded(ApprovalDenied(code.name, decision.by, decision.note), op)
    raise recorded(ToolFailed(code.name, op.error.type, op.error.message), op)


async def _needs_approval(port: Port, code: ToolCode, ask: Ask, arguments: Arguments) -> bool:
    """Whether a person must approve the call. A recorded call is not judged again."""
    op = port.run.journal.get(ask.intent.id)
    if op and op.intent.digest == ask.intent.digest:
        return op.request is not None
    if not isinstance(code.approval, Function):
        return True
    with port.working():
        about = Call(idempotency_key=ask.intent.id, attempt=0, run_id=port.run.id, deps=port.services.deps)
        needed = code.approval(about, arguments)
        return bool(await needed if inspect.isawaitable(needed) else needed)


def _require_distinct(port: Port, code: ToolCode, identity: str) -> None:
    """Calls are matched by name, so refuse two tools of one name whose calls could be confused."""
    first = port.first_of_name.setdefault(code.name, code)
    if first is not code and _body(first) != _body(code):
        raise InvalidValue(f"Agent {port.run.agent!r} calls two tools named {code.name!r}. Give one name=.")
    if code.effect == "read":
        return
    task = asyncio.current_task()
    twin, its_task = port.first_of_call.setdefault((code.name, identity), (code, task))
    if twin is not code and its_task is not task and _closure(twin) != _closure(code):
        raise InvalidValue(
            f"Two tools named {code.name!r} are called at once with equal arguments, and after a crash"
            " one could be taken for the other. Give each its own name=."
        )


def _body(code: ToolCode) -> object:
    """What tells tools of one name apart: a function's code, or the bound method or object itself."""
    function = code.function.function
    return function.__code__ if inspect.isfunction(function) else function


def _closure(code: ToolCode) -> list[object]:
    return list(getattr(code.function.function, "__closure__", None) or ())
