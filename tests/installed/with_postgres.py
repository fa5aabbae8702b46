"""A run is kept in PostgreSQL, where another process finds it."""

import asyncio
import os
import uuid

import asyncpg
from kit import command, result_of, succeeds

from perdure import workflow

SERVER, SCHEMA = os.environ["PERDURE_TEST_POSTGRES"], f"test_{uuid.uuid4().hex}"
DATABASE = f"{SERVER}{'&' if '?' in SERVER else '?'}schema={SCHEMA}"


@workflow
async def hello() -> str:
    return "kept"


async def main():
    connection = await asyncpg.connect(SERVER)
    try:
        assert await result_of(hello, DATABASE) == "kept"
        assert "kept" in succeeds(command("show", "first", "--db", DATABASE))
    finally:
        await connection.execute(f"DROP SCHEMA IF EXISTS {SCHEMA} CASCADE")
        await connection.close()


asyncio.run(main())
