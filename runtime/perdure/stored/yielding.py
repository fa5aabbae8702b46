"""Long loops that share the host's event loop."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

SLICE_SECONDS = 0.005


async def each(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`function` of each item, with a turn of the event loop every few milliseconds."""
    results, until = [], time.perf_counter() + SLICE_SECONDS
    for item in items:
        results.append(function(item))
        if time.perf_counter() > until:
            await asyncio.sleep(0)
            until = time.perf_counter() + SLICE_SECONDS
    return results
