"""Telling a connection that keeps one server session from one that a pooler lends a session at a time.

Until that is known the session may be another program's, so nothing here leaves a trace in it: no
setting, no lock, not even a prepared statement.
"""

import asyncio

import asyncpg

from perdure_storage.postgres.wire import Wire

ROUNDS = 5
FULL_POOL_SECONDS = 2.0


async def backend(connection: Wire) -> int:
    """The id of the server process that answers now. COPY is how asyncpg reads without preparing."""
    answer = bytearray()

    async def take(data: bytes) -> None:
        answer.extend(data)

    await connection.copy_from_query("SELECT pg_backend_pid()", output=take)
    return int(answer)


async def is_shared(ours: Wire, pid: int, other: Wire | None) -> bool:
    """Whether a second client is given our session `pid`, or we are given another while it holds one.

    A full pool keeps the second client waiting, or turns it away. Then only the latter sign is left.
    """
    for _ in range(ROUNDS):
        try:
            async with asyncio.timeout(FULL_POOL_SECONDS):
                if other and await _takes(other, pid):
                    return True
        except TimeoutError:
            other = None
        if await backend(ours) != pid:
            return True
        if other:
            await other.execute("ROLLBACK")
    return False


async def _takes(other: Wire, pid: int) -> bool:
    """Whether it gets the session `pid`. If not, it is left holding the one that it got."""
    if await backend(other) == pid:
        return True
    try:
        await other.execute("BEGIN")
    except asyncpg.PostgresError:  # Statement mode allows no transactions.
        return True
    if await backend(other) != pid:
        return False
    await other.execute("ROLLBACK")
    return True
