"""Copying a database in use to a new file, with its unfinished runs parked."""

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
from perdure_storage.sqlite import formats, schema
from perdure_storage.sqlite.connection import perform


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
            "UPDATE backup.schedules SET paused = 1, due_at = NULL, backlog = NULL, reason = ?"
            " WHERE paused = 0",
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
