"""Calling a tool from a step."""

import inspect
from collections.abc import Mapping
from typing import Any

import msgspec

from perdure.agents.agent import Agent
from perdure.agents.call import Call
from perdure.agents.running import as_tool
from perdure.agents.signature import Arguments, Function
from perdure.agents.tool import Tool
from perdure.agents.toolbox import ToolCode
from perdure.agents.workflow import Bound
from perdure.core.live import Ask
from perdure.core.operations import Kind, Operation
from perdure.errors import ApprovalDenied, ApprovalExpired, InvalidValue, ToolFailed
from perdure.steps import tool_checks
from perdure.steps.port import Port, recorded
from perdure.values import blobs, notes, schema


async def call(port: Port, tool: Tool[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    if not isinstance(tool, Tool):
        raise _not_a_tool(tool)
    code, key = tool._code, tool._key
    if port.run.open and code.name not in port.first_of_name:
        await tool_checks.park_if_changed(port, code)
    given = code.signature.bind(args, kwargs)
    try:
        stored, identity, arguments = code.signature.store(given, port.blobs)
    except InvalidValue:
        if made := _made_before(port, code, given, key):
            return await result(port, code, await port.perform(Ask(made.intent), code))
        raise
    digest = port.digest_for("effect", code.name, identity, key)
    tool_checks.require_distinct(port, code, digest, key)
    if key is None:
        id_ = port.identify("effect", code.name, digest)
        if code.captured:
            await tool_checks.park_if_swapped(port, code, id_, digest)
    else:
        id_ = port.id_of(port.scope, "effect", code.name, key)
    if code.effect != "read" and code.result.unstorable and id_ not in port.run.journal:
        raise InvalidValue(
            f"{code.name} was not called, since its result could not be stored: {code.result.unstorable} has"
            " no JSON form. Return plain data, a dataclass, a Struct or a pydantic model."
        )
    ask = Ask(code.intent(id_, digest, stored, port.scope, key))
    if digest != identity.digest and (op := port.run.journal.get(id_)) and not op.attempts:
        # The first release recorded it, without its zones and unset fields.
        then = await port.unpack(op.intent.arguments)
        ask.amends = notes.read(then) == notes.read(blobs.unpack(stored, port.blobs))
    if code.effect == "read" and port.scope == "on_resume":
        ask.fresh = "always"
    elif code.fresh:
        ask.fresh, ask.successor = "unless_used", port.identify("effect", code.name, digest, ahead=True)
    if code.approval and await _needs_approval(port, code, ask, arguments):
        ask.schema, ask.timeout = schema.describe(code.signature.schema, code.signature), code.approval_ttl
        ask.approvers = code.approvers
    if code.once:
        hash_ = code.business_key(arguments, _about(port, id_))
        ask.intent = msgspec.structs.replace(ask.intent, once=hash_, gated=bool(ask.schema))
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
    if decision and decision.verdict in ("denied", "revoked"):
        raise recorded(ApprovalDenied(code.name, decision.by, decision.note), op)
    raise recorded(ToolFailed(code.name, op.error.type, op.error.message), op)


def _not_a_tool(given: object) -> InvalidValue:
    if inspect.iscoroutine(given):
        given.close()
        return InvalidValue("ctx.call() was given a call. Await that directly, or write ctx.call(tool, ...).")
    advice = "Decorate the function with @tool."
    if isinstance(given, Agent | Bound):
        advice = (
            "Run it as a child: await a workflow as you would a function, or use ctx.spawn() and ctx.join()."
        )
    return InvalidValue(f"ctx.call() takes a tool, not {given!r}. {advice}")


def _made_before(port: Port, code: ToolCode, arguments: Arguments, key: str | None) -> Operation | None:
    """A call that the first release made with arguments that break a bound. Its outcome stands."""
    try:
        digest = code.signature.released_digest(arguments)
    except InvalidValue:
        return None
    like: tuple[Kind, str, str] = ("effect", code.name, key or digest)
    op = port.run.journal.get(port.id_of(port.scope, *like) if key else port.identify(*like, ahead=True))
    if not (op and op.attempts and op.intent.digest == digest):
        return None
    if not key:
        port.identify(*like)
    return op


async def _needs_approval(port: Port, code: ToolCode, ask: Ask, arguments: Arguments) -> bool:
    """Whether a person must approve the call. A recorded call is not judged again."""
    op = port.run.journal.get(ask.intent.id)
    if op and op.intent.digest == ask.intent.digest:
        return op.request is not None or op.intent.gated
    if not isinstance(code.approval, Function):
        return True
    about = _about(port, ask.intent.id)
    # Re-entry skips the predicate, so what it awaits must not count among the step's calls.
    with port.working(), as_tool(about):
        needed = code.approval(about, arguments)
        return bool(await needed if inspect.isawaitable(needed) else needed)


def _about(port: Port, id_: str) -> Call[Any]:
    """What a predicate is given of a call that has had no attempt."""
    return Call(idempotency_key=id_, attempt=0, run_id=port.run.id, deps=port.services.deps)
