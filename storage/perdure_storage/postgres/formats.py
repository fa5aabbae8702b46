"""Checking that a schema is ours, reading it in an older format, and migrating it."""

import itertools

from perdure_storage.errors import StorageError
from perdure_storage.postgres import changes, locks, schema, workers
from perdure_storage.postgres.connection import CONNECTED, MIGRATING, WRITING, Connection, Deadlock
from perdure_storage.sql import backfill

# Older code checks the format only as it connects. So each session says which format it writes, and the
# tables refuse any other. The condition is in the trigger, so that a good write calls no function.
_REFUSE = """
CREATE FUNCTION refuse_other_formats() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    RAISE 'The database has storage format {0}, and this session does not write it. Upgrade Perdure'
        USING HINT = 'To change rows by hand, first SET perdure.format = {0}.';
END $$
"""
_FENCE = """
CREATE TRIGGER format_fence BEFORE INSERT OR UPDATE OR DELETE ON {1} FOR EACH STATEMENT
    WHEN (current_setting('perdure.format', true) IS DISTINCT FROM '{0}')
    EXECUTE FUNCTION refuse_other_formats()
"""


async def join(db: Connection, *, create: bool = False, write: bool = False) -> None:
    """Make ready a store's session: the schema is ours, and no copy can fill it while the session lasts.

    Only a session that will write migrates.
    """
    [(free,)] = await db.rows(f"SELECT pg_try_advisory_lock_shared({db.advisory(CONNECTED)})")
    if not free:
        raise StorageError(f"Runs are being copied to {db.address}. Try again when the copy has finished.")
    await declare(db)
    if not (found := await _format(db)):
        if not create:
            raise StorageError(f"No runtime has used {db.address} yet. Check the database and the schema.")
    elif source := await db.rows("SELECT value FROM settings WHERE name = 'arriving_from'"):
        raise StorageError(
            f"The copy of {source[0][0]} to {db.address} was cut short. Run the same copy again to finish it."
        )
    if not found or (write and found < _newest()):
        await _migrate_alone(db)
    elif found < _newest():
        await read_as_it_is(db)


async def declare(db: Connection) -> None:
    """Say which format this session writes."""
    await db.run(f"SET perdure.format = {_newest()}")


async def read_as_it_is(db: Connection) -> None:
    """Have the session's queries see the newest format, whichever the schema has at this moment."""
    db.stand_ins = ""
    if missing := schema.MIGRATIONS[await _format(db) :]:
        db.stand_ins = changes.stand_ins(itertools.chain(*missing), db.address.schema, await _columns(db))


async def migrate(db: Connection) -> None:
    """Create the schema or bring it up to date, in the caller's transaction. Others who try wait for it."""
    [(lock_timeout,)] = await db.rows("SHOW lock_timeout")
    await db.run(
        "SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;"
        f" SELECT pg_advisory_xact_lock({db.advisory(MIGRATING)});"
        f" SET LOCAL lock_timeout = '{lock_timeout}'"
    )
    if (found := await _format(db)) == _newest():
        return
    if found:
        await _take_over(db, found)
    # "IF NOT EXISTS" would ask for the right to create schemas, even where one has been made for us.
    elif not await db.rows("SELECT FROM pg_namespace WHERE nspname = ?", db.address.schema):
        await db.run(f'CREATE SCHEMA "{db.address.schema}"')
    for version, migration in enumerate(schema.MIGRATIONS[found:], found + 1):
        for change in migration:
            await db.run(str(change))
        await db.run("INSERT INTO perdure_format (version) VALUES (?)", version)
    if found == 1:
        await backfill.fill(db)
    await db.run(_REFUSE.format(_newest()))
    await db.run(";".join(_FENCE.format(_newest(), table) for table in await _columns(db)))


async def _migrate_alone(db: Connection) -> None:
    for retries_left in reversed(range(locks.DEADLOCK_RETRIES)):
        try:
            with db.unhurried():
                async with db.transaction():
                    await migrate(db)
            return
        except Deadlock:  # With a reader, which locks the tables in an order of its own.
            if not retries_left:
                raise


async def _take_over(db: Connection, found: int) -> None:
    """Refuse if a worker of the older format is up. Otherwise keep all that write it out until the commit."""
    await db.run("LOCK workers IN EXCLUSIVE MODE")
    if live := await workers.live(db):
        names = ", ".join(sorted({f"process {worker.pid} on {worker.host}" for worker in live}))
        raise StorageError(
            f"{db.address} has storage format {found}, and cannot be migrated to format {_newest()} while"
            f" an older Perdure works on it: {names}. Stop the older workers, and try again."
        )
    await db.run(f"SELECT pg_advisory_xact_lock({db.advisory(WRITING)})")
    await db.run("DROP FUNCTION IF EXISTS refuse_other_formats CASCADE")
    # An older client owns a run while it applies a command, and could never commit its release.
    await db.run(
        "UPDATE runs SET owner = NULL, wake_at = 0"
        " WHERE owner IS NOT NULL AND NOT pg_try_advisory_xact_lock_shared(owner)"
    )


async def _columns(db: Connection) -> dict[str, list[str]]:
    """The names of each table's columns."""
    found = await db.rows(
        "SELECT relname::text, array_agg(attname::text ORDER BY attnum)"
        " FROM pg_class c JOIN pg_attribute ON attrelid = c.oid"
        " WHERE relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = ?)"
        " AND relkind = 'r' AND attnum > 0 AND NOT attisdropped GROUP BY 1 ORDER BY 1",
        db.address.schema,
    )
    return dict(found)


def _newest() -> int:
    return len(schema.MIGRATIONS)


async def _format(db: Connection) -> int:
    """0 for a schema that is empty or missing. Raises if it holds what this Perdure cannot read."""
    [(tables, ours)] = await db.rows(
        "SELECT count(*), bool_or(relname = 'perdure_format') FROM pg_class"
        " WHERE relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = ?)",
        db.address.schema,
    )
    if not tables:
        return 0
    if not ours:
        raise StorageError(
            f"The schema {db.address.schema} of {db.address} holds another program's tables."
            " Give Perdure a schema of its own, with ?schema=name."
        )
    [(version,)] = await db.rows(f'SELECT max(version) FROM "{db.address.schema}".perdure_format')
    if version > _newest():
        raise StorageError(
            f"{db.address} has storage format {version}, and this Perdure reads format {_newest()}."
            " Upgrade Perdure."
        )
    return int(version)
