"""Keeps a chat alive when the provider refuses a request for what was last added to it."""

from typing import Any

from perdure import Context, Message, Move, ToolFailed
from perdure.ai import markers
from perdure.ai.model import REPLY
from perdure.ai.model_errors import blames_content
from perdure.steps import inline
from perdure.working import exchanges


async def outlive(ctx: Context[Any], error: ToolFailed) -> Move | None:
    """Leave out the messages since the model's last reply. None if the provider blames something else.

    The provider does not say which message it objects to, and one that stayed could block the chat for good.
    Tool results are left out first and alone, so that what the user said meanwhile is still answered.
    """
    new = await _since_last_reply(ctx)
    has_files = any(message.attachments for message in new.values())
    if error.tool != REPLY or not new or not blames_content(error.type, error.message, has_files=has_files):
        return None
    if results := [position for position, message in new.items() if message.role != "user"]:
        inline.leave_out(ctx, results)
        return "turn"
    inline.leave_out(ctx, new)
    await inline.reject(ctx, f"The provider refused the message, so it is left out. {error.message}")
    markers.end_of_turn(ctx, "refused")
    return "listen"


async def _since_last_reply(ctx: Context[Any]) -> dict[int, Message]:
    new = {}
    async for position, message in exchanges.backwards(ctx.messages):
        if message.role == "assistant":
            break
        if not message.metadata.get("left_out"):
            new[position] = message
    return new
