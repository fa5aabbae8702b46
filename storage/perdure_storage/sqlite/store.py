"""One connection that writes, one that reads, one that polls, and locks that say we are alive."""

import asyncio
import contextlib
import os
import platform
import sqlite3
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from perdure_storage.errors import StorageError
from perdure_storage.keys import Key
from perdure_storage.records import Backup, MemoryRow, Parking, Worker
from perdure_storage.sql import memory
from perdure_storage.sql.batch import Batcher, Job, run_all, run_jobs
from perdure_storage.sql.keyring import Keyring
from perdure_storage.sql.session import Session, Work
from perdure_storage.sql.store import SqlStore
from perdure_storage.sqlite import formats, schema, upkeep, wal
from perdure_storage.sqlite.backup import back_up
from perdure_storage.sqlite.connection import Connection, unusable
from perdure_storage.sqlite.doorbell import Doorbell
from perdure_storage.sqlite.files import Files
from perdure_storage.sqlite.guard import Guard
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

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        fsync: bool = True,
        create: bool = True,
        keys: Sequence[Key] = (),
    ) -> None:
        given = os.fspath(path)
        # Two names for one file must lead to the same lock files.
        self.path = given if given == IN_MEMORY else os.path.realpath(os.path.expanduser(given))
        self._keyring = Keyring(keys, self.path)
        self._fsync = fsync
        self._create = create
        self._owner = int.from_bytes(os.urandom(8)) >> 1
        self._guard: Guard | None = None
        self._presence: Presence | None = None
        self._connections: list[Connection] = []
        self._poll: Poll | None = None
        self._doorbell: Doorbell | None = None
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
        self._batcher, self._reads = Batcher(self._transact), Batcher(self._look)
        try:
            if self.path != IN_MEMORY:
                self._guard = Guard(Files.find(self.path, create=self._create))
                if agents:
                    self._guard.files.require_writable()
            self._writer = self._reader = await self._connect()
            await self._writer.call(self._prepare)
            if self._guard:
                self._reader = await self._connect()
                # Opens the log.
                await self._reader.call(lambda db: db.execute("PRAGMA user_version").fetchall())
                self._poll = Poll(self._guard.files)
                self._poll.version()
                self._presence = Presence(self.path, self._worker)
                self._doorbell = Doorbell(self.path)
            await self._read(lambda db: db.run("SELECT 1"))  # Raises if we lack a key.
            if agents and self._presence:
                self._presence.workers()
                await self._writer.call(self._prepare_to_write)
            if agents and self._keyring.would_turn_on:
                await self._write(lambda db: db.run("SELECT 1"))
        except BaseException as error:
            await self.close()
            if isinstance(error, OSError):
                raise unusable(error, self.path) from None
            raise

    async def close(self, linger: Callable[[], None] | None = None) -> None:
        try:
            await self._batcher.drain()
            if self._poll:
                await self._mend()
                self._poll.close()  # Not last: the last to close copies the log into the database.
            while len(self._connections) > 1:
                await self._connections.pop().close()
            if self._connections:
                if guard := self._guard:
                    with contextlib.suppress(StorageError):  # On its thread, so after whatever it is doing.
                        await self._writer.call(lambda _: guard.let_go())
                await self._connections.pop().close()
            await self._reads.drain()  # Last, when new reads fail at once. Else they could keep coming.
        finally:
            if self._doorbell:
                self._doorbell.close()
            if self._guard:
                self._guard.close()
            if (presence := self._presence) and linger:
                threading.Thread(target=presence.release, args=[linger], daemon=True).start()
            elif presence:
                presence.release()

    async def workers(self) -> list[Worker]:
        found = self._presence.workers() if self._presence else [self._worker]
        return [worker for worker in found if worker.agents]

    async def changed(self, *, eager: bool = True) -> None:
        while True:
            if self._doorbell:
                await self._doorbell.wait(POLL_SECONDS, eager=eager)
            else:
                await asyncio.sleep(POLL_SECONDS)
            await self._mend()
            if (version := self._poll and self._poll.version()) != self._seen:
                self._seen = version
                return

    async def probe(self) -> None:
        def lock(db: sqlite3.Connection) -> None:
            assert self._guard
            self._guard.files.require_writable()
            with self._writing(db):
                pass

        # Where a write would migrate the file or turn encryption on, we only take the lock.
        changes = self._unmigrated or (self._guard and self._keyring.would_turn_on)
        await (self._writer.call(lock) if changes else super().probe())

    async def reclaim(self) -> None:
        def shrink(db: sqlite3.Connection) -> bool:
            self._prepare_to_write(db)
            with self._writing(db):
                more = upkeep.shrink(db)
                db.execute("COMMIT")
            return more

        while await self._writer.call(shrink):
            pass
        if not (guard := self._guard):
            return
        for _ in range(CLEARING_ATTEMPTS):
            if await self._writer.call(lambda db: upkeep.clear_log(db, guard)):
                return
            await asyncio.sleep(POLL_SECONDS)
        raise StorageError(
            f"The data has been removed, but a long read keeps old copies of it in {self.path} and its log."
            " Prune again, or erase or rekey again, when that read, perhaps a backup, has finished."
        )

    async def compact_memory_index(self) -> None:
        # FTS5 only marks a deleted row's words. They stay in its index until all of that is merged.
        await self._write(lambda db: db.run("INSERT INTO memory_words (memory_words) VALUES ('optimize')"))

    async def compact(self, max_bytes: float) -> bool:
        def compact(db: sqlite3.Connection) -> bool:
            if upkeep.bytes_in_use(db) > max_bytes:
                return False
            self._prepare_to_write(db)
            with self._writing(db):
                upkeep.rewrite(db)
                db.execute("COMMIT")
            return True

        return await self._writer.call(compact)

    async def faults(self) -> list[str]:
        return await self._aside(upkeep.faults)

    async def backup(self, path: str, parking: Parking) -> Backup:
        return await self._aside(lambda db: back_up(db, path, parking, self._keyring))

    async def _mend(self) -> None:
        """If our files were removed, save the log or restore the owner's file, ahead of any commit."""
        guard, presence = self._guard, self._presence
        if guard and guard.needs_rescue():
            with contextlib.suppress(StorageError):  # Every read and write from now on raises it.
                await self._writer.call(guard.require_in_place)
        elif guard and presence and presence.lacks_file() and not guard.files.displaced():
            with contextlib.suppress(StorageError):
                await self._writer.call(lambda _: presence.renew())

    async def _aside(self, read: Callable[[sqlite3.Connection], T]) -> T:
        """Run a long read on a connection of its own, where it holds up no run."""
        if not (guard := self._guard):
            return await self._reader.call(read)
        guard.require_in_place()  # The connection finds the files by their names.
        connection = await self._connect()
        try:
            return await connection.call(lambda db: guard.read_long(lambda: read(db)))
        finally:
            if connection in self._connections:
                self._connections.remove(connection)
                await connection.close()

    async def _connect(self) -> Connection:
        connection = Connection(self._guard.files if self._guard else None)
        await connection.open()
        self._connections.append(connection)
        return connection

    def _prepare(self, db: sqlite3.Connection) -> None:
        durability = ("synchronous = FULL", "fullfsync = ON") if self._fsync else ("synchronous = NORMAL",)
        with self._guard.opening(db) if self._guard else contextlib.nullcontext():
            for pragma in (*durability, *wal.PRAGMAS, "secure_delete = ON", "temp_store = MEMORY"):
                db.execute(f"PRAGMA {pragma}")
            schema.prepare(db, self.path, create=self._create)
            if self._guard and self._guard.files.writable:
                schema.use_wal(db, self.path)
        formats.admit(db)
        [(stated,)] = db.execute("PRAGMA user_version")
        self._unmigrated = self._reads_older_format = stated < FORMAT

    def _prepare_to_write(self, db: sqlite3.Connection) -> None:
        if not (self._guard and self._presence):
            return
        self._guard.files.require_writable()
        if self._unmigrated:
            with self._guard.writing(db):
                formats.migrate(db, self.path, self._presence.workers)
                db.execute("COMMIT")
            self._unmigrated = False
        self._presence.hold()
        wal.trim(db, self._guard)

    def _writing(self, db: sqlite3.Connection) -> contextlib.AbstractContextManager[object]:
        """Begins a transaction, and rolls it back if the block fails."""
        if self._guard:
            return self._guard.writing(db)
        db.execute("BEGIN IMMEDIATE")
        return db

    async def _transact(self, jobs: list[Job]) -> list[Any]:
        together = self._keyring.around(lambda db: run_all(db, self._owner, jobs), writing=True)
        apart = self._keyring.around(lambda db: run_jobs(db, self._owner, jobs), writing=True)

        def transact(db: sqlite3.Connection) -> list[Any]:
            self._prepare_to_write(db)
            with self._writing(db):
                try:
                    return self._writer.transact(db, together)
                except StorageError:
                    raise
                except Exception as refusal:
                    if len(jobs) == 1:
                        return [refusal]
            with self._writing(db):
                return self._writer.transact(db, apart)

        results = await self._writer.call(transact)
        if self._doorbell:
            self._doorbell.ring()
        return results

    async def _write_without_keys(self, work: Work[None]) -> None:
        def transact(db: sqlite3.Connection) -> None:
            with self._writing(db):
                self._writer.transact(db, work)

        await self._writer.call(transact)

    async def _read(self, work: Work[T]) -> T:
        # A host may read from any event loop, though it must write from the store's own.
        result: T = await (self._reads.submit(work) if self._reads.is_ours() else self._read_alone(work))
        return result

    async def _look(self, works: list[Any]) -> list[Any]:
        """Reads that arrive together share a snapshot and a hop to the thread, unless one of them fails."""

        async def read_all(db: Session) -> list[Any]:
            return [await work(db) for work in works]

        try:
            return await self._read_alone(read_all)
        except Exception as error:
            return [error] if len(works) == 1 else [(await self._look([work]))[0] for work in works]

    async def _read_alone(self, work: Work[T]) -> T:
        work = self._keyring.around(work)

        def read(db: sqlite3.Connection) -> T:
            if not self._reads_older_format:
                return self._reader.transact(db, work)
            older = True

            async def presented(session: Session) -> T:
                nonlocal older
                older = formats.present(db)
                return await work(session)

            result = self._reader.transact(db, presented)
            self._reads_older_format = older  # Not sooner: a rollback would bring the views back.
            return result

        if guard := self._guard:
            return await self._reader.call(lambda db: guard.read(lambda: read(db)))
        return await self._reader.call(read)

    async def _owners(self) -> list[int]:
        if (version := self._poll and self._poll.version()) != self._known_owners[0]:
            self._known_owners = version, await super()._owners()
        return self._known_owners[1]

    async def _dead(self, owners: list[int]) -> list[int]:
        return [owner for owner in owners if self._presence and not self._presence.alive(owner)]

    async def _search(self, db: Session, scope: str, words: Sequence[str], limit: int) -> list[MemoryRow]:
        found = await db.rows(
            f"SELECT {memory.COLUMNS} FROM memory_words CROSS JOIN memories m ON m.key = memory_words.rowid"
            " WHERE memory_words MATCH ? AND m.scope = ? ORDER BY rank LIMIT ?",
            *(memory.any_of(words), scope, limit),
        )
        return list(map(MemoryRow._make, found))
