"""Checking the file, giving space back, and clearing old pages. Each runs on a connection's thread."""

import os
import sqlite3

from perdure_storage.sqlite import formats, wal
from perdure_storage.sqlite.guard import Guard

PAGES_AT_ONCE = 500
_WAL_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24


def shrink(db: sqlite3.Connection) -> bool:
    """Within a transaction, cut some free pages from the file, and say whether there may be more."""
    before = _pragma(db, "freelist_count")
    for _ in range(min(before, PAGES_AT_ONCE)):  # Through `execute`, it frees one page whatever it is asked.
        db.execute("PRAGMA incremental_vacuum(1)").close()
    return 0 < _pragma(db, "freelist_count") < before


def rewrite(db: sqlite3.Connection) -> None:
    """Within a transaction, write every table and index again, onto pages that have been zeroed.

    SQLite zeroes a row that is deleted, but not the place that it moved from when its page was split or
    merged. VACUUM would clear those too, but it cannot run in a transaction that the guard has begun.
    """
    objects = db.execute("SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL").fetchall()
    triggers = {name: sql for type_, name, sql in objects if type_ == "trigger"}
    for name in triggers:  # Without them, DELETE clears whole pages, and the search index is left as it is.
        db.execute(f'DROP TRIGGER "{name}"')
    for name in [name for _, name, sql in objects if sql.startswith("CREATE TABLE")]:
        db.execute(f'CREATE TABLE rewriting AS SELECT * FROM "{name}"')
        db.execute(f'DELETE FROM "{name}"')
        db.execute(f'INSERT INTO "{name}" SELECT * FROM rewriting')
        db.execute("DROP TABLE rewriting")
    for sql in triggers.values():
        db.execute(sql)


def bytes_in_use(db: sqlite3.Connection) -> int:
    return (_pragma(db, "page_count") - _pragma(db, "freelist_count")) * _pragma(db, "page_size")


def clear_log(db: sqlite3.Connection, guard: Guard) -> bool:
    """Leave no old page in the write-ahead log. False if a reader or another writer was in the way.

    A truncating checkpoint cannot be guarded as `wal` requires. But the first commit after a
    whole checkpoint starts the log again, with a new salt, and cuts it to the size limit.
    """
    path = guard.files.path
    old_salt, _ = _salts(db, path)
    if not wal.checkpoint(db, guard):
        return False
    db.execute("PRAGMA journal_size_limit = 0")
    try:
        with guard.writing(db):
            db.execute(f"PRAGMA user_version = {formats.format_of(db)}")
            db.execute("COMMIT")
    finally:
        db.execute(f"PRAGMA journal_size_limit = {wal.LIMIT_BYTES}")
    salt, last_salt = _salts(db, path)
    return old_salt != salt == last_salt


def _salts(db: sqlite3.Connection, path: str) -> tuple[bytes, bytes]:
    """The log's salt, and that of the last frame in its file."""
    frame_bytes = _FRAME_HEADER_BYTES + _pragma(db, "page_size")
    with open(f"{path}-wal", "rb") as log:
        salt = log.read(_WAL_HEADER_BYTES)[16:24]
        frames = (os.fstat(log.fileno()).st_size - _WAL_HEADER_BYTES) // frame_bytes
        log.seek(_WAL_HEADER_BYTES + max(frames - 1, 0) * frame_bytes)
        return salt, log.read(_FRAME_HEADER_BYTES)[8:16]


def faults(db: sqlite3.Connection) -> list[str]:
    return [row[0] for row in db.execute("PRAGMA integrity_check") if row[0] != "ok"]


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])
