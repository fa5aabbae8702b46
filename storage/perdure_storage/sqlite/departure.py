"""The SQLite end of a copy."""

import contextlib
import os
import platform
import sqlite3
from collections.abc import AsyncIterator
from typing import NamedTuple, Self

from perdure_storage.errors import StorageError
from perdure_storage.records import Worker
from perdure_storage.sql.session import Rows
from perdure_storage.sql.tables import ROWS_AT_ONCE, TABLES, Table
from perdure_storage.sqlite import formats, schema, wal
from perdure_storage.sqlite.connection import Connection
from perdure_storage.sqlite.files import Files
from perdure_storage.sqlite.guard import Guard
from perdure_storage.sqlite.presence import Presence


class Move(NamedTuple):
    to: str
    id: str


class Departure:
    """A file whose write lock we hold, so that nothing changes between its being read and sealed."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.name = f"{platform.node()}:{path}"
        self._guard = Guard(Files(path))
        self._connection = Connection(self._guard.files)

    @classmethod
    @contextlib.asynccontextmanager
    async def opening(cls, source: str | os.PathLike[str]) -> AsyncIterator[Self]:
        path = os.path.realpath(os.path.expanduser(source))
        if not os.path.isfile(path):
            raise StorageError(f"There is no database at {path}. Check the path.")
        self = cls(path)
        self._guard.files.require_writable()
        await self._connection.open()
        try:
            await self._connection.call(self._lock)
            yield self
        finally:
            try:
                await self._connection.call(self._unlock)
            finally:
                await self._connection.close()
                self._guard.close()

    async def moved(self) -> Move | None:
        """Where the runs went, if the file is sealed. If it is not, nobody may be using it."""
        return await self._connection.call(self._moved)

    async def tables(self) -> AsyncIterator[Table]:
        for name in TABLES:
            yield await self._table(name)

    async def seal(self, moved_to: str, move_id: str) -> None:
        def seal(db: sqlite3.Connection) -> None:
            schema.seal(db, moved_to)
            db.execute("INSERT INTO settings (name, value) VALUES ('move_id', ?)", [move_id])
            db.execute("COMMIT")
            self._guard.end(db)
            self._guard.require_in_place(db)

        await self._connection.call(seal)

    def _lock(self, db: sqlite3.Connection) -> None:
        with self._guard.opening(db):
            # With nothing spilled to the log, a child that is forked meanwhile has nothing to undo there.
            for pragma in ("synchronous = FULL", "fullfsync = ON", "cache_spill = OFF", *wal.PRAGMAS):
                db.execute(f"PRAGMA {pragma}")
            if schema.is_empty(db, self.path):
                raise StorageError(f"{self.path} is empty: no runtime has used it yet. Check the path.")
            schema.use_wal(db, self.path)
        formats.admit(db)
        self._guard.begin(db)

    def _unlock(self, db: sqlite3.Connection) -> None:
        self._guard.end(db)
        self._guard.let_go()

    def _moved(self, db: sqlite3.Connection) -> Move | None:
        settings = dict(db.execute("SELECT name, value FROM settings"))
        if "moved_to" in settings:
            return Move(settings["moved_to"], settings.get("move_id", ""))
        if live := Presence(self.path, Worker(0, "", 0, ())).workers():
            processes = ", ".join(str(pid) for pid in sorted({worker.pid for worker in live}))
            raise StorageError(f"{self.path} is in use by process {processes}. Stop it, and copy again.")
        formats.migrate(db, self.path, list)  # It is committed with the seal, or not at all.
        return None

    async def _table(self, name: str) -> Table:
        cursor = await self._connection.call(lambda db: db.execute(f"SELECT * FROM {name}"))

        async def pieces() -> AsyncIterator[Rows]:
            while rows := await self._connection.call(lambda _: cursor.fetchmany(ROWS_AT_ONCE)):
                yield rows

        return Table(name, [column[0] for column in cursor.description], pieces())
