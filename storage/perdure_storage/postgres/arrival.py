"""The PostgreSQL end of a copy."""

import contextlib
import hashlib
from collections.abc import AsyncIterator
from typing import Self

import msgspec

from perdure_storage.errors import StorageError
from perdure_storage.postgres import formats
from perdure_storage.postgres.address import Address
from perdure_storage.postgres.connection import CONNECTED, Connection, escaped
from perdure_storage.sql.session import Rows
from perdure_storage.sql.tables import ROWS_AT_ONCE, TABLES, Table


class Arrival:
    """A schema that runs are copied to. No runtime opens it between `receive` and `admit`."""

    def __init__(self, db: Connection) -> None:
        self._db = db

    @classmethod
    @contextlib.asynccontextmanager
    async def opening(cls, address: Address) -> AsyncIterator[Self]:
        async with Connection.opening(address) as db:
            await formats.declare(db)
            with db.unhurried():
                yield cls(db)
            await db.close()

    async def receive(self, source: str, move_id: str, tables: AsyncIterator[Table]) -> None:
        """Store the tables and read them back, in one transaction."""
        db = self._db
        [(alone,)] = await db.rows(f"SELECT pg_try_advisory_lock({db.advisory(CONNECTED)})")
        if not alone:
            raise StorageError(f"{db.address} is in use. Stop what is connected to it, and copy again.")
        async with db.transaction("BEGIN; SET LOCAL statement_timeout = 0"):
            await formats.migrate(db)
            await self._make_room(source)
            async for table in tables:
                if await self._fill(table) != await self._read_back(table):
                    raise StorageError(
                        f"The table {table.name} read back from {db.address} differs from what was sent."
                        " Nothing has been moved."
                    )
                if "key" in table.columns:
                    sequence = f"pg_get_serial_sequence('{table.name}', 'key')"
                    await db.run(f"SELECT setval({sequence}, max(key)) FROM {table.name}")
            marks = [("arriving_from", source), ("move_id", move_id)]
            await db.run_many("INSERT INTO settings (name, value) VALUES (?, ?)", marks)
            await db.run(f"ANALYZE {', '.join(TABLES)}")

    async def move_id(self) -> str | None:
        """Which copy filled the schema, if one did."""
        [(ours,)] = await self._db.rows("SELECT to_regclass('perdure_format') IS NOT NULL")
        return await self._setting("move_id") if ours else None

    async def admit(self) -> dict[str, int]:
        """Let runtimes in, and say how many rows each table has."""
        await self._db.run("DELETE FROM settings WHERE name = 'arriving_from'")
        await formats.read_as_it_is(self._db)  # An older Perdure may have begun this copy.
        counted = [name for name in TABLES if name != "settings"]
        return {name: (await self._db.rows(f"SELECT count(*) FROM {name}"))[0][0] for name in counted}

    async def _setting(self, name: str) -> str | None:
        found = await self._db.rows("SELECT value FROM settings WHERE name = ?", name)
        return found[0][0] if found else None

    async def _make_room(self, source: str) -> None:
        earlier = await self._setting("arriving_from")
        if earlier == source:  # That copy ended before it sealed the file, which may have changed since.
            await self._db.run(f"TRUNCATE totals, {', '.join(TABLES)}")
        elif earlier:
            raise StorageError(
                f"The copy of {earlier} to {self._db.address} was cut short."
                " Run that copy again, or give this one another schema."
            )
        for name in TABLES:
            if await self._db.rows(f"SELECT FROM {name} LIMIT 1"):
                raise StorageError(
                    f"{self._db.address} is not empty. Copy to a new schema, with ?schema=name."
                )

    async def _fill(self, table: Table) -> int:
        digest = 0
        async for rows in table.pieces:
            digest += _digest(rows)
            try:
                with self._db.blaming():
                    await self._db.driver.copy_records_to_table(
                        table.name, records=list(map(escaped, rows)), columns=table.columns
                    )
            except (ValueError, TypeError) as error:
                raise StorageError(f"A row of {table.name} cannot be copied: {error}.") from None
        return digest

    async def _read_back(self, table: Table) -> int:
        digest = 0
        await self._db.run(
            f"DECLARE {table.name} CURSOR FOR SELECT {', '.join(table.columns)} FROM {table.name}"
        )
        while rows := await self._db.rows(f"FETCH {ROWS_AT_ONCE} FROM {table.name}"):
            digest += _digest(rows)
        await self._db.run(f"CLOSE {table.name}")
        return digest


def _digest(rows: Rows) -> int:
    """A sum, so that the order of the rows does not matter."""
    return sum(int.from_bytes(hashlib.sha256(msgspec.msgpack.encode(row)).digest()) for row in rows)
