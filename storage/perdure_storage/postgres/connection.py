"""One PostgreSQL session, as the shared verbs see it."""

import asyncio
import contextlib
import functools
import itertools
import re
import weakref
import zlib
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import asyncpg

from perdure_storage.descriptors import require_descriptor
from perdure_storage.errors import StorageError
from perdure_storage.postgres import pooling, stalls, wire
from perdure_storage.postgres.address import Address
from perdure_storage.sql.keyring import SETTING
from perdure_storage.sql.session import Rows

if TYPE_CHECKING:
    from perdure_storage.cipher import Cipher

OLDEST_POSTGRES = 13
CLOSE_TIMEOUT_SECONDS = 5.0
PLAN_SECONDS = 5
"""How long a statement's plan is kept. One made for a small table may not suit it once it has grown."""

# What a schema's advisory locks are for. A lock on a pair of numbers never meets an owner's, which is on one.
MIGRATING, CONNECTED, WRITING = range(0x50524400, 0x50524403)

# A parameter of the same name in the URL takes the place of any of these.
_SETTINGS = {
    "application_name": "perdure",
    "tcp_keepalives_idle": str(wire.IDLE_SECONDS),
    "tcp_keepalives_interval": str(wire.PROBE_SECONDS),
    "tcp_keepalives_count": str(wire.PROBES),
    "tcp_user_timeout": str(wire.PATIENCE_MS),
    "idle_session_timeout": "0",
    "lock_timeout": "5s",
    # A process that stops inside a transaction holds locks that the others need.
    "idle_in_transaction_session_timeout": "60s",
    # Each statement is written for an index, and may be planned while its table is still empty.
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_mergejoin": "off",
    "jit": "off",
}

# All or nothing, and with its rows locked in the order of their keys, as `locks` has every writer do.
# It does nothing if the keys have changed since its values were sealed.
_APPEND = f"""
WITH change AS (
    SELECT * FROM unnest(
        ?::int8[], ?::float8[], ?::text[], ?::int8[], ?::int8[], ?::int8[], ?::float8[], ?::int8[],
        ?::int8[], ?::int8[], ?::int8[], ?::int8[], ?::int8[]
    ) AS c (
        seq, at, step, steps, tool_calls, tokens, cost_usd, unpriced, key, expected, owner, urgent, posted
    )
), verdict AS (
    SELECT count(DISTINCT r.key) = (SELECT count(*) FROM change) AND {SETTING} = ? AS fits
    FROM (SELECT * FROM change ORDER BY key) c,
        LATERAL (SELECT key, seq, owner, urgent, posted FROM runs WHERE key = c.key FOR UPDATE) r
    WHERE r.seq = c.expected AND r.owner IS NOT DISTINCT FROM c.owner
        AND r.urgent <= c.urgent AND r.posted <= c.posted
), advanced AS (
    UPDATE runs r SET seq = c.seq, updated_at = coalesce(c.at, r.updated_at), step = c.step,
        steps = r.steps + c.steps, tool_calls = r.tool_calls + c.tool_calls, tokens = r.tokens + c.tokens,
        cost_usd = r.cost_usd + c.cost_usd, unpriced = r.unpriced + c.unpriced
    FROM change c WHERE r.key = c.key AND r.key = ANY($9) AND (TABLE verdict)
), new_events AS (
    INSERT INTO events (run, seq, at, kind, body)
    SELECT * FROM unnest(?::int8[], ?::int8[], ?::float8[], ?::text[], ?::bytea[]) WHERE (TABLE verdict)
), new_logs AS (
    INSERT INTO logs (run, log, position, body)
    SELECT * FROM unnest(?::int8[], ?::text[], ?::int8[], ?::bytea[]) WHERE (TABLE verdict)
), new_heads AS (
    INSERT INTO heads (run, seq, body)
    SELECT * FROM unnest(?::int8[], ?::int8[], ?::bytea[]) WHERE (TABLE verdict)
    ON CONFLICT (run) DO UPDATE SET seq = excluded.seq, body = excluded.body
)
TABLE verdict
"""

# By SQLSTATE, or by its class.
_REFUSALS = ("22", "23", "54")
_ADVICE = {
    "28": "Check the user and the password.",
    "3D": "Create the database first, or check its name.",
    "25006": "Connect to the primary server, as a user who may write.",
    "42501": "Grant this user the right, or connect as the schema's owner.",
    "53100": "Free some space on the server's disk.",
    "53300": "Each runtime takes up to two connections; raise max_connections.",
    "55P03": "Another session holds a lock; try again when it has finished.",
}

