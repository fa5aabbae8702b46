"""Using the store for several things at once, so that they share a transaction."""

import asyncio
from collections.abc import Awaitable
from typing import Any


async def together(*verbs: Awaitable[Any]) -> list[Any]:
    """Their results. If one raises, the others still finish first, so that none is left half done."""
    results = await asyncio.gather(*verbs, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results
