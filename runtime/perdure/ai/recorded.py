"""A model's calls that are in the journal already, when a deploy may have changed their tools.

The model made a right call, and a person may have approved it. So it is never told that the call was
wrong: a finished call keeps its outcome, and an unfinished one that no longer fits parks the run.
"""

import re
from collections.abc import Mapping, Sequence

import msgspec

from perdure import Tool, ToolCall
from perdure.agents import fitting
from perdure.agents.registry import IncompatibleCode
from perdure.agents.tool import code_of
from perdure.core.operations import Operation
from perdure.core.state import RunState
from perdure.values import blobs


def offered_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]  # All that providers take.


def operations(run: RunState, calls: Sequence[ToolCall]) -> dict[str, Operation]:
    """By the id of the model's call."""
    names = {call.id: call.name for call in calls}
    keyed = ((op.intent.key, op) for op in run.journal.values() if op.intent.kind == "effect")
    return {key: op for key, op in keyed if key and names.get(key) == offered_name(op.intent.name)}


def obstacle(op: Operation, offer: object, large: Mapping[str, bytes]) -> IncompatibleCode | None:
    """Why the call cannot go on as it was recorded, if `offer` is what has its name today."""
    if op.final:
        return None
    if not isinstance(offer, Tool) or offer.name != op.intent.name:
        return fitting.missing(op, by_model=True)
    why = fitting.objection(code_of(offer), blobs.unpack(op.arguments, large))
    return fitting.mismatch(op, why, may_give_up=True) if why else None


def child(run: RunState, call: ToolCall) -> str | None:
    """The id of the run that a call of a sub-agent has started."""
    for op in run.journal.values():
        if op.intent.kind == "spawn" and op.intent.key == call.id:
            return msgspec.json.decode(op.result, type=str)
    return None