_session_poolers: "weakref.WeakSet[Address]" = weakref.WeakSet()


class Deadlock(StorageError):
    """The server undid this transaction so that another could go on. It is safe to repeat."""


class LockTimeout(StorageError):
    """Another session held a lock for longer than `lock_timeout`."""


class Connection:
    """A Session. One task uses it at a time, and nothing cancels that task."""

    for_update = "FOR UPDATE"
    skip_locked = "FOR UPDATE SKIP LOCKED"

    def __init__(self, address: Address, driver: wire.Wire) -> None:
        self.address = address
        self.driver = driver
        self.cipher: Cipher | None = None
        self.stand_ins = ""
        """A WITH clause for every query, while the schema has an older format."""
        self.answer_timeout_seconds = address.answer_timeout_seconds
        self._pid = 0
        self._watcher: asyncio.Task[None] | None = None
        self._stall = ""

    @classmethod
    @contextlib.asynccontextmanager
    async def opening(cls, address: Address, *, fsync: bool = True) -> AsyncIterator[Self]:
        """A new session to set up, which stays open unless the block fails."""
        self = cls(address, await _connect(address))
        try:
            await self._require_own_session()
            await self._configure(fsync)
            yield self
        except BaseException:
            self.driver.terminate()
            raise

    @property
    def lost(self) -> bool:
        return self.driver.is_closed()

    async def close(self) -> None:
        """Returns once the server has dropped the session's locks, if it can be reached."""
        with contextlib.suppress(Exception):
            await self.driver.close(timeout=CLOSE_TIMEOUT_SECONDS)

    @contextlib.asynccontextmanager
    async def transaction(self, begin: str = "BEGIN") -> AsyncIterator[int]:
        """Yields the number of rows that the last statement of `begin` found."""
        try:
            yield await self.run(begin)
            await self.run("COMMIT")
        except Exception:
            try:
                await self.run("ROLLBACK")
            except StorageError:
                self.driver.terminate()
            raise

    async def rows(self, sql: str, *parameters: object) -> Sequence[Any]:
        if self.stand_ins and sql.lstrip().startswith(("SELECT", "WITH")):
            sql = f"{self.stand_ins} SELECT * FROM ({sql}) AS asked"
        with self.blaming():
            return list(map(unescaped, await self.driver.fetch(_numbered(sql), *escaped(parameters))))

    async def run(self, sql: str, *parameters: object) -> int:
        with self.blaming():
            count = (await self.driver.execute(_numbered(sql), *escaped(parameters))).rpartition(" ")[2]
        return int(count) if count.isdecimal() else 0

    async def run_many(self, sql: str, rows: Rows) -> None:
        if rows:
            with self.blaming():
                await self.driver.executemany(_numbered(sql), list(map(escaped, rows)))

    async def append(self, runs: Rows, events: Rows, logs: Rows, heads: Rows) -> bool:
        tables = ((runs, 13), (events, 5), (logs, 4), (heads, 3))
        columns = [column for rows, width in tables for column in _columns(rows, width)]
        return bool((await self.rows(_APPEND, *columns[:13], self.setting, *columns[13:]))[0][0])

    @property
    def setting(self) -> str:
        """The encryption setting, as this session last saw it."""
        return self.cipher.setting if self.cipher else ""

    async def exclude_writers(self) -> None:
        # An append takes no advisory lock. But it locks the table before it takes its snapshot.
        await self.run(f"SELECT pg_advisory_xact_lock({self.advisory(WRITING)}); LOCK runs IN EXCLUSIVE MODE")

    def advisory(self, purpose: int) -> str:
        """The arguments for an advisory lock on this schema."""
        return f"{purpose}, {zlib.crc32(self.address.schema.encode()) >> 1}"

    @contextlib.contextmanager
    def unhurried(self) -> Iterator[None]:
        """For work that takes as long as the database is large."""
        before, self.answer_timeout_seconds = self.answer_timeout_seconds, float("inf")
        try:
            yield
        finally:
            self.answer_timeout_seconds = before

    @contextlib.contextmanager
    def blaming(self) -> Iterator[None]:
        """Tell a fault of the database from a statement's own error, and wait for no stalled server."""
        late = asyncio.get_running_loop().call_later(stalls.LOOK_SECONDS, self._watch)
        try:
            yield
        except (asyncpg.PostgresError, OSError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            if isinstance(error, asyncpg.PostgresError) and not self._stall:
                raise _blame(error, self.address) from None
            self.driver.terminate()
            why = self._stall or str(error) or "no answer in time"
            raise StorageError(f"{self.address}: the session was lost ({why}).") from None
        finally:
            late.cancel()
            if self._watcher:
                self._watcher.cancel()
                self._watcher = None

    def _watch(self) -> None:
        async def end_if_stalled() -> None:
            self._stall = await stalls.stalled(
                self.driver,
                self._pid,
                lambda: wire.connect(self.address.with_password()),
                direct=self._pid == self.driver.get_server_pid(),
                limit_seconds=self.answer_timeout_seconds,
            )
            self.driver.terminate()

        self._watcher = asyncio.create_task(end_if_stalled())

    async def _require_own_session(self) -> None:
        with self.blaming():
            async with asyncio.timeout(self.address.connect_timeout_seconds):
                self._pid = await pooling.backend(self.driver)
                if self._pid == self.driver.get_server_pid():  # A pooler greets us with an id of its own.
                    return
                other = None
                try:
                    # A pooler that has passed before need not have room for a third connection.
                    with contextlib.suppress(*[StorageError] if self.address in _session_poolers else []):
                        other = await _connect(self.address)
                    shared = await pooling.is_shared(self.driver, self._pid, other)
                finally:
                    if other:
                        other.terminate()
        if shared:
            raise StorageError(
                f"{self.address} is a connection pooler in transaction or statement mode, and Perdure needs"
                " a server session of its own. Connect to the server directly, or use session mode."
            )
        _session_poolers.add(self.address)

    async def _configure(self, fsync: bool) -> None:
        if (major := self.driver.get_server_version().major) < OLDEST_POSTGRES:
            raise StorageError(f"{self.address} is PostgreSQL {major}. Use {OLDEST_POSTGRES} or later.")
        [(encoding, flush)] = await self.rows(
            "SELECT current_setting('server_encoding'), current_setting('synchronous_commit')"
        )
        if encoding != "UTF8":
            raise StorageError(f"{self.address} has the encoding {encoding}. Use a database made with UTF8.")
        # Set here and not in the greeting, where a connection pooler would refuse them.
        settings = {name: value for name, value in _SETTINGS.items() if name not in self.address.parameters}
        settings["search_path"] = f'"{self.address.schema}"'
        settings["default_transaction_isolation"] = "read committed"
        settings["synchronous_commit"] = "off" if not fsync else "on" if flush == "off" else flush
        await self.run(
            "SELECT set_config(name, value, false) FROM unnest(?::text[], ?::text[]) AS s (name, value)"
            " WHERE current_setting(name, true) IS NOT NULL",
            *(list(settings), list(settings.values())),
        )


async def _connect(address: Address) -> wire.Wire:
    try:
        async with asyncio.timeout(address.connect_timeout_seconds):
            return await wire.connect(
                address.with_password(),
                timeout=address.connect_timeout_seconds,
                statement_cache_size=500,
                max_cached_statement_lifetime=PLAN_SECONDS,
            )
    except asyncpg.PostgresError as error:
        raise StorageError(str(_blame(error, address))) from None
    except Exception as error:
        why = str(error) or "no answer in time"
    require_descriptor(f"connect to {address}")
    raise StorageError(f"Cannot connect to {address}: {why}. Check the URL, and that the server is up.")


def _blame(error: asyncpg.PostgresError, address: Address) -> Exception:
    # The error's detail would quote the row.
    code, message = error.sqlstate or "", error.args[0]
    if code.startswith(_REFUSALS):
        return ValueError(f"PostgreSQL refused a value: {message}")
    advice = _ADVICE.get(code) or _ADVICE.get(code[:2], "")
    kind = {"40001": Deadlock, "40P01": Deadlock, "55P03": LockTimeout}.get(code, StorageError)
    return kind(f"{address}: {message}. {advice}".rstrip())


@functools.lru_cache(1000)
def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


def _columns(rows: Rows, width: int) -> list[Sequence[Any]]:
    if not rows:
        return [()] * width
    return [escaped(column) if type(column[0]) is str else column for column in zip(*rows, strict=True)]


# PostgreSQL's text cannot hold NUL, and text from outside can. U+FFFF, which is no character, escapes it.


def escaped(values: Iterable[Any]) -> list[Any]:
    return [
        value.replace("\uffff", "\uffff!").replace("\0", "\uffff ") if isinstance(value, str) else value
        for value in values
    ]


def unescaped(values: Iterable[Any]) -> list[Any]:
    return [
        value.replace("\uffff ", "\0").replace("\uffff!", "\uffff") if isinstance(value, str) else value
        for value in values
    ]
