"""Making a file ours, and checking that it is."""

import itertools
import os
import sqlite3
import time

from perdure_storage.errors import StorageError
from perdure_storage.sqlite import formats
from perdure_storage.sqlite.tables import FORMAT

APPLICATION_ID = int.from_bytes(b"PRDR")


def prepare(db: sqlite3.Connection, name: str, *, create: bool) -> None:
    """Check that the database is ours, or make it ours if it is empty. Nothing else is written to."""
    if not is_empty(db, name):
        _require_whole_pages(db, name)
    elif not create:
        raise StorageError(f"{name} is empty: no runtime has used it yet. Check the path.")
    else:
        db.execute("PRAGMA auto_vacuum = INCREMENTAL")  # Ignored once the journal mode is WAL.
        db.execute("BEGIN IMMEDIATE")
        if is_empty(db, name):
            formats.advance(db)
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute("COMMIT")
    if moved := db.execute("SELECT value FROM settings WHERE name = 'moved_to'").fetchone():
        raise StorageError(
            f"The runs of {name} were copied to {moved[0]}, and go on there. Use that instead."
        )


def seal(db: sqlite3.Connection, moved_to: str) -> None:
    """Mark the file as moved. The triggers stop a runtime that had opened it before."""
    db.execute("INSERT INTO settings (name, value) VALUES ('moved_to', ?)", [moved_to])
    for table, change in itertools.product(("runs", "memories"), ("INSERT", "UPDATE", "DELETE")):
        db.execute(
            f"CREATE TRIGGER moved_{table}_{change.lower()} BEFORE {change} ON {table}"
            " BEGIN SELECT RAISE(ABORT, 'its runs were copied to PostgreSQL, and go on there'); END"
        )


def is_empty(db: sqlite3.Connection, name: str) -> bool:
    """Whether the database holds nothing yet. Raises if it holds what this Perdure cannot read."""
    application, version, tables = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return True
    if application != APPLICATION_ID:
        raise StorageError(f"{name} is another program's SQLite database. Give Perdure a file of its own.")
    if not 1 <= version <= FORMAT:
        raise StorageError(
            f"{name} has storage format {version}, and this Perdure reads format {FORMAT}. Upgrade Perdure."
        )
    return False


def _require_whole_pages(db: sqlite3.Connection, name: str) -> None:
    """SQLite would read the rest of a page that is cut short as zeros. A log may yet hold that page."""
    logged = os.path.exists(f"{name}-wal") and os.path.getsize(f"{name}-wal")
    if not logged and os.path.getsize(name) % db.execute("PRAGMA page_size").fetchone()[0]:
        raise StorageError(f"{name} is damaged or cut short; restore a backup.")


def use_wal(db: sqlite3.Connection, name: str) -> None:
    # Changing the journal mode ignores the busy timeout, so processes that start together must retry.
    for _ in range(500):
        try:
            mode = db.execute("PRAGMA journal_mode = WAL").fetchone()[0]
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            time.sleep(0.01)
        else:
            if mode in ("wal", "memory"):
                return
            break
    raise StorageError(f"{name} cannot be switched to write-ahead logging. Put it on a local disk.")
