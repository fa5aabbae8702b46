"""Whether a recorded call still fits its tool, which a deploy may have changed or removed."""

import msgspec

from perdure.agents.roster import Unfit
from perdure.agents.toolbox import ToolCode
from perdure.core.operations import Operation
from perdure.errors import InvalidValue
from perdure.values import blobs
from perdure.values.dropped import dropped_fields

GIVE_UP = "To go on without that call, use redrive(accept_divergence=True)."


def misfit(tool: ToolCode, stored: bytes, *, finished: bool = False) -> str | None:
    """Why the tool would not be given exactly these arguments.

    A `finished` call need only be recognised, and is if it has lost a parameter that had its default.
    """

    def store_again(data: bytes) -> bytes:
        large: dict[str, bytes] = {}
        return blobs.unpack(bytes(tool.signature.store(tool.inputs(data)[0], large)[0]), large)

    if finished:
        arguments = msgspec.json.decode(stored, type=dict[str, msgspec.Raw])
        stored = msgspec.json.encode({k: v for k, v in arguments.items() if k in tool.signature.names})
    try:
        if tool.undoing or finished:
            store_again(stored)
        elif dropped := dropped_fields(stored, "arguments", store_again):
            return f"It would drop {', '.join(dropped)}."
    except InvalidValue as error:
        return str(error)
    return None


def mismatch(op: Operation, why: str) -> Unfit:
    return Unfit(
        "tool_mismatch",
        f"{_called(op)}, and the arguments no longer fit that tool. {why.rstrip('.')}. Deploy a tool that"
        f" takes them, with a default for any new parameter, and the run goes on. {_way_out(op)}".rstrip(),
    )


def missing(op: Operation, why: str = "no tool has that name any more") -> Unfit:
    return Unfit(
        "tool_missing",
        f"{_called(op)}, and {why}. Keep the tool until its calls have finished. {_way_out(op)}".rstrip(),
    )


def _called(op: Operation) -> str:
    edited = op.arguments != op.intent.arguments
    shown = msgspec.structs.replace(op.intent, arguments=op.arguments)
    if op.status != "pending" or not op.request:
        return f"Its step has called {shown}"
    if op.undecided:
        return f"Its step waits for the approval of {shown}"
    return f"A person has {'edited and ' * edited}approved {shown}"


def _way_out(op: Operation) -> str:
    """Only a call that is known not to have happened can be given up."""
    return GIVE_UP if op.status == "pending" and not op.intent.undoes else ""
