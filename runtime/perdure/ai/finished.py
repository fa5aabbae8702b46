"""What a finished action returned and changed. It is put in the journal, so as to outlast an interrupt."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from perdure import Context, Message, ToolCall
from perdure.steps import inline
from perdure.working.draft import Changes

_CHANGES_LOST = (
    "\nThe turn was stopped after this call had finished. What it did outside stands, but what it changed in"
    " your plan, notes, observations, artifacts or state was not kept."
)
_ATTACHMENTS_LOST = "\nThe turn was stopped, and what was attached was not kept."


class _Finished(msgspec.Struct):
    told: Message
    changed: bool
    changes: Changes | None
    """Those of the whole turn, up to the end of this action."""


def record(ctx: Context[Any], call: ToolCall, told: Message, *, changed: bool) -> None:
    finished = _Finished(told, changed, inline.draft_changes(ctx) if changed else None)
    inline.note(ctx, "action", call.id, msgspec.json.encode(finished))


def recover(ctx: Context[Any], calls: Sequence[ToolCall], *, with_changes: bool) -> dict[str, Message]:
    """The results of a stopped turn's finished actions, by call id. Their changes go back into the draft."""
    results, restored = {}, False
    for call in reversed(calls):
        if not (noted := inline.read_note(ctx, "action", call.id)):
            continue
        finished = msgspec.json.decode(noted, type=_Finished)
        if with_changes and finished.changes and not restored:
            restored = inline.restore_draft(ctx, finished.changes)
        text = finished.told.content
        if finished.changed and not restored:
            text += _CHANGES_LOST
        if finished.told.attachments:  # Their content was to be stored with the checkpoint.
            text += _ATTACHMENTS_LOST
        results[call.id] = replace(finished.told, content=text, attachments=[])
    return results
