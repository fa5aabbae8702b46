"""The table `perdure_transactions`, with a row for each call.

An attempt takes its call's row before it does anything else, in the transaction that does the work.
So the database itself makes overlapping attempts take turns, and lets at most one of them commit.
"""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from sqlalchemy import (
    Column,
    Connection,
    DateTime,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Row,
    String,
    Table,
    Text,
    inspect,
    select,
    text,
)
from sqlalchemy.exc import DBAPIError, IntegrityError

from perdure.agents.call import Call

State = Literal["open", "committed", "failed"]
"""Others see "open" only if the function has committed behind our back. "failed" keeps out the attempts
up to the row's own, one of which may still be on its way when the step is told of the failure."""

_UNCLEARED = text("run_id IS NOT NULL")

TABLE = Table(
    "perdure_transactions",
    MetaData(),
    Column("idempotency_key", String(64), primary_key=True),
    Column("state", String(16), nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("written_at", DateTime(timezone=True), nullable=False),
    Column("run_id", Text),  # This and the result are cleared together.
    Column("result", LargeBinary),
    Index(
        "perdure_transactions_uncleared", "written_at", postgresql_where=_UNCLEARED, sqlite_where=_UNCLEARED
    ),
)
_c = TABLE.c


def create(connection: Connection) -> None:
    """Make the table if it is missing. Another process may be doing the same."""
    try:
        TABLE.create(connection, checkfirst=True)
        connection.commit()
    except DBAPIError:
        connection.rollback()
        if not inspect(connection).has_table(TABLE.name, connection.schema_for_object(TABLE)):
            raise
        connection.rollback()


def take(connection: Connection, call: Call[Any], state: State) -> Row[Any] | None:
    """Hold the call's row in a transaction that stays open, or else return the row that forbids it."""
    values = {"state": state, "attempt": call.attempt, "written_at": datetime.now(UTC)}
    try:
        connection.execute(TABLE.insert().values(idempotency_key=call.idempotency_key, **values))
        return None
    except IntegrityError:
        connection.rollback()
    own = _c.idempotency_key == call.idempotency_key
    failed_earlier = TABLE.update().where(own, _c.state == "failed", _c.attempt < call.attempt)
    if connection.execute(failed_earlier.values(values)).rowcount:
        return None
    return connection.execute(select(TABLE).where(own)).one()


def store(connection: Connection, call: Call[Any], result: bytes) -> bool:
    """Put the result in the row, and say whether this attempt still held it."""
    held = TABLE.update().where(
        _c.idempotency_key == call.idempotency_key, _c.state == "open", _c.attempt == call.attempt
    )
    return bool(
        connection.execute(held.values(state="committed", run_id=call.run_id, result=result)).rowcount
    )


def clear(connection: Connection, keys: Collection[str]) -> None:
    """Remove the results. The rows stay, to keep out a late attempt."""
    for key in sorted(keys):
        connection.execute(TABLE.update().where(_c.idempotency_key == key).values(run_id=None, result=None))
    connection.commit()


def uncleared(connection: Connection, age: timedelta) -> Sequence[Sequence[Any]]:
    """The key and run of each row that has a result, and whether it is older than `age`."""
    old = _c.written_at < datetime.now(UTC) - age
    return connection.execute(select(_c.idempotency_key, _c.run_id, old).where(_UNCLEARED)).all()
