"""Transactions commit to an application's database, through a plain engine and an async one."""

import asyncio

from kit import result_of
from sqlalchemy import Connection, create_engine, text
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from perdure import workflow
from perdure.sql import transaction

engine, async_engine = create_engine("sqlite:///shop.db"), create_async_engine("sqlite+aiosqlite:///shop.db")
BOOK = text("INSERT INTO bookings VALUES (:cents)")


@transaction(engine)
def book(connection: Connection, cents: int) -> None:
    connection.execute(BOOK, {"cents": cents})


@transaction(async_engine)
async def book_async(connection: AsyncConnection, cents: int) -> None:
    await connection.execute(BOOK, {"cents": cents})


@workflow
async def close_order() -> None:
    await book(1)
    await book_async(2)


async def main():
    try:
        await result_of(close_order)
    finally:
        await async_engine.dispose()


with engine.begin() as connection:
    connection.execute(text("CREATE TABLE bookings (cents INTEGER)"))
asyncio.run(main())
with engine.begin() as connection:
    assert connection.execute(text("SELECT cents FROM bookings")).all() == [(1,), (2,)]
