"""What is said to the model: by a person, or by the runtime."""

from collections.abc import Sequence
from typing import Any

from perdure import Attachment, Context, Message, Move
from perdure.ai import attachments
from perdure.steps import inline

Said = str | list[str | Attachment]


def hear(ctx: Context[Any], said: str | Sequence[str | Attachment]) -> Move:
    """Add a person's message to the conversation, and have the model reply."""
    parts = [said] if isinstance(said, str) else said
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    kept = attachments.keep(ctx, (part for part in parts if isinstance(part, Attachment)))
    ctx.messages.append(Message("user", text, attachments=kept))
    ctx.state.last_heard_turn = ctx.state.turns
    return "turn"


async def hear_steers(ctx: Context[Any]) -> None:
    for text in await inline.take_steers(ctx):
        hear(ctx, text)


def nudge(ctx: Context[Any], text: str) -> Move:
    """The same for a message from the runtime, which does not reset the count for `max_turns`."""
    ctx.messages.append(Message("user", text, name="runtime"))
    return "turn"
