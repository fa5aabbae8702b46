"""One session that writes and whose lock says we are alive, and one that reads and listens.

Because the lock and the commits share a session, an owner that has been found dead cannot commit. It
reconnects under a new name, and owns none of its earlier runs.
"""

import asyncio
import contextlib
import functools
import os
import platform
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, TypeVar

from perdure_storage.errors import StorageError
from perdure_storage.keys import Key
from perdure_storage.postgres import formats, locks, workers
from perdure_storage.postgres.address import Address
from perdure_storage.postgres.connection import CLOSE_TIMEOUT_SECONDS, Connection, Deadlock, LockTimeout
from perdure_storage.postgres.held import HeldRows
from perdure_storage.postgres.notifier import Notifier
from perdure_storage.postgres.search import search
from perdure_storage.records import MemoryRow, Worker
from perdure_storage.sql.batch import Batcher, Job, is_plain, run_all, run_jobs
from perdure_storage.sql.keyring import SETTING, Keyring
from perdure_storage.sql.session import Session, Work
from perdure_storage.sql.store import SqlStore

T = TypeVar("T")


class PostgresStore(SqlStore):
    """A Store in a schema of its own, which processes on any number of machines may share."""

    death_is_certain = False

    def __init__(
        self, address: Address, *, fsync: bool = True, create: bool = True, keys: Sequence[Key] = ()
    ) -> None:
        self.address = address
        self._keyring = Keyring(keys, str(address))
        self._fsync = fsync
        self._create = create
        self._owner = 0
        self._writer: Connection | None = None
        self._reader: Connection | None = None
        self._closed = False
        self._held = HeldRows()
        self._given_up: set[int] = set()
        """Our earlier names. A stalled server process keeps the lock on one, though nobody uses it."""

    @property
    def owner(self) -> int:
        self._notice_loss()
        return self._owner

    async def open(self, agents: Sequence[str] = ()) -> None:
        self._agents = tuple(agents)
        self._begin_anew()
        self._reads = Batcher(self._look)
        self._notifier = Notifier(self.address.schema, self._read)
        try:
            await self._reading(create=self._create)
            if agents:
                await self._writing()
        except BaseException:
            await self.close()
            raise

    async def close(self, linger: Callable[[], None] | None = None) -> None:
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_TIMEOUT_SECONDS):
                    await self._batcher.drain()
                    await self._notifier.close()
                    self._closed = True
                    await self._batcher.drain()
                    await self._reads.drain()
                    for db in filter(None, [self._reader, None if linger else self._writer]):
                        await db.close()
        finally:
            self._closed = True
            if linger and self._writer and not self._writer.lost:
                self._writer.driver.close_after(linger)
                self._writer = None
            for db in filter(None, [self._reader, self._writer]):
                db.driver.terminate()

    async def reap(self) -> int:
        self._notice_loss()
        if self._agents and self._writer is None:
            # Reconnects a worker that has nothing else to write.
            await self._write(lambda db: db.run("SELECT"))
        return await super().reap()

    async def workers(self) -> list[Worker]:
        return [worker for worker in await self._read(workers.live) if worker.id not in self._given_up]

    async def changed(self, *, eager: bool = True) -> None:
        await self._notifier.wait()

    async def probe(self) -> None:
        async def only_asked(db: Session) -> bool:
            if not ((self._reader and self._reader.stand_ins) or self._keyring.would_turn_on):
                return False
            sql = (
                "SELECT pg_is_in_recovery() OR current_setting('default_transaction_read_only') = 'on'"
                " OR NOT has_table_privilege('runs', 'UPDATE')"
            )
            if (await db.rows(sql))[0][0]:
                raise StorageError(f"{self.address} is read-only, at least for this user.")
            return True

        # Where a write would migrate the schema or turn encryption on, we only ask.
        if self._writer or not await self._read(only_asked):
            await super().probe()

    def _notice_loss(self) -> None:
        if self._writer and self._writer.lost and not self._closed:
            self._given_up.add(self._owner)
            self._begin_anew()

    def _begin_anew(self) -> None:
        """Take a new owner name and a new queue, so that no job queued under the old name is committed."""
        self._writer, self._owner = None, int.from_bytes(os.urandom(8)) >> 1
        self._batcher = Batcher(functools.partial(self._transact, self._owner))

    def _write(self, work: Work[T]) -> Awaitable[T]:
        self._notice_loss()
        return self._batcher.submit(work)

    def _write_alone(self, work: Work[T], run_id: str | None = None) -> Awaitable[T]:
        return self._write(locks.Alone(work, run_id))

    async def _write_without_keys(self, work: Work[None]) -> None:
        # On a session of its own, since a batch fails as a whole for lack of a key.
        async with Connection.opening(self.address, fsync=self._fsync) as db:
            await formats.join(db, write=True)
            async with db.transaction():
                await work(db)
            await db.close()

    async def _read(self, work: Work[T]) -> T:
        result: T = await self._reads.submit(work)
        return result

    async def _dead(self, owners: list[int]) -> list[int]:
        others = list(set(owners) - {self.owner} - self._given_up)
        dead = await self._read(lambda db: locks.dead(db, others)) if others else []
        return [*dead, *self._given_up.intersection(owners)]

    async def _search(self, db: Session, scope: str, words: Sequence[str], limit: int) -> list[MemoryRow]:
        return await search(db, scope, words, limit)

    async def _transact(self, owner: int, jobs: list[Job]) -> list[Any]:
        if owner != self.owner:
            raise StorageError(f"{self.address}: the session was lost.")
        db = await self._writing()
        if self._held:
            await self._held.look(db, jobs)
        try:
            return await self._run_unblocked(db, owner, jobs)
        except LockTimeout:
            if not await self._held.look(db, jobs):
                raise
            return await self._run_unblocked(db, owner, jobs)

    async def _run_unblocked(self, db: Connection, owner: int, jobs: list[Job]) -> list[Any]:
        if not self._held:
            return await self._run(db, owner, jobs)
        held = [self._held.blocking(job) for job in jobs]
        free = [job for job, run_id in zip(jobs, held, strict=True) if run_id is None]
        results = iter(await self._run(db, owner, free) if free else [])
        refusal = "{}: another session holds a lock on run {!r}. Try again when it has finished."
        return [
            next(results) if run_id is None else StorageError(refusal.format(self.address, run_id))
            for run_id in held
        ]

    async def _run(self, db: Connection, owner: int, jobs: list[Job]) -> list[Any]:
        for _ in range(locks.DEADLOCK_RETRIES):
            with contextlib.suppress(Deadlock):
                results = await _run_batch(db, self._keyring, owner, jobs)
                self._notifier.announce()
                return results
            await asyncio.sleep(random.uniform(0, 0.05))
        raise StorageError(f"{self.address}: a transaction met one deadlock after another. Try again.")

    async def _look(self, works: list[Any]) -> list[Any]:
        """Reads that arrive together share a snapshot, taken after the last of them was asked for."""
        db = await self._reading(create=False)
        results: list[Any] = []
        while len(results) < len(works):
            try:
                async with _transaction(
                    db, self._keyring, "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"
                ):
                    if db.stand_ins:  # The schema may have been migrated since the last read.
                        await formats.read_as_it_is(db)
                    for work in works[len(results) :]:
                        results.append(await work(db))
            except StorageError:
                raise
            except Exception as refusal:
                results.append(refusal)
        return results

    async def _reading(self, *, create: bool) -> Connection:
        self._refuse_if_closed()
        if self._reader is None or self._reader.lost:
            async with Connection.opening(self.address) as db:
                await formats.join(db, create=create)
                await self._keyring.enter(db)
                await self._notifier.listen(db)
                # The best index for a list of runs depends on the values asked for.
                await db.run("SET plan_cache_mode = force_custom_plan")
                self._refuse_if_closed()
            self._reader = db
        return self._reader

    async def _writing(self) -> Connection:
        self._refuse_if_closed()
        if self._writer is None:
            try:
                async with Connection.opening(self.address, fsync=self._fsync) as db:
                    await formats.join(db, write=True)
                    with db.unhurried():
                        async with db.transaction():
                            await self._keyring.enter(db, writing=True)
                    await locks.hold(db, self._owner)
                    if self._agents:
                        worker = Worker(self._owner, platform.node(), os.getpid(), self._agents)
                        await workers.enrol(db, worker)
                    self._refuse_if_closed()
            except BaseException:
                self._begin_anew()  # The server may hold the lock on this name for a while yet.
                raise
            self._writer = db
        return self._writer

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise StorageError(f"{self.address} has been closed.")


