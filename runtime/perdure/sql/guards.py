"""Refusing whatever would let the function's work commit apart from its key."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, Engine, SingletonThreadPool, StaticPool, event, false

from perdure.sql.table import TABLE

_ENDS_TRANSACTION = re.compile(
    r"(?:\s|;|--[^\n]*\n|/\*.*?\*/)*+"
    r"(?:commit|end|abort|prepare\s+transaction|rollback(?!\s+(?:work\s+|transaction\s+)?to\b))\b",
    re.IGNORECASE | re.DOTALL,
)


def check_engine(engine: Engine, name: str) -> None:
    """What can be told without connecting."""
    level = engine.get_execution_options().get("isolation_level")
    if (level or getattr(engine.dialect, "_on_connect_isolation_level", None)) == "AUTOCOMMIT":
        raise _autocommit(name)
    if isinstance(engine.pool, StaticPool | SingletonThreadPool):
        raise ValueError(
            f"The engine of {name} has a {type(engine.pool).__name__}, as in-memory SQLite does, so calls"
            " would share one transaction or not share one database. Use a file, and the default pool."
        )


def check_connection(connection: Connection, name: str) -> None:
    """Autocommit can also be set on the driver, where SQLAlchemy does not see it."""
    if connection.dialect.name == "sqlite":
        # Python's driver begins a transaction at the first write, and some engines send BEGIN themselves.
        connection.execute(TABLE.delete().where(false()))
        autocommit = not getattr(connection.connection.driver_connection, "in_transaction", True)
    else:
        try:
            autocommit = connection.dialect.detect_autocommit_setting(connection.connection)
        except NotImplementedError:
            autocommit = False
    if autocommit:
        raise _autocommit(name)


def _autocommit(name: str) -> ValueError:
    return ValueError(
        f"The engine of {name} is in autocommit mode, where a crash could leave half of a transaction."
        " Give it an engine with an isolation level."
    )


@contextlib.contextmanager
def one_transaction(connection: Connection, name: str) -> Iterator[None]:
    """Keep the block from committing, and from going on after a rollback, even if it catches the refusal."""
    refusals: list[RuntimeError] = []
    began = connection.get_transaction()
    assert began

    def refuse(*_: object) -> None:
        refusals.append(
            RuntimeError(
                f"{name} must not commit or roll back its connection. Return to commit, and raise to roll"
                " back. To undo a part, use connection.begin_nested()."
            )
        )
        raise refusals[0]

    def screen(_connection: object, _cursor: object, statement: str, *_: object) -> None:
        if not began.is_active or _ENDS_TRANSACTION.match(statement):
            refuse()

    listeners: dict[str, Any] = {"commit": refuse, "before_cursor_execute": screen}
    for kind, listener in listeners.items():
        event.listen(connection, kind, listener)
    try:
        yield
        if refusals or not began.is_active:
            refuse()
    finally:
        for kind, listener in listeners.items():
            event.remove(connection, kind, listener)
