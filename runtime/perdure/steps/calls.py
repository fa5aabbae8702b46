"""Calling a tool from a step."""

import asyncio
import inspect
from collections.abc import Mapping
from typing import Any

import msgspec

from perdure.agents import fitting, toolbox
from perdure.agents.agent import Agent
from perdure.agents.call import Call
from perdure.agents.running import as_tool
from perdure.agents.signature import Arguments, Function
from perdure.agents.tool import Tool
from perdure.agents.toolbox import ToolCode
from perdure.agents.workflow import Bound
from perdure.core.live import Ask
from perdure.core.operations import Kind, Operation, Reason
from perdure.errors import ApprovalDenied, ApprovalExpired, InvalidValue, ToolFailed
from perdure.steps.port import Port, recorded
from perdure.values import blobs, notes, schema


async def call(port: Port, tool: Tool[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    if isinstance(tool, Agent | Bound):
        raise InvalidValue(
            f"ctx.call() takes a tool, not {tool!r}. Run it as a child: await a workflow as you would"
            " a function, or use ctx.spawn() and ctx.join()."
        )
    if inspect.iscoroutine(tool):
        tool.close()
        raise InvalidValue("ctx.call() was given a call. Await that directly, or write ctx.call(tool, ...).")
    if not isinstance(tool, Tool):
        raise InvalidValue(f"ctx.call() takes a tool, not {tool!r}. Decorate the function with @tool.")
    code, key = tool._code, tool._key
    if port.run.open and code.name not in port.first_of_name:
        await _park_if_changed(port, code)
    given = code.signature.bind(args, kwargs)
    try:
        stored, identity, arguments = code.signature.store(given, port.blobs)
    except InvalidValue:
        if made := _made_before(port, code, given, key):
            return await result(port, code, await port.perform(Ask(made.intent), code))
        raise
    digest = port.digest_for("effect", code.name, identity, key)
    _require_distinct(port, code, digest, key)
    if key is None:
        id_ = port.identify("effect", code.name, digest)
        if code.captured:
            await _park_if_swapped(port, code, id_, digest)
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


async def _park_if_changed(port: Port, code: ToolCode) -> None:
    """Park the run if a deploy has changed the tool so that an unfinished call of it could not be made.

    The entry is ended here and not by an exception, which the step might take for a bad argument.
    """
    run = port.run
    for op in run.unfinished():
        given_up = op.id in run.dropped or op.id in run.waived
        if op.intent.name == code.name and op.status == "pending" and not (given_up or op.intent.step_only):
            why = fitting.objection(code, blobs.unpack(op.arguments, port.blobs))
            if why and not port.closed:
                await port.give_up(fitting.mismatch(op, why, may_give_up=True).reason)


async def _park_if_swapped(port: Port, code: ToolCode, id_: str, digest: str) -> None:
    """Park the run if equal calls of one factory's tools come in another order than before.

    Only their order tells them apart, so one tool would write twice and another never. A changed closure
    proves nothing alone, since it may hold a renewed token. The tool that made the write must turn up too.
    """
    op = port.run.journal.get(id_)
    taken = None if op and op.final else port.answered_for.get((code.name, digest, code.captured))
    if op and op.intent.captured not in (None, code.captured) and id_ not in port.run.waived:
        port.answered_for[code.name, digest, op.intent.captured] = op
        if not op.final and toolbox.made_by_a_sibling(op.intent, code):
            taken = op
    if taken and not port.closed:
        message = (
            f"Step {port.run.step!r} has diverged. It asks for {taken.intent} from several tools of that"
            " name, in another order than before, so one would be taken for another. Restore the order and"
            " redrive. For new runs, give each tool its own name=."
        )
        await port.give_up(Reason("diverged", message))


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


def _require_distinct(port: Port, code: ToolCode, digest: str, key: str | None) -> None:
    """Calls are matched by name, so refuse two tools of one name whose calls could be confused."""
    first = port.first_of_name.setdefault(code.name, code)
    if first is not code and _body(first) != _body(code):
        raise InvalidValue(f"Agent {port.run.agent!r} calls two tools named {code.name!r}. Give one name=.")
    if code.effect == "read":
        return
    task = asyncio.current_task()
    twin, its_task = port.first_of_call.setdefault((code.name, key or digest), (code, task))
    if twin is code or (key is None and its_task is task) or _closure(twin) == _closure(code):
        return
    if key is not None:
        raise InvalidValue(
            f"Two tools named {code.name!r} are called with the key {key!r}, so the second would get the"
            " first one's outcome and never run. Give each its own name=, or its own key."
        )
    raise InvalidValue(
        f"Two tools named {code.name!r} are called at once with equal arguments, and after a crash"
        " one could be taken for the other. Give each its own name=."
    )


def _body(code: ToolCode) -> object:
    """What tells tools of one name apart: a function's code, or the bound method or object itself."""
    function = code.bare or code.function.function
    return function.__code__ if inspect.isfunction(function) else function


def _closure(code: ToolCode) -> list[object]:
    return list(getattr(code.function.function, "__closure__", None) or ())
