"""Keeps the write-ahead log small without meeting SQLite's WAL-reset bug.

Up to 3.51.2, a WAL checkpoint that races another connection's commit can lose committed
writes. So no connection of ours checkpoints by itself. The writer takes the write lock,
which keeps every commit out, and a second connection checkpoints meanwhile.
"""

import contextlib
import sqlite3

from perdure_storage.errors import StorageError
from perdure_storage.sqlite.connection import connect
from perdure_storage.sqlite.guard import Guard

LIMIT_BYTES = 4 * 2**20
PRAGMAS = ("wal_autocheckpoint = 0", f"journal_size_limit = {LIMIT_BYTES}")


def trim(db: sqlite3.Connection, guard: Guard) -> None:
    """Checkpoint if the log has outgrown its limit. What fails now is tried after the next commit."""
    if guard.files.log_bytes > LIMIT_BYTES:
        with contextlib.suppress(OSError, sqlite3.Error, StorageError):
            checkpoint(db, guard)


def checkpoint(db: sqlite3.Connection, guard: Guard) -> bool:
    """Copy the log into the database, and say whether all of it went. The next commit restarts it."""
    with guard.writing(db):
        guard.require_in_place()  # The second connection finds the files by their names.
        with contextlib.closing(connect(guard.files)) as second:
            second.execute("PRAGMA checkpoint_fullfsync = ON")
            busy, frames, copied = second.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
    return bool(not busy and frames == copied)
