"""Retrying through storage faults."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from perdure_storage.errors import StorageError

T = TypeVar("T")


async def patiently(verb: Callable[[], Awaitable[T]]) -> T:
    """Try until the store works. The delays are in real time, whatever the runtime's clock says."""
    delay = 0.02
    while True:
        try:
            return await verb()
        except StorageError:
            await asyncio.sleep(delay)
            delay = min(delay * 2, 1.0)
