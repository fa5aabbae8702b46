"""Stretches of a conversation that are shown whole or not at all: a tool call goes with its results."""

from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from perdure.working.conversation import Conversation, Message

CUT = " [cut]"
MAX_BETWEEN = 32
"""How many other messages may lie between a tool call and its result."""


async def newest_first(conversation: Conversation) -> AsyncIterator[tuple[int, list[Message]]]:
    """Each exchange with the position of its first message. A result with no call is left out."""
    source, again = backwards(conversation), deque[tuple[int, Message]]()
    stretch: list[tuple[int, Message]] = []
    uncalled: set[str | None] = set()
    dropped: set[str | None] = set()
    between = 0
    while (item := again.popleft() if again else await anext(source, None)) or stretch:
        if item:
            position, message = item
            stretch.append(item)
            if any(call.id in dropped - uncalled for call in message.tool_calls):
                return  # Its result came too much later and was left out, so the call cannot be shown.
            if message.tool_call_id:
                uncalled.add(message.tool_call_id)
            uncalled.difference_update(call.id for call in message.tool_calls)
            between += not message.tool_call_id
            if uncalled and between <= MAX_BETWEEN:
                continue
        if uncalled:
            again.extendleft(held for held in reversed(stretch) if held[1].tool_call_id not in uncalled)
        else:
            yield position, [message for _, message in reversed(stretch)]
        dropped |= uncalled
        stretch, uncalled, between = [], set(), 0


async def backwards(conversation: Conversation) -> AsyncIterator[tuple[int, Message]]:
    """Each message with its position, read a page at a time."""
    stop, size = len(conversation), 16
    while stop:
        start = max(stop - size, 0)
        for pair in reversed(list(enumerate(await conversation.read(start, stop), start))):
            yield pair
        stop, size = start, min(size * 2, 256)


def shortened(messages: list[Message], fits: Callable[[list[Message]], bool]) -> list[Message]:
    """The messages with their longest texts cut, arguments too, until they fit; or else none."""
    fitted, limit = messages, max(len(msgspec.json.encode(message)) for message in messages)
    while not fits(fitted):
        if not (limit := limit * 7 // 8):
            return []
        fitted = [
            replace(
                message,
                content=cut(message.content, limit),
                tool_calls=[
                    replace(call, arguments=cut(call.arguments, limit)) for call in message.tool_calls
                ],
            )
            for message in messages
        ]
    return fitted


def cut(data: Any, limit: int) -> Any:
    """Plain data with each long text in it cut short, and marked so."""
    if isinstance(data, dict):
        return {key: cut(item, limit) for key, item in data.items()}
    if isinstance(data, list):
        return [cut(item, limit) for item in data]
    return data[:limit] + CUT if isinstance(data, str) and len(data) > limit + len(CUT) else data
