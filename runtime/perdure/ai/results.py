"""What a model is told of a call."""

from typing import Any

import msgspec

from perdure import (
    ApprovalDenied,
    Attachment,
    Context,
    Effect,
    Message,
    RunCancelled,
    RunFailed,
    ToolCall,
    ToolFailed,
)
from perdure.ai import attachments
from perdure.ai.wire import whole_text
from perdure.core.steers import WITHDRAWN
from perdure.steps import inline
from perdure.values.codec import plain

MAX_WRITES_LISTED = 50


def result(call: ToolCall, text: str, outcome: str | None = None) -> Message:
    metadata = {"outcome": outcome} if outcome else {}
    return Message("tool", whole_text(text), tool_call_id=call.id, name=call.name, metadata=metadata)


def refusal(call: ToolCall, why: object) -> Message:
    return result(call, f"The call was not made. {why}", "failed")


def returned(ctx: Context[Any], call: ToolCall, value: object, preface: str = "") -> Message:
    """The value as text, and beside that any attachments in it."""
    if value is None or isinstance(value, str):
        return result(call, preface + ("Done." if value is None else value))
    data, found = plain(value, "The result"), list[Attachment]()
    rest = attachments.take_out(msgspec.json.decode(data), found)
    if not found:
        return result(call, preface + data.decode())
    message = result(call, preface + (rest if isinstance(rest, str) else as_json(rest)))
    return msgspec.structs.replace(message, attachments=attachments.keep(ctx, found))


def with_writes(told: Message, writes: list[Effect]) -> Message:
    """The result of an action that did not reach its end, with what it had done by then."""
    listed = "; ".join(f"{each.tool} {as_json(each.arguments)}" for each in writes)
    return (
        msgspec.structs.replace(told, content=f"{told.content} These did happen: {listed}")
        if writes
        else told
    )


async def child_failed(ctx: Context[Any], call: ToolCall, error: RunFailed | RunCancelled) -> Message:
    how = "failed" if isinstance(error, RunFailed) else "was cancelled"
    text = f"{call.name} {how}: {error.message}"
    if writes := await inline.writes_of(ctx, error.run_id):
        more = len(writes) - MAX_WRITES_LISTED
        listed = "; ".join(writes[:MAX_WRITES_LISTED]) + (f"; and {more} more" if more > 0 else "")
        text += f"\nIt had made these writes, which stand: {listed}\nCalling it again will wait for a person."
    return result(call, text, "failed")


def from_ledger(ctx: Context[Any], call: ToolCall, effect: Effect) -> Message | None:
    """What the ledger says of a call, if it has ended."""
    approval, error, preface = effect.approval, effect.error, ""
    if approval and approval.verdict in ("denied", "revoked"):
        denial = ApprovalDenied(call.name, approval.by, approval.note)
        return result(call, f"The call was not made. {denial}", "denied")
    if approval and approval.verdict == "expired":
        return result(call, "The call was not made: nobody approved it in time.", "denied")
    if error == WITHDRAWN:
        return result(call, f"The call was not made: {WITHDRAWN.message}.", "interrupted")
    if approval and approval.edited:
        preface = f"{approval.by or 'A person'} changed the arguments to {as_json(effect.arguments)}.\n"
    if approval and approval.note:
        preface += f"Approved with this note: {approval.note}\n"
    if effect.status == "failed" and error:
        return result(call, preface + str(ToolFailed(call.name, error.type, error.message)), "failed")
    if effect.status != "succeeded":
        return None
    if error:
        return result(call, f"{preface}The call was made, but its result could not be kept: {error.message}")
    return returned(ctx, call, effect.result, preface)


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
