"""Keeps true what SQLite assumes: that its files stay in place, and that it keeps its locks.

SQLite can lose its locks at any moment (see `locks`). So on Linux each one that matters is
backed by a lock of ours on the same bytes, which every program that uses SQLite respects.
Everywhere, a commit is acknowledged only if its files still have their names afterwards.
"""

import contextlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from perdure_storage.errors import StorageError
from perdure_storage.sqlite import connection, locks
from perdure_storage.sqlite.files import Files
from perdure_storage.sqlite.locks import DATABASE_IN_USE, Locks, identity

T = TypeVar("T")

# Bytes of the index (the -shm file), from SQLite's description of its write-ahead log.
_WRITING, _CHECKPOINTING, _INDEX_IN_USE = 120, 121, 128
_HEADER, _SALT, _CHECKPOINTED_TO = slice(0, 48), slice(32, 40), slice(128, 132)

# Our own bytes, far past the end of any file. Those from 2**62 are `presence`'s.
_OPENING = 2**56
_PARTNERS, _CANARIES, _SPAN = 2**57, 2**58, 2**52


class Guard:
    """One store's hold on a database. Only the thread of its writing connection may write."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self._database: Locks | None = None
        self._index: Locks | None = None
        self._canary = _CANARIES + int.from_bytes(os.urandom(6))
        """We hold a record lock on this byte as a test: if it is gone, SQLite has lost its locks too."""
        self._displaced = self._rescued = False

    @contextlib.contextmanager
    def opening(self, db: sqlite3.Connection) -> Iterator[None]:
        """Around the connection's first statements, which must leave a writable file in WAL mode."""
        files = self.files
        if files.unlocked:
            yield
            return
        if locks.AVAILABLE:
            self._database = database = Locks(files.path, writable=files.writable)
            if files.writable:
                self._wait(lambda: database.take(_OPENING))
                self._require_same_partners(database)
            # Entering WAL mode, or undoing an attempt at it, needs these bytes to be free.
            if database.read(18, 1) == b"\2" and not os.path.exists(f"{files.path}-journal"):
                self._wait(lambda: database.share(*DATABASE_IN_USE))
        if files.writable:
            files.require_one_name()
        yield
        db.execute("PRAGMA user_version").fetchall()  # Opens the log.
        files.note_log()
        self.require_in_place()
        if self._database:
            self._hold_open(self._database)

    def let_go(self) -> None:
        """Before the connections close, so that the last of all may fold the log into the database."""
        for held in (self._database, self._index):
            if held:
                held.drop()

    def close(self) -> None:
        if self._index:
            self._index.drop_record_lock(self._canary)
        for held in (self._database, self._index):
            if held:
                held.close()
        self._database = self._index = None

    # Writing

    @contextlib.contextmanager
    def writing(self, db: sqlite3.Connection) -> Iterator[None]:
        """Begin a transaction that no other writer can overlap. Unless the block commits, roll it back."""
        self.begin(db)
        try:
            yield
        finally:
            self.end(db)
        self.require_in_place(db)

    def begin(self, db: sqlite3.Connection) -> None:
        if self._displaced:
            self.require_in_place(db)
        if not (index := self._index):
            db.execute("BEGIN IMMEDIATE")
        elif not self._begin(db, index, None):
            self._wait(lambda: self._begin(db, index, index.read(0, _HEADER.stop)))

    def end(self, db: sqlite3.Connection) -> None:
        try:
            if db.in_transaction:
                db.execute("ROLLBACK")
        finally:
            if self._index:
                self._index.drop(_WRITING, 1)

    def _begin(self, db: sqlite3.Connection, index: Locks, header: bytes | None) -> bool:
        """Turn SQLite's write lock into one of ours. False if another writer may have come between."""
        db.execute("BEGIN IMMEDIATE")
        began = False
        try:
            if index.share_record_lock(_WRITING) and index.share(_WRITING):
                began = index.held_by_another(self._canary)
                # SQLite's lock was lost. That is harmless if nobody has committed since or is writing now.
                if not began and header:
                    index.drop_record_lock(_WRITING)
                    began = not index.held_by_another(_WRITING) and index.read(0, _HEADER.stop) == header
        finally:
            if not began:
                # Commit the empty transaction. After a rollback SQLite would keep stale pages in its cache.
                with contextlib.suppress(sqlite3.Error):
                    db.execute("COMMIT")
                self.end(db)
                index.share_record_lock(self._canary)
        return began

    # Reading

    def read(self, read: Callable[[], T]) -> T:
        """Run a short read, and again if a checkpoint may have changed its pages meanwhile."""
        if not (index := self._index):
            return self.read_long(read)
        if self._displaced:
            self.require_in_place()
        before = _progress(index)
        try:
            result = read()
        except Exception:
            if _progress(index) == before:
                raise
        else:
            if _progress(index) == before:
                return result
        return self.read_long(read)

    def read_long(self, read: Callable[[], T]) -> T:
        """Run a read during which nobody can checkpoint."""
        if self._displaced:
            self.require_in_place()
        if self.files.unlocked:
            try:
                return read()
            finally:
                self.files.require_unchanged()
        if not self._index:
            return read()
        with Locks(self.files.index) as index:
            self._wait(lambda: index.share(_CHECKPOINTING))
            return read()

    # Staying in place

    def require_in_place(self, writer: sqlite3.Connection | None = None) -> None:
        """Raise if a file has lost its name. Given the writer, first save what the log holds."""
        if not (path := self.files.displaced()):
            self._displaced = self._rescued = False
            return
        self._displaced = True
        if writer:
            self._rescue(writer)
        raise StorageError(
            f"{path} was removed, renamed or replaced while this process had it open, so nothing more is"
            " stored. Put it back, or restart every process that uses the database."
        )

    def needs_rescue(self) -> bool:
        return not self._rescued and self.files.displaced() is not None

    def _rescue(self, writer: sqlite3.Connection) -> None:
        """Empty the log into the file that it belongs to, both of which the connection still has open.

        Otherwise its commits would be lost at a kill, or applied to a file that took the name.
        """
        if self.files.folder_displaced() or not self.files.writable:
            self._rescued = True
        elif not self._rescued:
            with contextlib.suppress(sqlite3.Error):
                self._rescued = not writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    def _hold_open(self, database: Locks) -> None:
        files = self.files
        self._wait(lambda: database.share(*DATABASE_IN_USE))
        self._index = index = Locks(files.index, writable=files.writable)
        if not files.writable:  # We cannot rebuild the index, so we must not tell others that it is in use.
            return
        opened = locks.descriptors.open_to_others()
        if opened and identity(files.index) not in opened:
            raise StorageError(
                f"Another connection of this process to {files.path} uses a log that has been removed,"
                " and SQLite would share it with us. Close that connection, and open again."
            )
        self._wait(lambda: index.share(_INDEX_IN_USE))
        index.share_record_lock(self._canary)
        # Each file carries a lock that says which others it is being used with.
        database.share(_partner(files.log, files.index))
        index.share(_partner(files.path))
        database.drop(_OPENING, 1)

    def _require_same_partners(self, database: Locks) -> None:
        files = self.files
        if _used_with_others(database, _partner(files.log, files.index)):
            raise StorageError(
                f"{files.path} is in use with another log: under another name, or since its -wal or -shm"
                " file was removed. Use the name that the others use, or stop them first."
            )
        with contextlib.suppress(FileNotFoundError), Locks(files.index) as index:
            if _used_with_others(index, _partner(files.path)):
                raise StorageError(
                    f"{files.path} was removed, renamed or replaced while a process had it open."
                    " Stop that process first."
                )

    def _wait(self, attempt: Callable[[], bool]) -> None:
        deadline = time.monotonic() + connection.BUSY_TIMEOUT_SECONDS
        while not attempt():
            if time.monotonic() > deadline:
                raise StorageError(
                    f"{self.files.path} is locked by another process. Try again when that has finished."
                )
            time.sleep(0.001)


def _progress(index: Locks) -> tuple[bytes, bytes]:
    """A value that changes before a checkpoint copies a page, and before the log is started again."""
    start = index.read(0, _CHECKPOINTED_TO.stop)
    return start[_SALT], start[_CHECKPOINTED_TO]


def _partner(*paths: str) -> int:
    """The byte that stands for these files. It is never the first or the last of the span."""
    number = 0
    for path in paths:
        number = number * (2**31 - 1) + (identity(path) or (0, 0))[1]
    return _PARTNERS + 1 + number % (_SPAN - 2)


def _used_with_others(file: Locks, ours: int) -> bool:
    before, after = ours - _PARTNERS, _PARTNERS + _SPAN - ours - 1
    return file.held_by_another(_PARTNERS, before) or file.held_by_another(ours + 1, after)
