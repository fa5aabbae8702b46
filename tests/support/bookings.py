"""An application's own database, and a program that books an order in it.

`python -m support.bookings RUNS URL POINT` runs the program, and is killed at that point.
"""

import asyncio
import contextlib
import os
import signal
import sys
import uuid

from sqlalchemy import Connection, create_engine, event, make_url, text
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from perdure import Runtime
from perdure.sql import transaction
from support.postgres import query, server_url
from support.runs import agent_of

DRIVERS = ["sqlite+pysqlite", "sqlite+aiosqlite", "postgresql+psycopg", "postgresql+asyncpg"]
INSERT = text("INSERT INTO bookings VALUES (:cents)")


def engine_at(url, **options):
    url = make_url(url)
    if schema := url.query.get("schema"):
        url = url.difference_update_query(["schema"])
        options["connect_args"] = (
            {"server_settings": {"search_path": schema}}
            if url.get_driver_name() == "asyncpg"
            else {"options": f"-c search_path={schema}"}
        )
    return (create_async_engine if url.get_dialect().is_async else create_engine)(url, **options)


def plain(engine):
    return getattr(engine, "sync_engine", engine)


class Shop:
    """A database with an empty table `bookings`."""

    def __init__(self, url):
        self.url, self._engines = url, []
        self._own = self.engine(url.replace("aiosqlite", "pysqlite").replace("asyncpg", "psycopg"))
        self.sql("CREATE TABLE bookings (cents INTEGER UNIQUE)")

    def engine(self, url=None, **options):
        self._engines.append(engine_at(url or self.url, **options))
        return self._engines[-1]

    def sql(self, statement):
        with self._own.begin() as connection:
            result = connection.execute(text(statement))
            return [tuple(row) for row in result] if result.returns_rows else None

    @property
    def booked(self):
        return [cents for (cents,) in self.sql("SELECT cents FROM bookings ORDER BY cents")]

    @property
    def results(self):
        return self.sql("SELECT run_id FROM perdure_transactions WHERE result IS NOT NULL")

    async def close(self):
        for engine in self._engines:
            await engine.dispose() if isinstance(engine, AsyncEngine) else engine.dispose()


@contextlib.asynccontextmanager
async def shop_on(driver, folder):
    async with contextlib.AsyncExitStack() as stack:
        url = f"{driver}:///{folder / 'shop.db'}"
        if driver.startswith("postgresql"):
            server, schema = server_url(), f"test_{uuid.uuid4().hex}"
            query(server, f"CREATE SCHEMA {schema}")
            stack.callback(query, server, f"DROP SCHEMA {schema} CASCADE")
            url = make_url(server).set(drivername=driver).update_query_dict({"schema": schema})
            url = url.render_as_string(hide_password=False)
        shop = Shop(url)
        stack.push_async_callback(shop.close)
        yield shop


def booking(engine, body, **options):
    """An agent of one transaction, which runs `body(connection)` on either kind of engine."""
    if isinstance(engine, AsyncEngine):

        async def book(connection: AsyncConnection) -> int:
            return await connection.run_sync(body)
    else:

        def book(connection: Connection) -> int:
            return body(connection)

    tool = transaction(engine, **options)(book)

    return agent_of(lambda ctx: tool())


def book_own_pid(connection):
    """Books another amount in each process, so that a repeat would show."""
    connection.execute(INSERT, {"cents": os.getpid()})
    connection.info["booked"] = True
    return os.getpid()


async def die_at(runs, url, point):
    engine = engine_at(url)

    def die_if(now):
        if now:
            os.kill(os.getpid(), signal.SIGKILL)

    @event.listens_for(plain(engine), "commit")
    def committing(connection):
        die_if(point == "before the commit" and connection.info.get("booked"))

    @event.listens_for(plain(engine), "checkin")
    def released(_, record):
        die_if(point == "after the commit" and record.info.get("booked"))

    @event.listens_for(plain(engine), "before_cursor_execute")
    def executing(_connection, _cursor, statement, *_):
        die_if(point == "before clearing" and "SET run_id" in statement)

    order = booking(engine, book_own_pid)
    async with Runtime(runs, agents=[order], durability="process") as runtime:
        print(os.getpid(), flush=True)
        await (await runtime.start(order, {}, run_id="run")).result()


if __name__ == "__main__":
    asyncio.run(die_at(*sys.argv[1:]))
