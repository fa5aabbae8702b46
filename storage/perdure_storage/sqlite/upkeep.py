"""Giving space back, clearing the write-ahead log, and backing up. Each runs on a connection's thread."""

import contextlib
import os
import sqlite3
import tempfile
import types

from perdure_storage import descriptors
from perdure_storage.errors import StorageError
from perdure_storage.records import Backup, Parking
from perdure_storage.sql import backfill, payloads
from perdure_storage.sql.keyring import SETTING, Keyring
from perdure_storage.sql.tables import INHERIT_TAGS, TABLES
from perdure_storage.sqlite import formats, schema, wal
from perdure_storage.sqlite.connection import perform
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


def back_up(db: sqlite3.Connection, path: str, parking: Parking, keyring: Keyring) -> Backup:
    """Copy the database to a new private file, which appears whole or not at all."""
    folder, name = os.path.split(path)
    try:
        for taken in filter(os.path.lexists, (path, f"{path}-wal", f"{path}-journal")):
            raise FileExistsError(taken)
        descriptor, partial = tempfile.mkstemp(".partial", f"{name}.", folder)
        os.close(descriptor)
        try:
            runs, parked = _copy(db, partial, parking, keyring)
            _publish(partial, path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(partial)
    except FileExistsError:
        raise StorageError(
            f"{path} or its log exists, and a backup never overwrites. Name a new file."
        ) from None
    except (OSError, sqlite3.Error) as error:
        why = getattr(error, "strerror", error)
        spent = descriptors.are_the_cause(error) if isinstance(error, OSError) else descriptors.are_spent()
        advice = descriptors.ADVICE if spent else "Check its folder and its disk."
        raise StorageError(f"Cannot back up to {path}: {why}. {advice}") from None
    return Backup(path, runs, parked)


def _copy(db: sqlite3.Connection, path: str, parking: Parking, keyring: Keyring) -> tuple[int, int]:
    """The rows arrive and the runs are parked in one transaction, so no kill can come between."""
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as empty:
        schema.prepare(empty, path, create=True)
    formats.admit(db)
    db.execute("ATTACH ? AS backup", [path])
    try:
        db.execute("PRAGMA backup.synchronous = FULL")
        db.execute("BEGIN")  # The source is only read, so its writers go on.
        older = formats.present(db)
        for table in TABLES:
            db.execute(f"INSERT INTO backup.{table} SELECT * FROM {table}")
        db.execute("UPDATE backup.runs SET owner = NULL, wake_at = 0 WHERE owner IS NOT NULL")
        # An unread command may be the redrive of a run that has ended.
        unfinished = "ended_at IS NULL OR posted > read"
        copy = types.SimpleNamespace(cipher=keyring.cipher_for(db.execute(f"SELECT {SETTING}").fetchone()[0]))
        places = db.execute(f"SELECT key, posted + 1 FROM backup.runs WHERE {unfinished}").fetchall()
        db.executemany(
            "INSERT INTO backup.inbox (run, position, at, body) VALUES (?, ?, ?, ?)",
            ((*place, parking.at, payloads.COMMAND.seal(copy, parking.body, *place)) for place in places),
        )
        db.execute(f"UPDATE backup.runs SET posted = posted + 1, wake_at = 0 WHERE {unfinished}")
        parked = db.executemany(
            "UPDATE backup.runs SET status = ?, reason = ?, message = ? WHERE key = ? AND ended_at IS NULL",
            (
                (parking.status, parking.reason, payloads.MESSAGE.seal(copy, parking.message, key), key)
                for key, _ in places
            ),
        ).rowcount
        db.execute(  # The ticks since the backup may have run, so none may be caught up.
            "UPDATE backup.schedules SET paused = 1, due_at = NULL, backlog = 0, reason = ? WHERE paused = 0",
            [parking.reason],
        )
        [(runs,)] = db.execute("SELECT count(*) FROM backup.runs")
        db.execute("COMMIT")
    finally:
        if db.in_transaction:
            db.execute("ROLLBACK")
        db.execute("DETACH backup")
    if older:
        with contextlib.closing(sqlite3.connect(path)) as made, made:
            formats.admit(made)
            made.execute(INHERIT_TAGS)
            perform(made, path, backfill.fill)
    return runs, parked


def _publish(partial: str, path: str) -> None:
    try:
        os.link(partial, path)
    except FileExistsError:
        raise
    except OSError:  # The file system has no hard links.
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        os.replace(partial, path)
    with contextlib.suppress(OSError):  # Not every system can open a folder.
        folder = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])
