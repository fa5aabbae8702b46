"""Keeps a chat alive when the provider refuses a request for what was last added to it."""

import re
from typing import Any

from perdure import Context, Message, Move, ToolFailed
from perdure.ai import markers
from perdure.ai.model import REPLY
from perdure.steps import inline
from perdure.working import exchanges

_FOR_CONTENT_OR_SIZE = {
    "ContentFilterError",
    "ModelContextWindowExceededError",
    "ModelFeatureUnsupportedError",
    "ModelRequestRejectedError",
}
_BAD_REQUEST = re.compile(r"status_code: (400|413|415|422)\b")
_UNSUPPORTED = re.compile(r"unsupported|not supported|unknown .*(media|format)", re.IGNORECASE)


async def outlive(ctx: Context[Any], error: ToolFailed) -> Move | None:
    """Leave out what the provider has not accepted before. None if the fault lies elsewhere.

    It does not say which part it objects to, and any that stayed could block the chat for good.
    """
    new = await _since_last_reply(ctx)
    if error.tool != REPLY or not new or not _blames(error, list(new.values())):
        return None
    inline.leave_out(ctx, new)
    if not any(message.role == "user" for message in new.values()):
        return "turn"  # Only results were refused. Their calls were made, so the user is owed an answer.
    await inline.reject(ctx, f"The provider refused the message, so it is left out. {error.message}")
    markers.end_of_turn(ctx, "refused")
    return "listen"


def _blames(error: ToolFailed, new: list[Message]) -> bool:
    if error.type == "ModelHTTPError":
        return bool(_BAD_REQUEST.match(error.message))
    # pydantic-ai raises plain errors for a type of file that it cannot send, and llama.cpp answers 500.
    unsendable = any(message.attachments for message in new) and _UNSUPPORTED.search(error.message)
    may_say_so = error.type == "ModelServerError" or not error.type.startswith("Model")
    return error.type in _FOR_CONTENT_OR_SIZE or bool(unsendable and may_say_so)


async def _since_last_reply(ctx: Context[Any]) -> dict[int, Message]:
    new = {}
    async for position, message in exchanges.backwards(ctx.messages):
        if message.role == "assistant":
            break
        if not message.metadata.get("left_out"):
            new[position] = message
    return new
