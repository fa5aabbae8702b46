"""An aiosqlite connection that runs a whole transaction in one hop to its thread.

Cancelling an await does not withdraw a statement from aiosqlite's queue, so a transaction
spread over several awaits could be left open. One hop either happens whole or not at all.
"""

import os
import sqlite3
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import aiosqlite

from perdure_storage import descriptors
from perdure_storage.errors import WRONG_LOOP, StorageError
from perdure_storage.sql.session import Rows, Work
from perdure_storage.sqlite import appending, forks, locks
from perdure_storage.sqlite.files import Files

if TYPE_CHECKING:
    from perdure_storage.cipher import Cipher

T = TypeVar("T")

BUSY_TIMEOUT_SECONDS = 5.0
_CALL = "-- call"
_ADVICE = {
    sqlite3.SQLITE_BUSY: "Another process holds its write lock; try again when that has finished.",
    sqlite3.SQLITE_FULL: "Free some space on its disk.",
    sqlite3.SQLITE_IOERR: "Check that its disk has space and is healthy.",
    sqlite3.SQLITE_READONLY: "Give this user the right to write to the file and its folder.",
    sqlite3.SQLITE_CANTOPEN: "Check the path, and this user's rights to the file and its folder.",
    sqlite3.SQLITE_NOTADB: "It is not a Perdure database; check the path.",
    sqlite3.SQLITE_CORRUPT: "The file is damaged or cut short; restore a backup.",
}


class _Hop:
    """A function and its result. aiosqlite logs what it is given, and this shows no payload."""

    def __init__(self, function: Callable[[sqlite3.Connection], Any]) -> None:
        self.function = function
        self.result: Any = None


class _Driver(sqlite3.Connection):
    """Runs hops, and is closed by a forked child."""

    path: str | None = None

    def close(self) -> None:
        with forks.postponed:
            super().close()

    def abandon(self) -> None:
        if self.path:
            locks.close_leaving_log(self.path, self.close)

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        if sql is not _CALL:
            return super().execute(sql, parameters)
        with forks.postponed:
            parameters[0].result = parameters[0].function(self)
        return self.cursor()


def connect(files: Files | None, *, patient: bool = True) -> sqlite3.Connection:
    """Connect to the files, or to memory. Use the connection only with forks postponed."""
    with forks.postponed:
        db = sqlite3.connect(
            files.uri if files else ":memory:",
            uri=True,
            factory=_Driver,
            timeout=BUSY_TIMEOUT_SECONDS if patient else 0,
            isolation_level=None,
            cached_statements=256,
            check_same_thread=False,
        )
        if files:
            db.path = files.path
            forks.keep_from_children(db)
            if files.unlocked:
                db.execute("PRAGMA locking_mode = EXCLUSIVE")  # Keeps the log's index in memory.
    return db


class _Session:
    """Its coroutines never suspend, so the connection's thread can drive them with no event loop."""

    for_update = skip_locked = ""
    cipher: "Cipher | None" = None

    def __init__(self, db: sqlite3.Connection, name: str) -> None:
        self._cursor = db.cursor()
        self._name = name

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        try:
            return self._cursor.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise blame(error, self._name) from None

    async def rows(self, sql: str, *parameters: object) -> Sequence[Any]:
        return self.execute(sql, parameters)

    async def run(self, sql: str, *parameters: object) -> int:
        self.execute(sql, parameters)
        return self._cursor.rowcount

    async def run_many(self, sql: str, rows: Rows) -> None:
        try:
            self._cursor.executemany(sql, rows)
        except sqlite3.Error as error:
            raise blame(error, self._name) from None

    async def exclude_writers(self) -> None:
        """There is only one at a time."""

    async def append(self, runs: Rows, events: Rows, logs: Rows, heads: Rows) -> bool:
        try:
            return appending.append(self._cursor, runs, events, logs, heads)
        except sqlite3.Error as error:
            raise blame(error, self._name) from None


def perform(db: sqlite3.Connection, name: str, work: Work[T]) -> T:
    """Run `work` in the transaction that is open."""
    try:
        work(_Session(db, name)).send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise AssertionError("a store verb awaited something other than its session")


def blame(error: sqlite3.Error, name: str) -> Exception:
    code = getattr(error, "sqlite_errorcode", 0)
    sealed = code == sqlite3.SQLITE_CONSTRAINT_TRIGGER  # Only `schema.seal` makes a trigger that refuses.
    if isinstance(error, sqlite3.IntegrityError | sqlite3.DataError) and not sealed:
        return error
    spent = code & 0xFF in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR) and descriptors.are_spent()
    advice = descriptors.ADVICE if spent else _ADVICE.get(code & 0xFF, "")
    return StorageError(f"{name}: {error}. {advice}".rstrip())


def unusable(error: OSError, name: str) -> StorageError:
    advice = descriptors.ADVICE if descriptors.are_the_cause(error) else "Check this user's rights."
    return StorageError(f"Cannot open {name}: {error}. {advice}")


class Connection:
    """One SQLite connection on its own thread, which never keeps the interpreter from exiting."""

    def __init__(self, files: Files | None) -> None:
        self._files = files
        self._name = files.path if files else ":memory:"
        self._closed = False
        self._process = os.getpid()
        # A thread is a daemon if the thread that creates it is one.
        maker = threading.Thread(target=self._make, daemon=True)
        maker.start()
        maker.join()

    def _make(self) -> None:
        self._db = aiosqlite.Connection(lambda: connect(self._files), iter_chunk_size=64)

    async def open(self) -> None:
        try:
            await self._db
        except sqlite3.Error as error:
            raise blame(error, self._name) from None

    async def close(self) -> None:
        self._closed = True
        await self._db.close()

    async def call(self, function: Callable[[sqlite3.Connection], T]) -> T:
        """Run `function` on the connection's thread."""
        if self._closed:
            raise StorageError(f"{self._name} has been closed.")
        if os.getpid() != self._process:  # The thread did not come along, so nothing would answer.
            raise RuntimeError(WRONG_LOOP)
        hop = _Hop(function)
        try:
            await self._db.execute_fetchall(_CALL, (hop,))
        except sqlite3.Error as error:
            raise blame(error, self._name) from None
        except OSError as error:
            raise unusable(error, self._name) from None
        result: T = hop.result
        return result

    def transact(self, db: sqlite3.Connection, work: Work[T]) -> T:
        """On the connection's thread, run `work` as one transaction, which may have been begun."""
        session = _Session(db, self._name)
        if not db.in_transaction:
            session.execute("BEGIN")
        try:
            result = perform(db, self._name, work)
            session.execute("COMMIT")
            return result
        finally:
            if db.in_transaction:  # After some faults SQLite has rolled back by itself.
                session.execute("ROLLBACK")
