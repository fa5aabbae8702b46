"""Which recorded request answers a request, if several have the same conversation.

They have places in the order in which they first started, but concurrent ones may start in another order
on re-entry. So a request takes the place that was recorded with its own prompt. If there is none, either
its prompt has been edited, or it is new and the free places belong to requests that are about to start.
Only waiting for those tells the two apart.
"""

import asyncio
import itertools
import json
import time
import weakref
from dataclasses import dataclass, field
from typing import Any

from perdure.steps import inline
from perdure.steps.context import Context

PATIENCE_SECONDS = 1.0
"""For a whole entry, so that replaying a long run after an edit is slower by no more than this."""


@dataclass
class _Wait:
    until: float
    in_order: asyncio.Lock = field(default_factory=asyncio.Lock)


_waits: weakref.WeakKeyDictionary[object, _Wait] = weakref.WeakKeyDictionary()


async def key_for(ctx: Context[Any, Any], tool: str, conversation: str, prompt: str) -> str:
    """The key of a request, from two digests. Its attempts must record the second as `prompt`."""
    first = inline.next_key(ctx, tool, conversation, ahead=True)
    key, certain = _best_place(ctx, tool, first, prompt)
    if not certain:
        wait = _waits.setdefault(inline.entry(ctx), _Wait(time.monotonic() + PATIENCE_SECONDS))
        with inline.still_working(ctx):
            async with wait.in_order:
                while True:
                    key, certain = _best_place(ctx, tool, first, prompt)
                    if certain or time.monotonic() >= wait.until:
                        break
                    await asyncio.sleep(0.01)
    inline.take(ctx, key)
    return key


def _best_place(ctx: Context[Any, Any], tool: str, first: str, prompt: str) -> tuple[str, bool]:
    """A free place, and whether it is certain that no other request has a better claim to it."""
    free, contested = [], False
    for place in itertools.count():
        if inline.is_taken(ctx, key := f"{first}-{place}" if place else first):
            continue
        free.append(key)
        if (op := inline.recorded_call(ctx, tool, key)) is None:
            break
        if "prompt" in op.versions:
            if json.loads(inline.noted(ctx, op, "prompt")) == prompt:
                return key, True
            contested = True
    return free[0], not contested
