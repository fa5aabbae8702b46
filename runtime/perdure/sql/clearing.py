"""Removing results from the application's database once their runs have recorded them."""

import asyncio
import time
import weakref
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.ext.asyncio import AsyncEngine

from perdure.errors import NotFound
from perdure.sql import table
from perdure.stored.ledger import Ledger
from perdure.stored.reading import Damaged
from perdure_storage.store import Store

T = TypeVar("T")

SWEEP_SECONDS = 3600
KEEP_FOR_OTHERS = timedelta(days=30)
"""How long a result is kept for a call that this runtime does not know, which may be another database's."""

_swept: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()
"""When each pool was last used to sweep. Copies of an engine with other options share their pool."""


async def clear(engine: Engine | AsyncEngine, key: str, store: Store) -> None:
    """Clear one result. The first time, and then hourly, also sweep up those that crashes have left."""
    await _connected(engine, lambda connection: table.clear(connection, [key]))
    if (last := _swept.get(engine.pool)) is None or time.monotonic() - last > SWEEP_SECONDS:
        _swept[engine.pool] = time.monotonic()
        rows = await _connected(engine, lambda connection: table.uncleared(connection, KEEP_FOR_OTHERS))
        if keys := [key for key, run_id, old in rows if await _is_spent(store, run_id, key, old)]:
            await _connected(engine, lambda connection: table.clear(connection, keys))


async def _is_spent(store: Store, run_id: str, key: str, old: bool) -> bool:
    """Whether no attempt will ask for this result again."""
    try:
        operations = (await Ledger.read(store, run_id)).operations
    except NotFound:
        return old or await store.is_tombstone(run_id)
    except Damaged:
        return False
    return operations[key][0].status in ("succeeded", "compensated") if key in operations else old


async def _connected(engine: Engine | AsyncEngine, work: Callable[[Connection], T]) -> T:
    if isinstance(engine, AsyncEngine):
        async with engine.connect() as connection:
            return await connection.run_sync(work)

    def blocking() -> T:
        with engine.connect() as connection:
            return work(connection)

    return await asyncio.to_thread(blocking)