@contextlib.asynccontextmanager
async def _transaction(
    db: Connection, keyring: Keyring, begin: str, *, writing: bool = False
) -> AsyncIterator[None]:
    """Check the keys in the same round trip that begins it."""
    changed = f"SELECT WHERE convert_to({SETTING}, 'UTF8') <> decode('{db.setting.encode().hex()}', 'hex')"
    async with db.transaction(f"{begin}; {changed}") as rows:
        if rows:
            await keyring.enter(db, writing=writing)
        yield


async def _run_batch(db: Connection, keyring: Keyring, owner: int, jobs: list[Job]) -> list[Any]:
    """Try the batch whole, which takes fewer round trips, and job by job only if one is refused."""
    try:
        if all(map(is_plain, jobs)):
            return await run_all(db, owner, jobs)  # One statement, and so a transaction by itself.
        async with _transaction(db, keyring, locks.begin(db, jobs), writing=True):
            await locks.take_rows(db, jobs)
            return await run_all(db, owner, jobs)
    except StorageError:
        raise
    except Exception as refusal:
        if len(jobs) == 1 and not is_plain(jobs[0]):  # A plain one may only have had the wrong key.
            return [refusal]
    async with _transaction(db, keyring, locks.begin(db, jobs), writing=True):
        with contextlib.suppress(ValueError):  # An id that cannot even be sent fails its own job, below.
            await locks.take_rows(db, jobs)
        return await run_jobs(db, owner, jobs)
