"""The Store protocol over any database that can lend a Session."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from perdure_storage.errors import StorageError
from perdure_storage.records import (
    Aged,
    AgentRow,
    Backup,
    Check,
    Commit,
    Discard,
    Encryption,
    EventRow,
    Filter,
    LimitLoad,
    MemoryRow,
    Neglect,
    NewRun,
    Notices,
    Parking,
    Post,
    Receipt,
    Rekeyed,
    RequestRow,
    Revision,
    RunRow,
    ScheduleRow,
    Stored,
    Total,
    Usage,
    Use,
    Want,
    Worker,
)
from perdure_storage.sql import (
    agents,
    claims,
    commits,
    delivery,
    erasure,
    granting,
    health,
    holders,
    listing,
    memory,
    once,
    queries,
    schedules,
    totals,
    upkeep,
)
from perdure_storage.sql.batch import Batcher
from perdure_storage.sql.keyring import Keyring
from perdure_storage.sql.session import Session, Work

if TYPE_CHECKING:
    from perdure_storage.cipher import Cipher

T = TypeVar("T")


class SqlStore(ABC):
    """Binds each verb to a transaction. A subclass brings connections, liveness and search."""

    _batcher: Batcher
    _keyring: Keyring

    @property
    @abstractmethod
    def owner(self) -> int: ...

    @abstractmethod
    async def _read(self, work: Work[T]) -> T:
        """Run `work` on one consistent snapshot."""

    @abstractmethod
    async def _write_without_keys(self, work: Work[None]) -> None:
        """Run `work` in a transaction of its own, whatever keys the database calls for."""

    @abstractmethod
    async def _dead(self, owners: list[int]) -> list[int]:
        """Those of `owners` that no longer hold their lock."""

    @abstractmethod
    async def _search(self, db: Session, scope: str, words: Sequence[str], limit: int) -> list[MemoryRow]: ...

    @abstractmethod
    async def workers(self) -> list[Worker]: ...

    async def _owners(self) -> list[int]:
        return await self._read(claims.owners)

    def _write(self, work: Work[T]) -> Awaitable[T]:
        return self._batcher.submit(work)

    def _write_alone(self, work: Work[T], run_id: str | None = None) -> Awaitable[T]:
        """Run `work` while other stores can make only plain commits to that run, or with None to any run.

        SQLite has one writer at a time, so by default this is an ordinary write.
        """
        return self._write(work)

    async def create(self, run: NewRun) -> int:
        return await self._write(lambda db: commits.create(db, self.owner, run))

    def commit(self, commit: Commit) -> Awaitable[None]:
        return self._batcher.submit(commit)

    async def post(self, post: Post, check: Check) -> Receipt | None:
        return await self._write_alone(lambda db: commits.post(db, self.owner, post, check), post.run_id)

    async def due(self, wants: Sequence[Want], max_deaths: int) -> dict[str, float]:
        return await self._read(lambda db: claims.due(db, wants, max_deaths))

    async def claim(self, want: Want, now: float, limit: int, max_deaths: int) -> list[Stored]:
        return await self._write(lambda db: claims.claim(db, self.owner, want, now, limit, max_deaths))

    async def claim_suspect(self, wants: Sequence[Want], now: float, max_deaths: int) -> Stored | None:
        return await self._write(lambda db: claims.claim_suspect(db, self.owner, wants, now, max_deaths))

    async def suspects_due(self, wants: Sequence[Want], max_deaths: int) -> float | None:
        found = await self._read(lambda db: claims.suspects(db, wants, max_deaths))
        return min((wake_at for wake_at, _ in found), default=None)

    async def owned(self, *, with_unread: bool) -> list[tuple[str, str]]:
        return await self._read(lambda db: claims.owned(db, self.owner, with_unread))

    async def reap(self) -> int:
        dead = await self._dead(await self._owners())
        return await self._write(lambda db: claims.free(db, dead)) if dead else 0

    async def release(self, keep: Collection[str]) -> None:
        owner = self.owner
        await self._write_without_keys(lambda db: claims.release(db, owner, keep))

    async def wake(self, wants: Sequence[Want], status: str, reasons: Collection[str] | None) -> None:
        if (reasons is None or reasons) and await self.runs(Filter([status], limit=1)):
            await self._write(lambda db: claims.wake(db, wants, status, reasons))

    async def set_aside(
        self, run_id: str, status: str, reason: str, message: str, notices: Notices | None = None
    ) -> None:
        async def work(db: Session) -> None:
            key = await claims.set_aside(db, self.owner, run_id, status, reason, message)
            if key and notices:
                await commits.announce(db, self.owner, key, notices)

        await self._write(work)

    async def declare(self, rows: Sequence[AgentRow]) -> None:
        if changed := await self._read(lambda db: agents.changed(db, rows)):
            await self._write_alone(lambda db: agents.declare(db, changed))

    async def may_be_granted(self, key: int, now: float) -> bool:
        return await self._read(lambda db: granting.is_due_for(db, key, now))

    async def permits_due(self) -> float | None:
        return await self._read(granting.due)

    async def grant(self, now: float, news: granting.News) -> bool:
        return await self._write(lambda db: granting.grant(db, now, news))

    async def reassign_permits(self, own: Collection[str], now: float, news: granting.News) -> bool:
        others, asleep = await self._read(lambda db: granting.neglected(db, own))
        served = {agent for worker in await self.workers() for agent in worker.agents} if others else set()
        if not ((unserved := set(others) - served) or asleep):
            return False
        await self._write(lambda db: granting.reassign(db, own, unserved, now, news))
        return True

    async def waiting_holders(self, agents: Collection[str]) -> list[str]:
        return await self._read(lambda db: holders.waiting(db, agents))

    async def holders_before(self, run_id: str) -> list[str]:
        return await self._read(lambda db: holders.before(db, run_id))

    async def post_unless_moved(
        self, rows: Sequence[RunRow], bodies: Mapping[str, bytes], now: float
    ) -> bool:
        return await self._write_alone(lambda db: delivery.deliver_unless_moved(db, now, bodies, rows))

    async def key_holder(self, hash_: str) -> str | None:
        return await self._read(lambda db: once.holder(db, hash_))

    async def schedules(self) -> list[ScheduleRow]:
        return await self._read(schedules.listing)

    async def schedules_of(self, agent: str, after: str) -> list[ScheduleRow]:
        return await self._read(lambda db: schedules.of_agent(db, agent, after))

    async def revise_schedule(
        self, schedule_id: str, change: Callable[[ScheduleRow | None], Revision]
    ) -> Revision:
        return await self._write(lambda db: schedules.revise(db, self.owner, schedule_id, change))

    async def delete_schedule(self, schedule_id: str) -> None:
        await self._write(lambda db: schedules.delete(db, schedule_id))

    async def schedules_due(self, agents: Collection[str]) -> float | None:
        return await self._read(lambda db: schedules.due(db, agents))

    async def fire(
        self, agents: Collection[str], now: float, tick: Callable[[ScheduleRow, bool], Revision]
    ) -> list[NewRun] | None:
        return await self._write(lambda db: schedules.fire(db, self.owner, agents, now, tick))

    async def probe(self) -> None:
        await self._write(lambda db: health.probe(db, self.owner))

    async def neglect(self, before: float) -> Neglect:
        served = {agent for worker in await self.workers() for agent in worker.agents}
        return await self._read(lambda db: health.neglect(db, served, before))

    async def load(self, run_id: str, known: int | None = None, /) -> Stored | None:
        return await self._read(lambda db: queries.load(db, run_id, known))

    async def rows(self, run_ids: Sequence[str]) -> list[RunRow]:
        return await self._read(lambda db: queries.rows(db, run_ids))

    async def runs(self, where: Filter) -> list[RunRow]:
        if where.search and not await self._read(totals.are_kept):
            raise StorageError(
                "This database has storage format 1, which cannot be searched."
                " It is migrated and indexed when this Perdure first writes to it."
            )
        return await self._read(lambda db: listing.runs(db, where))

    async def events(
        self,
        run_id: str,
        after: int = 0,
        until: int | None = None,
        kinds: Collection[str] = (),
        limit: int | None = None,
    ) -> list[EventRow]:
        return await self._read(lambda db: queries.events(db, run_id, after, until, kinds, limit))

    async def tail(
        self, run_id: str, after: int, kinds: Collection[str], limit: int
    ) -> tuple[RunRow, list[EventRow]] | None:
        return await self._read(lambda db: queries.tail(db, run_id, after, kinds, limit))

    async def events_at(self, run_id: str, seqs: Sequence[int]) -> list[EventRow]:
        return await self._read(lambda db: queries.events_at(db, run_id, seqs))

    async def log(self, run_id: str, log: str, start: int, stop: int) -> list[bytes]:
        return await self._read(lambda db: queries.log(db, run_id, log, start, stop))

    async def blobs(self, hashes: Collection[str]) -> dict[str, bytes]:
        return await self._read(lambda db: queries.blobs(db, hashes))

    async def request(self, request_id: str) -> RequestRow | None:
        return await self._read(lambda db: queries.request(db, request_id))

    async def requests(
        self,
        run_id: str | None,
        limit: int | None = None,
        tags: Mapping[str, str] | None = None,
        roles: Collection[str] | None = None,
    ) -> list[RequestRow]:
        return await self._read(lambda db: queries.requests(db, run_id, limit, tags or {}, roles))

    async def tags(self, run_ids: Collection[str]) -> dict[str, dict[str, str]]:
        return await self._read(lambda db: queries.tags(db, run_ids))

    async def remember(self, row: MemoryRow, /) -> None:
        await self._write(lambda db: memory.remember(db, row))

    async def forget(self, scope: str, name: str) -> bool:
        return await self._write(lambda db: memory.forget(db, scope, name))

    async def recall(self, scope: str, name: str) -> MemoryRow | None:
        return await self._read(lambda db: memory.recall(db, scope, name))

    async def memories(self, scope: str, words: Sequence[str] | None, limit: int) -> list[MemoryRow]:
        if words is None:
            return await self._read(lambda db: memory.newest(db, scope, limit))
        if not words:
            return []

        async def search(db: Session) -> list[MemoryRow] | memory.SealedScope:
            return await (
                memory.sealed_scope(db, scope) if db.cipher else self._search(db, scope, words, limit)
            )

        found = await self._read(search)
        return found if isinstance(found, list) else await memory.scan(found, words, limit)

    async def aged(self, until: float, after: int, limit: int) -> list[Aged]:
        return await self._read(lambda db: upkeep.aged(db, until, after, limit))

    async def last_use(self, run_id: str) -> Use | None:
        return await self._read(lambda db: upkeep.last_use(db, run_id))

    async def discard(self, discards: Sequence[Discard], now: float) -> list[bool]:
        return await self._write_alone(lambda db: upkeep.discard(db, discards, now))

    async def family(self, tags: Mapping[str, str], run_ids: Sequence[str]) -> list[RunRow]:
        return await self._read(lambda db: erasure.family(db, tags, run_ids))

    async def erase(self, rows: Sequence[RunRow], now: float, free_ids: bool) -> list[str]:
        return await self._write_alone(lambda db: erasure.erase(db, rows, now, free_ids))

    async def erase_ids(self, run_ids: Sequence[str], free_ids: bool) -> None:
        if run_ids:
            await self._write_alone(lambda db: erasure.erase_ids(db, run_ids, free_ids))

    async def count_memories(self, scope: str) -> int:
        return await self._read(lambda db: erasure.count_memories(db, scope))

    async def erase_memories(self, scope: str, limit: int) -> int:
        return await self._write(lambda db: erasure.erase_memories(db, scope, limit))

    async def tombstones(self, until: float) -> int:
        return await self._read(lambda db: upkeep.tombstones(db, until))

    async def is_tombstone(self, run_id: str) -> bool:
        return await self._read(lambda db: upkeep.is_tombstone(db, run_id))

    async def free_id(self, run_id: str) -> bool:
        return await self._write(lambda db: upkeep.free_id(db, run_id))

    async def free_ids(self, until: float, limit: int) -> int:
        return await self._write(lambda db: upkeep.free_ids(db, until, limit))

    async def usage(self, tags: Mapping[str, str] | None = None) -> Usage:
        return await self._read(lambda db: upkeep.usage(db, tags or {}))

    async def totals(self, tags: Mapping[str, str]) -> list[Total]:
        return await self._read(lambda db: totals.totals(db, tags))

    async def limits(self, tags: Mapping[str, str]) -> list[LimitLoad]:
        return await self._read(lambda db: totals.limits(db, tags))

    async def links(self, key: int) -> list[str]:
        return await self._read(lambda db: upkeep.links(db, key))

    @property
    def cipher(self) -> "Cipher | None":
        return self._keyring.latest

    @property
    def locked_out(self) -> bool:
        return self._keyring.locked_out

    async def encryption(self) -> Encryption | None:
        if not self._keyring.keys:
            return None
        from perdure_storage.sql import rekey

        async def work(db: Session) -> Encryption:
            return db.cipher.record if db.cipher else Encryption("", plain=await rekey.holds_data(db))

        return await self._read(work)

    async def altered(self) -> list[str]:
        if not self._keyring.keys:
            return []
        from perdure_storage.sql import rekey

        return await rekey.altered(self._read)

    async def rekey(self) -> Rekeyed:
        if not self._keyring.keys:
            raise StorageError(
                "A rekey needs a key. Make one with `perdure keygen`, and give it in keys= or PERDURE_KEYS."
            )
        from perdure_storage.sql import rekey

        return await rekey.rekey(self._keyring.keys[0], self._write, self._write_alone, self._scour)

    async def _scour(self, plain: bool) -> None:
        """Leave no copy of what a rekey has replaced, which may have been `plain`."""
        if plain:
            await self.compact_memory_index()
            await self.compact(float("inf"))
        await self.reclaim()

    # These apply only to SQLite, since a server looks after its own files.

    async def reclaim(self) -> None:
        return None

    async def compact_memory_index(self) -> None:
        return None

    async def compact(self, max_bytes: float) -> bool:
        return False

    async def faults(self) -> list[str]:
        return []

    async def backup(self, path: str, parking: Parking) -> Backup:
        raise StorageError("backup() copies a SQLite file. Back up PostgreSQL with pg_dump.")
