"""One connection that writes, one that reads, one that polls, and a lock file that says we are alive."""

import asyncio
import contextlib
import os
import platform
import sqlite3
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from perdure_storage.errors import StorageError
from perdure_storage.records import Backup, MemoryRow, Parking, Worker
from perdure_storage.sql import memory
from perdure_storage.sql.batch import Batcher, Job, run_all, run_jobs
from perdure_storage.sql.session import Session, Work
from perdure_storage.sql.store import SqlStore
from perdure_storage.sqlite import formats, schema, upkeep, wal
from perdure_storage.sqlite.connection import Connection
from perdure_storage.sqlite.poll import Poll
from perdure_storage.sqlite.presence import Presence
from perdure_storage.sqlite.tables import FORMAT

T = TypeVar("T")

IN_MEMORY = ":memory:"
POLL_SECONDS = 0.06
CLEARING_ATTEMPTS = 100
OLDEST_SQLITE = (3, 35)


class SqliteStore(SqlStore):
    """A Store on a local file, which any number of processes on this machine may share."""

    death_is_certain = True

    def __init__(self, path: str | os.PathLike[str], *, fsync: bool = True, create: bool = True) -> None:
        given = os.fspath(path)
        # Two names for one file must lead to the same lock files.
        self.path = given if given == IN_MEMORY else os.path.realpath(os.path.expanduser(given))
        self._fsync = fsync
        self._create = create
        self._owner = int.from_bytes(os.urandom(8)) >> 1
        self._presence: Presence | None = None
        self._connections: list[Connection] = []
        self._poll: Poll | None = None
        self._unmigrated = self._reads_older_format = False
        self._seen: object = None
        self._known_owners: tuple[object, list[int]] = None, []

    @property
    def owner(self) -> int:
        return self._owner

    async def open(self, agents: Sequence[str] = ()) -> None:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise StorageError(
                f"Perdure needs SQLite 3.35 or later; this Python has {sqlite3.sqlite_version}."
            )
        self._worker = Worker(self._owner, platform.node(), os.getpid(), tuple(agents))
        self._batcher = Batcher(self._transact)
        try:
            if self.path != IN_MEMORY:
                self._find_file(writing=bool(agents))
            self._writer = self._reader = await self._connect()
            await self._writer.call(self._prepare)
            if self.path != IN_MEMORY:
                self._reader = await self._connect()
                self._poll = Poll(self.path)
                self._presence = Presence(self.path, self._worker)
                if agents:
                    await self._writer.call(self._migrate)
                    self._presence.workers()
                    self._presence.hold()
        except BaseException as error:
            await self.close()
            if isinstance(error, OSError):
                raise StorageError(f"Cannot open {self.path}: {error}. Check this user's rights.") from None
            raise

    async def close(self, linger: Callable[[], None] | None = None) -> None:
        try:
            await self._batcher.drain()
            if self._poll:
                self._poll.close()  # Not last: the last to close copies the log into the database.
            while self._connections:
                await self._connections.pop().close()
        finally:
            if (presence := self._presence) and linger:
                threading.Thread(target=presence.release, args=[linger], daemon=True).start()
            elif presence:
                presence.release()

    async def workers(self) -> list[Worker]:
        found = self._presence.workers() if self._presence else [self._worker]
        return [worker for worker in found if worker.agents]

    async def changed(self) -> None:
        await asyncio.sleep(POLL_SECONDS)
        while (version := self._poll and self._poll.version()) == self._seen:
            await asyncio.sleep(POLL_SECONDS)
        self._seen = version

    async def reclaim(self) -> None:
        await self._writer.call(self._migrate)
        while await self._writer.call(lambda db: upkeep.shrink(db, self.path)):
            pass
        for _ in range(CLEARING_ATTEMPTS):
            if self.path == IN_MEMORY or await self._writer.call(lambda db: upkeep.clear_log(db, self.path)):
                return
            await asyncio.sleep(POLL_SECONDS)
        raise StorageError(
            f"The data has been removed, but a long read keeps old copies of it in {self.path} and its log."
            " Prune again when that read, perhaps a backup, has finished."
        )

    async def faults(self) -> list[str]:
        return await self._aside(upkeep.faults)

    async def backup(self, path: str, parking: Parking) -> Backup:
        return await self._aside(lambda db: upkeep.back_up(db, path, parking))

    async def _aside(self, read: Callable[[sqlite3.Connection], T]) -> T:
        """Run a long read on a connection of its own, where it holds up no run."""
        if self.path == IN_MEMORY:
            return await self._reader.call(read)
        connection = await self._connect()
        try:
            return await connection.call(read)
        finally:
            if connection in self._connections:
                self._connections.remove(connection)
                await connection.close()

    def _find_file(self, *, writing: bool) -> None:
        folder = os.path.dirname(self.path)
        if os.path.isdir(self.path):
            raise StorageError(f"{self.path} is a folder. Name a file, such as runs.db inside it.")
        if not os.path.isdir(folder):
            raise StorageError(
                f"Cannot open {self.path}: the folder {folder} does not exist. Create it first."
            )
        if not os.path.exists(self.path):
            if not self._create:
                raise StorageError(f"There is no database at {self.path}. Check the path.")
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        elif os.path.getsize(self.path) == 1:  # SQLite would take it for empty, and overwrite it.
            raise StorageError(f"{self.path} is not a Perdure database; check the path.")
        if writing and not os.access(self.path, os.W_OK):
            raise StorageError(f"{self.path} is read-only. Give this user the right to write to it.")

    async def _connect(self) -> Connection:
        connection = Connection(self.path)
        await connection.open()
        self._connections.append(connection)
        return connection

    def _prepare(self, db: sqlite3.Connection) -> None:
        durability = ("synchronous = FULL", "fullfsync = ON") if self._fsync else ("synchronous = NORMAL",)
        for pragma in (*durability, *wal.PRAGMAS, "secure_delete = ON", "temp_store = MEMORY"):
            db.execute(f"PRAGMA {pragma}")
        schema.prepare(db, self.path, create=self._create)
        formats.admit(db)
        [(stated,)] = db.execute("PRAGMA user_version")
        self._unmigrated = self._reads_older_format = stated < FORMAT

    def _migrate(self, db: sqlite3.Connection) -> None:
        async def migrate(_: Session) -> None:
            formats.migrate(db, self.path, self._presence.workers if self._presence else list)

        if self._unmigrated:
            self._writer.transact(db, "BEGIN IMMEDIATE", migrate)
            self._unmigrated = False

    async def _transact(self, jobs: list[Job]) -> list[Any]:
        def transact(db: sqlite3.Connection) -> list[Any]:
            if self._presence:
                self._migrate(db)
                self._presence.hold()
                wal.trim(db, self.path)
            try:
                return self._writer.transact(db, "BEGIN IMMEDIATE", lambda s: run_all(s, self._owner, jobs))
            except StorageError:
                raise
            except Exception as refusal:
                if len(jobs) == 1:
                    return [refusal]
            return self._writer.transact(db, "BEGIN IMMEDIATE", lambda s: run_jobs(s, self._owner, jobs))

        return await self._writer.call(transact)

    async def _read(self, work: Work[T]) -> T:
        def read(db: sqlite3.Connection) -> T:
            if not self._reads_older_format:
                return self._reader.transact(db, "BEGIN", work)
            older = True

            async def presented(session: Session) -> T:
                nonlocal older
                older = formats.present(db)
                return await work(session)

            result = self._reader.transact(db, "BEGIN", presented)
            self._reads_older_format = older  # Not sooner: a rollback would bring the views back.
            return result

        return await self._reader.call(read)

    async def _owners(self) -> list[int]:
        if (version := self._poll and self._poll.version()) != self._known_owners[0]:
            self._known_owners = version, await super()._owners()
        return self._known_owners[1]

    async def _dead(self, owners: list[int]) -> list[int]:
        return [owner for owner in owners if self._presence and not self._presence.alive(owner)]

    async def _search(self, db: Session, scope: str, words: Sequence[str], limit: int) -> list[MemoryRow]:
        quoted = " OR ".join('"' + word.replace('"', '""').replace("\0", " ") + '"' for word in words)
        found = await db.rows(
            f"SELECT {memory.COLUMNS} FROM memory_words CROSS JOIN memories m ON m.key = memory_words.rowid"
            " WHERE memory_words MATCH ? AND m.scope = ? ORDER BY rank LIMIT ?",
            *(quoted, scope, limit),
        )
        return list(map(MemoryRow._make, found))
