"""What the agent does when a model reaches a limit, so that it never pays again and again for nothing."""

import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from perdure import Context, Fail, Message, Move, Projection, ToolFailed
from perdure.ai import summaries
from perdure.ai.model import RecordedModel, has_asked
from perdure.ai.model_errors import is_overflow
from perdure.working.exchanges import newest_first

MAX_UNUSABLE_REPLIES = 3
LEAST_CONTEXT_TOKENS = 250

_ADVICE = {
    "length": "reached the limit on output. Raise max_tokens in settings=, or lower its thinking, and",
    "content_filter": "were stopped by the provider's content filter. Change what is asked, and",
}


async def within_context(
    ctx: Context[Any],
    model: RecordedModel,
    context_tokens: int,
    ask: Callable[[Projection, int], Awaitable[Message]],
) -> Message:
    """`ask(view, overflows)`, with a view half as large each time that the provider finds it too large.

    The reply keeps the size that fitted. Later turns grow slowly from there, since the cause may pass.
    """
    last = await anext(_replies(ctx), None)
    fitted = last.metadata.get("context_tokens", context_tokens) if last else context_tokens
    tokens = min(fitted + fitted // 50, context_tokens)
    for overflows in itertools.count():
        used = tokens
        try:
            view = await summaries.view(ctx, model, tokens, overflows)
            used = view.tokens
            reply = await ask(view, overflows)
            break
        except ToolFailed as failed:
            tokens = max(used // 2, 1)
            too_small = tokens < LEAST_CONTEXT_TOKENS and not has_asked(ctx, overflows + 1)
            if too_small or not is_overflow(failed.type, failed.message):
                raise
    if tokens == context_tokens:
        return reply
    return replace(reply, metadata=reply.metadata | {"context_tokens": tokens})


async def unless_stalled(ctx: Context[Any], reply: Message, move: Move) -> Move:
    """The move after `reply`, or a failure if it is one unusable reply too many."""
    if move != "turn" or _is_usable(reply):
        return move
    replies = _replies(ctx)
    for _ in range(MAX_UNUSABLE_REPLIES):
        if (earlier := await anext(replies, None)) is None or _is_usable(earlier):
            return move
    advice = _ADVICE.get(reply.metadata.get("finish_reason", ""), "were empty. Change the model, or just")
    return Fail(f"The model's last {MAX_UNUSABLE_REPLIES} replies {advice} redrive.")


def _is_usable(reply: Message) -> bool:
    return "finish_reason" not in reply.metadata and bool(reply.tool_calls or reply.content.strip())


async def _replies(ctx: Context[Any]) -> AsyncIterator[Message]:
    """The model's messages, newest first."""
    async for _, exchange in newest_first(ctx.messages):
        if exchange[0].role == "assistant":
            yield exchange[0]
