"""One attempt at a transaction, and the plain and the async way of running it."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from sqlalchemy import Connection, Engine, Row
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from perdure.agents.call import Call
from perdure.errors import NeverApplied
from perdure.sql import guards, table
from perdure.values.codec import Codec

_have_table: weakref.WeakSet[Engine] = weakref.WeakSet()


class InDoubt(Exception):
    """The transaction may have committed, whatever the tool's `not_applied` says of the cause."""


class Attempt:
    """Any error but `NeverApplied` leaves the outcome unknown, so that the call runs again."""

    def __init__(self, name: str, codec: Codec[Any], call: Call[Any]) -> None:
        self._name, self._codec, self._call = name, codec, call
        self._result_name = f"The result of {name}"
        self._cipher = call._store.cipher if call._store else None
        self._stored = b""
        self._error: Exception | None = None

    def run(self, engine: Engine, function: Callable[[Connection], Any]) -> Any:
        with engine.connect() as connection:
            if self._begin(connection):
                with self._outcome(connection) as returned:
                    returned(function(connection))
                self._end(connection)
        return self._codec.decode(self._stored, self._result_name)

    async def run_async(self, engine: AsyncEngine, function: Callable[[AsyncConnection], Any]) -> Any:
        async with engine.connect() as connection:
            assert connection.sync_connection
            if await connection.run_sync(self._begin):
                with self._outcome(connection.sync_connection) as returned:
                    returned(await function(connection))
                await connection.run_sync(self._end)
        return self._codec.decode(self._stored, self._result_name)

    def _begin(self, connection: Connection) -> bool:
        """Whether the function is to run. If not, another attempt has committed."""
        if connection.engine not in _have_table or self._call.attempt > 1:
            table.create(connection)
            _have_table.add(connection.engine)
        guards.check_connection(connection, self._name)
        if row := table.take(connection, self._call, "open"):
            self._adopt(row)
        return row is None

    @contextlib.contextmanager
    def _outcome(self, connection: Connection) -> Iterator[Callable[[object], None]]:
        """Keep what the function returns or raises. A result that cannot be stored counts as raised."""

        def returned(value: object) -> None:
            self._stored = self._codec.exact(value, self._result_name)[0]

        try:
            with guards.one_transaction(connection, self._name):
                yield returned
        except Exception as error:
            if connection.invalidated:  # The connection was lost, and the row with it.
                raise
            self._error = error

    def _end(self, connection: Connection) -> None:
        if self._error is not None:
            self._fail(connection, self._error)
        elif not table.store(connection, self._call, self._sealed()):
            raise RuntimeError(
                f"The transaction of {self._name} was rolled back while its function ran. To roll back,"
                " raise an error from the function."
            )
        else:
            try:
                connection.commit()
            except Exception as error:
                connection.invalidate()  # A commit that fails may leave the transaction open.
                raise InDoubt(f"Its commit raised {type(error).__name__}: {error}") from error

    def _fail(self, connection: Connection, error: Exception) -> None:
        """Roll back, and keep out every earlier attempt. One of them may get in first, and then it stands."""
        connection.rollback()
        connection.connection.rollback()  # SQLAlchemy skips this after a commit that we refused.
        if row := table.take(connection, self._call, "failed"):
            self._adopt(row)
            return
        connection.commit()
        raise NeverApplied from error

    def _adopt(self, row: Row[Any]) -> None:
        """Take the result of the attempt that has committed."""
        if row.state == "failed":
            raise InDoubt(f"Attempt {row.attempt} has been recorded as failed, so this one may not commit.")
        if row.state == "open":
            raise InDoubt(f"{self._name} committed through the driver, so a part of its work may stand.")
        if row.result is None:
            raise InDoubt("It has committed, and its result has been cleared. Resolve it with its result.")
        stored = bytes(row.result)
        opened = self._cipher.open_outside(stored, self._call.idempotency_key) if self._cipher else stored
        if opened is None:
            raise InDoubt("It has committed, and its result has been altered. Resolve it with its result.")
        self._stored = opened

    def _sealed(self) -> bytes:
        key = self._call.idempotency_key
        return self._cipher.seal_outside(self._stored, key) if self._cipher else self._stored
