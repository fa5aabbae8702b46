"""What the runtime asks of a database. Each verb is one transaction."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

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

if TYPE_CHECKING:
    from perdure_storage.cipher import Cipher


class Store(Protocol):
    """One runtime's connection to a database, and its identity as an owner of runs.

    No verb returns before its transaction is durable. Any may raise `StorageError`, and a
    cancelled or failed write may still have happened.
    """

    @property
    def owner(self) -> int:
        """This store's name in the rows of the runs that it owns. It changes if a session is lost."""

    @property
    def death_is_certain(self) -> bool:
        """Whether an owner that has lost its lock is known to have stopped running."""

    async def open(self, agents: Sequence[str] = ()) -> None:
        """Connect, as a worker for `agents`. A database that is refused is left unchanged."""

    async def close(self, linger: Callable[[], None] | None = None) -> None:
        """Disconnect. With `linger`, count as alive until that blocking function has returned."""

    # Changing runs

    async def create(self, run: NewRun) -> int:
        """Store a new run and return its key, or raise `Exists`."""

    def commit(self, commit: Commit) -> Awaitable[None]:
        """Store a change whole, or raise `Stale` (`Exists` for a child, `Forgotten` for a memory)."""

    async def post(self, post: Post, check: Check) -> Receipt | None:
        """Store a command if `check` returns True, and claim the run if it has no owner.

        If `check` returns a commit, the run is claimed and that commit is made, with nothing left unread.
        `check` sees the run with nothing able to change it, and may raise. It is not asked
        about a repeated message id, and is shown an owned run's unread commands only if the post is
        urgent. Returns None if there is no such run.
        """

    # Owning runs

    async def due(self, wants: Sequence[Want], max_deaths: int) -> dict[str, float]:
        """When each agent's next unowned run wakes, among those with at most `max_deaths`."""

    async def claim(self, want: Want, now: float, limit: int, max_deaths: int) -> list[Stored]:
        """Take up to `limit` unowned runs that are due, longest due first."""

    async def claim_suspect(self, wants: Sequence[Want], now: float, max_deaths: int) -> Stored | None:
        """Take one unowned run with more than `max_deaths` that is due."""

    async def suspects_due(self, wants: Sequence[Want], max_deaths: int) -> float | None:
        """When the next unowned run with more than `max_deaths` wakes."""

    async def owned(self, *, with_unread: bool) -> list[tuple[str, str]]:
        """The id and agent of this owner's runs, or of those with unread commands."""

    async def reap(self) -> int:
        """Free the runs of dead owners, counting a death for each. Returns how many."""

    @property
    def locked_out(self) -> bool:
        """Whether the database has come to need a key that this store lacks. Then only `release` works."""

    async def release(self, keep: Collection[str]) -> None:
        """Free this owner's runs, but for those in `keep`, and count no death."""

    async def wake(self, wants: Sequence[Want], status: str, reasons: Collection[str] | None) -> None:
        """Make due the unowned runs that have this status for one of these reasons, or with None for any."""

    async def set_aside(
        self, run_id: str, status: str, reason: str, message: str, notices: Notices | None = None
    ) -> None:
        """Release a run whose events cannot be read or extended, and say why in its row."""

    async def workers(self) -> list[Worker]:
        """The live runtimes that execute agents."""

    async def changed(self, *, eager: bool = True) -> None:
        """Return once another store may have written since the last return. For one caller at a time.

        Unless `eager`, a store may save CPU by hearing later of writes that follow each other closely.
        """

    # Agents' queues and notifiers, and limits for the whole database

    async def declare(self, agents: Sequence[AgentRow], /) -> None:
        """Store what has changed of these agents, for every process to go by."""

    async def may_be_granted(self, key: int, now: float) -> bool:
        """Whether the run waits for a limit that is due for `grant`."""

    async def permits_due(self) -> float | None:
        """When a limit next needs `grant`."""

    async def grant(self, now: float, news: Callable[[str, bool], bytes]) -> bool:
        """Grant the permits that there is room for, or return False if that must be tried again in a moment.

        `news(purpose, granted)` makes the command that tells a run.
        """

    async def reassign_permits(
        self, own: Collection[str], now: float, news: Callable[[str, bool], bytes]
    ) -> bool:
        """Take permits back from agents that have no worker, and let our own queue again. Whether any did."""

    async def waiting_holders(self, agents: Collection[str]) -> list[str]:
        """These agents' runs that wait for another run, and hold a place in a queue that some run wants."""

    async def holders_before(self, run_id: str) -> list[str]:
        """The holders of the queue that the run waits in, if it can get no place until one of them ends."""

    async def post_unless_moved(
        self, rows: Sequence[RunRow], bodies: Mapping[str, bytes], now: float
    ) -> bool:
        """Post a command to each run by id, unless any of `rows` has had a commit or a command since."""

    async def key_holder(self, hash_: str) -> str | None:
        """The id of the run whose call holds that business key."""

    # Schedules

    async def schedules(self) -> list[ScheduleRow]:
        """All of them, by id, without their bodies."""

    async def schedules_of(self, agent: str, after: str) -> list[ScheduleRow]:
        """The agent's next few by id, with their bodies."""

    async def revise_schedule(
        self, schedule_id: str, change: Callable[[ScheduleRow | None], Revision]
    ) -> Revision:
        """Store what `change` makes of the row, which nothing else can change meanwhile. It may raise.

        A run that the schedule has started before is left out. Another run with that id raises `Exists`.
        """

    async def delete_schedule(self, schedule_id: str) -> None: ...

    async def schedules_due(self, agents: Collection[str]) -> float | None:
        """When a schedule of these agents next needs `fire`."""

    async def fire(
        self, agents: Collection[str], now: float, tick: Callable[[ScheduleRow, bool], Revision]
    ) -> list[NewRun] | None:
        """Revise some schedules that are due, and return the runs that they started. None if none was free.

        `tick` is also told whether a run that the schedule must wait for has not ended: any of its runs, or
        only the `awaited` one if they may overlap. A tick whose run id is taken counts as skipped.
        """

    # Health

    async def probe(self) -> None:
        """Raise unless the database can be written. It changes nothing, and never migrates."""

    async def neglect(self, before: float) -> Neglect:
        """What is standing still. Work is overdue if it was due by `before`."""

    # Reading

    async def load(self, run_id: str, known: int | None = None, /) -> Stored | None:
        """If its `seq` is the `known` one, it comes without its head, its events and its tags."""

    async def rows(self, run_ids: Sequence[str]) -> list[RunRow]:
        """The rows of those runs that exist, in no order."""

    async def runs(self, where: Filter) -> list[RunRow]: ...

    async def events(
        self,
        run_id: str,
        after: int = 0,
        until: int | None = None,
        kinds: Collection[str] = (),
        limit: int | None = None,
    ) -> list[EventRow]:
        """In order, those with `after < seq <= until`, of any of `kinds` if some are given."""

    async def tail(
        self, run_id: str, after: int, kinds: Collection[str], limit: int
    ) -> tuple[RunRow, list[EventRow]] | None:
        """A run's row and a page of its events, as of one moment. None if there is no such run."""

    async def events_at(self, run_id: str, seqs: Sequence[int]) -> list[EventRow]: ...

    async def log(self, run_id: str, log: str, start: int, stop: int) -> list[bytes]:
        """The bodies at positions `start <= position < stop`."""

    async def blobs(self, hashes: Collection[str]) -> dict[str, bytes]: ...

    async def request(self, request_id: str) -> RequestRow | None: ...

    async def requests(
        self,
        run_id: str | None,
        limit: int | None = None,
        tags: Mapping[str, str] | None = None,
        roles: Collection[str] | None = None,
    ) -> list[RequestRow]:
        """The open requests, oldest first, of a run and its descendants or of all runs.

        `tags` keeps those of runs that have or inherit them, and `roles` those that name one as approvers.
        """

    async def tags(self, run_ids: Collection[str]) -> dict[str, dict[str, str]]:
        """Each run's own and inherited tags."""

    # Memory

    async def remember(self, memory: MemoryRow, /) -> None:
        """Store it, in place of any with the same scope and name."""

    async def forget(self, scope: str, name: str) -> bool: ...

    async def recall(self, scope: str, name: str) -> MemoryRow | None: ...

    async def memories(self, scope: str, words: Sequence[str] | None, limit: int) -> list[MemoryRow]:
        """A scope's best matches for any of `words`, or with None its newest memories."""

    # Encryption. All other verbs take and give plain values.

    @property
    def cipher(self) -> "Cipher | None":
        """For what is kept outside the database. With keys, there is one once this store has written."""

    async def encryption(self) -> Encryption | None:
        """None if this store has no keys."""

    async def altered(self) -> list[str]:
        """Where each encrypted value is that fails its check."""

    async def rekey(self) -> Rekeyed:
        """Make the first key current and bring every value under it, in many short transactions."""

    # Upkeep

    async def aged(self, until: float, after: int, limit: int) -> list[Aged]:
        """The runs that had ended by `until` and whose key is above `after`, in the order of their keys."""

    async def last_use(self, run_id: str) -> Use | None:
        """Of its ancestors, its descendants and the forks that can reach it, the one that ends last."""

    async def discard(self, discards: Sequence[Discard], now: float) -> list[bool]:
        """Whether each was done. Large values that no run refers to any more go too."""

    async def tombstones(self, until: float) -> int:
        """How many were made by `until`."""

    async def is_tombstone(self, run_id: str) -> bool:
        """Whether the id is that of a run that has been removed, and is not free again."""

    async def free_id(self, run_id: str) -> bool:
        """Remove its tombstone, and say whether there was one."""

    async def free_ids(self, until: float, limit: int) -> int:
        """Remove up to `limit` of those tombstones, and return how many."""

    async def family(self, tags: Mapping[str, str], run_ids: Sequence[str]) -> list[RunRow]:
        """The runs with those tags or ids, their children, forks and notices, and so on. Oldest first."""

    async def erase(self, rows: Sequence[RunRow], now: float, free_ids: bool) -> list[str]:
        """Remove these runs in order, leaving tombstones with only a hash of the id. Returns those that went.

        A run stays if it is owned, is no longer as in its row, or still has a child, a fork or a notice.
        """

    async def erase_ids(self, run_ids: Sequence[str], free_ids: bool) -> None:
        """Reduce the tombstones of runs that were removed earlier to a hash of the id, or free them."""

    async def count_memories(self, scope: str) -> int: ...

    async def erase_memories(self, scope: str, limit: int) -> int:
        """Remove up to `limit` of that scope's memories, and return how many."""

    async def compact_memory_index(self) -> None:
        """Leave no word of a removed memory in the search index, where that is up to us."""

    async def compact(self, max_bytes: float) -> bool:
        """Rewrite the database, so that no fragment of a removed row stays. Other writers wait meanwhile.

        False if it is larger than `max_bytes`, or if that is not up to us.
        """

    async def reclaim(self) -> None:
        """Give back the space of what was discarded, and leave no copy of it, where that is up to us."""

    async def usage(self, tags: Mapping[str, str] | None = None) -> Usage:
        """What all runs have spent, discarded ones included; or the runs that have or inherit these tags."""

    async def totals(self, tags: Mapping[str, str]) -> list[Total]:
        """The counts of all runs, or of those that have or inherit these tags."""

    async def limits(self, tags: Mapping[str, str]) -> list[LimitLoad]:
        """Who holds and who waits for each shared limit: of all runs, or of those with these tags."""

    async def links(self, key: int) -> list[str]:
        """The hashes of the large values and the artifacts that a run holds."""

    async def faults(self) -> list[str]:
        """What the database's own check of its files finds."""

    async def backup(self, path: str, parking: Parking) -> Backup:
        """Copy the database as of one instant to a new file, while others go on writing."""
