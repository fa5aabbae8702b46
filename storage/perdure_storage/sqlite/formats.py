"""Bringing a file of an older format up to date, or reading it as it is."""

import contextlib
import sqlite3
from collections.abc import Callable
from typing import Any

from perdure_storage.errors import StorageError
from perdure_storage.records import Worker
from perdure_storage.sql import backfill
from perdure_storage.sqlite.connection import perform
from perdure_storage.sqlite.tables import FORMAT, MIGRATIONS

# An older Perdure checks the format only as it connects. So each of its transactions must meet
# a trigger that names a function which it lacks. SQLite then quotes that name in its error.
# The plain commit meets none, and stays fast: only a run's owner can make one.
_FUNCTION = f"this file has format {FORMAT} now. Upgrade Perdure to write to it"
_FENCED = (
    *("UPDATE OF owner, wake_at, message ON runs", "DELETE ON runs"),
    *("DELETE ON links", "DELETE ON tombstones"),
    *("INSERT ON memories", "UPDATE ON memories", "DELETE ON memories"),
)
_FENCES = "SELECT name FROM main.sqlite_master WHERE type = 'trigger' AND name GLOB 'format_[0-9]*'"


def admit(db: sqlite3.Connection) -> None:
    """Let this connection write to a file of today's format."""
    db.create_function(_FUNCTION, 0, lambda: None)
    db.execute("PRAGMA trusted_schema = ON")


def format_of(db: sqlite3.Connection) -> int:
    """The file's format, from its header and triggers: a format 1 client resets the header when it prunes."""
    [(stated,)] = db.execute("PRAGMA main.user_version")
    return max([int(stated), *(int(name.split("_")[1]) for (name,) in db.execute(_FENCES))])


def advance(db: sqlite3.Connection) -> None:
    """Within a transaction, run the migrations that the file has not had."""
    for script in MIGRATIONS[format_of(db) :]:
        for statement in script.split(";\n"):
            db.execute(statement)
    for (name,) in db.execute(_FENCES).fetchall():
        db.execute(f"DROP TRIGGER {name}")
    for number, change in enumerate(_FENCED):
        trigger = f"format_{FORMAT}_{number}"
        db.execute(f'CREATE TRIGGER {trigger} BEFORE {change} WHEN 0 BEGIN SELECT "{_FUNCTION}"(); END')
    db.execute(f"PRAGMA user_version = {FORMAT}")


def migrate(db: sqlite3.Connection, name: str, workers: Callable[[], list[Worker]]) -> None:
    """Within a transaction that holds the write lock, bring the file up to date if it is not."""
    if (found := format_of(db)) >= FORMAT:
        db.execute(f"PRAGMA user_version = {found}")
        return
    if live := [worker for worker in workers() if worker.agents]:
        named = "; ".join(f"process {w.pid} on {w.host}, for {', '.join(w.agents)}" for w in live)
        raise StorageError(
            f"{name} has storage format {found}, and must be migrated to format {FORMAT} before this Perdure"
            f" writes to it. A worker of the older Perdure is up ({named}). Stop it, and try again."
        )
    # Their owners are dead, or are older clients that may not commit again.
    db.execute("UPDATE runs SET owner = NULL, wake_at = 0, deaths = deaths + 1 WHERE owner IS NOT NULL")
    advance(db)
    if found == 1:
        perform(db, name, backfill.fill)


def present(db: sqlite3.Connection) -> bool:
    """Make the file read as today's format on this connection, and say whether it has an older one.

    Temporary views stand in for the tables that are missing or lack columns. They are derived
    from the migrations. Call it again in each read, until it says no: another process may migrate.
    """
    views = db.execute("SELECT name FROM sqlite_temp_master WHERE type = 'view'").fetchall()
    if format_of(db) >= FORMAT:
        for (view,) in views:
            db.execute(f"DROP VIEW temp.{view}")
        return False
    if not views:
        for table, columns in _todays_tables().items():
            there = _columns(db, table)
            if there.keys() != columns.keys():
                values = (f'"{c}"' if c in there else f'{columns[c] or "NULL"} AS "{c}"' for c in columns)
                source = f"FROM main.{table}" if there else "WHERE 0"
                db.execute(f"CREATE TEMP VIEW {table} AS SELECT {', '.join(values)} {source}")
    return True


def _todays_tables() -> dict[str, dict[str, Any]]:
    with contextlib.closing(sqlite3.connect(":memory:")) as model:
        advance(model)
        names = model.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {name: _columns(model, name) for (name,) in names}


def _columns(db: sqlite3.Connection, table: str) -> dict[str, Any]:
    """Each column's default, as SQL."""
    return dict(db.execute("SELECT name, dflt_value FROM pragma_table_info(?, 'main')", [table]))
