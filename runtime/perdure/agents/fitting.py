"""Whether a recorded call still fits its tool, which a deploy may have changed or removed."""

import msgspec

from perdure.agents.registry import IncompatibleCode
from perdure.agents.toolbox import ToolCode
from perdure.core.operations import Operation
from perdure.errors import InvalidValue
from perdure.values import blobs
from perdure.values.dropped import dropped_fields


def objection(tool: ToolCode, stored: bytes, *, finished: bool = False) -> str | None:
    """Why the tool would not be given exactly these arguments.

    A `finished` call need only be recognised, and is if it has lost a parameter that had its default,
    or breaks a bound.
    """

    def store_again(data: bytes) -> bytes:
        large: dict[str, bytes] = {}
        return blobs.unpack(tool.signature.store(tool.inputs(data)[0], large)[0], large)

    if finished:
        arguments = msgspec.json.decode(stored, type=dict[str, msgspec.Raw])
        stored = msgspec.json.encode({k: v for k, v in arguments.items() if k in tool.signature.names})
    try:
        if tool.undoing or finished:
            store_again(stored)
        elif dropped := dropped_fields(stored, "arguments", store_again):
            return f"it would drop {', '.join(dropped)}."
    except InvalidValue as error:
        if finished and tool.signature.fits_but_for_bounds(stored):
            return None
        return str(error).replace("The arguments", "the arguments", 1)
    return None


def mismatch(op: Operation, why: str, *, may_give_up: bool = False) -> IncompatibleCode:
    advice = "Give a new parameter a default, or keep the old tool until its calls have finished."
    message = f"{_called(op)}, but its tool has changed: {why.rstrip('.')}. {advice}"
    return IncompatibleCode("tool_mismatch", message + _way_out(op) * may_give_up)


def missing(op: Operation, *, by_model: bool = False) -> IncompatibleCode:
    gone = "the agent no longer has that tool" if by_model else "no tool has that name any more"
    message = f"{_called(op)}, but {gone}. Keep the tool until its calls have finished."
    return IncompatibleCode("tool_missing", message + _way_out(op) * by_model)


def _called(op: Operation) -> str:
    edited = op.arguments != op.intent.arguments
    shown = msgspec.structs.replace(op.intent, arguments=op.arguments)
    if op.status != "pending" or not op.request:
        return f"Its step has called {shown}"
    if op.undecided:
        return f"Its step waits for the approval of {shown}"
    return f"A person has {'edited and ' * edited}approved {shown}"


def _way_out(op: Operation) -> str:
    """A call can be given up if it is known not to have been made."""
    giving_up = " To go on without that call, use redrive(accept_divergence=True)."
    return giving_up if op.status == "pending" else ""
