"""Removing all that is stored about someone, on request.

Nothing records how far an erasure has come. Every run is cancelled before any is removed, and a run goes only
after those that are found through it. So the same call always finds what an interrupted one has left.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from perdure.core import events as e
from perdure.core import messages as m
from perdure.core.operations import Reason
from perdure.core.status import Status
from perdure.engine import inbox
from perdure.engine.engine import Engine
from perdure.errors import InvalidValue, NotFound
from perdure.scheduling.rules import tags_of
from perdure.scheduling.runs import TAG as SCHEDULE_TAG
from perdure.stored import reading
from perdure.stored.creation import Tags, checked_tags
from perdure.upkeep import prune
from perdure.values.text import checked_name
from perdure_storage.records import NO_LIMIT, NOTICE_TAG, Filter, RunRow, ScheduleRow
from perdure_storage.store import Store

_log = logging.getLogger("perdure.storage")

BATCH_MEMORIES = 500
ALWAYS_COMPACT_BYTES = 8 * 2**20
"""A database up to this size is rewritten so quickly that nobody need ask for it."""
PATIENCE_SECONDS = 5.0
"""How long to wait, while nothing goes, for workers to let go of the cancelled runs."""
RETRY_SECONDS = 0.05

_CANCEL = m.Cancel(Reason("cancelled", "The run is being erased."))
_IN_USE = "A worker has not let go of it yet. Erase again."
_FRAGMENTS = (
    "Pieces of the erased data may still be readable in unused parts of the database's files. To clear them"
    " on SQLite, erase again with compact=True (--compact). On PostgreSQL, run VACUUM FULL ANALYZE."
)


class Erased(Struct, frozen=True):
    """The ids of the `runs` and `schedules` that went, and how many `memories` did.

    `kept` gives a reason for each run that had to stay, and for each other run that is known to hold copies.
    `warning` is None unless unused parts of the database's files may still hold fragments of the data.
    Then it says how to clear them.
    """

    runs: list[str]
    kept: dict[str, str]
    schedules: list[str]
    memories: int
    warning: str | None


async def erase(
    engine: Engine,
    tags: Tags | None,
    run_ids: Iterable[str] | None,
    memory: Iterable[str] | None,
    *,
    free_ids: bool,
    compact: bool,
    dry_run: bool,
) -> Erased:
    tags, ids, scopes = checked_tags(tags), _names(run_ids, "A run's id"), _names(memory, "A memory's scope")
    if not (tags or ids or scopes):
        raise InvalidValue("Say what to erase: give tags, run ids or memory scopes.")
    if tags and ids:
        raise InvalidValue("Erase by tags or by run ids, not both. For both sets of runs, erase twice.")
    store = engine.store
    schedules = await _erase_schedules(store, tags, dry_run)  # First, so that they start no more runs.
    runs = _Runs(engine, free_ids, dry_run)
    await runs.erase(tags, ids)
    memories = await _erase_memories(store, scopes, dry_run)  # Last, so that no run adds another.
    warning = None
    if not dry_run:
        await store.erase_ids(ids, free_ids)
        compacted = await store.compact(math.inf if compact else ALWAYS_COMPACT_BYTES)
        await store.reclaim()
        if not compacted:
            _log.warning(warning := _FRAGMENTS)
    return Erased(runs.gone, runs.copies() | runs.kept, schedules, memories, warning)


def _names(given: Iterable[str] | None, what: str) -> list[str]:
    names = [given] if isinstance(given, str) else given or ()
    return list(dict.fromkeys(checked_name(name, what) for name in names))


async def _erase_schedules(store: Store, tags: Mapping[str, str], dry_run: bool) -> list[str]:
    found = [row.id for row in await store.schedules() if _matches(row, tags)] if tags else []
    for schedule_id in () if dry_run else found:
        await store.delete_schedule(schedule_id)
    return found


def _matches(schedule: ScheduleRow, tags: Mapping[str, str]) -> bool:
    """Whether every run that it starts has these tags."""
    return tags.items() <= ({SCHEDULE_TAG: schedule.id} | tags_of(schedule)).items()


async def _erase_memories(store: Store, scopes: Sequence[str], dry_run: bool) -> int:
    if dry_run:
        return sum([await store.count_memories(scope) for scope in scopes])
    count = 0
    for scope in scopes:
        while erased := await store.erase_memories(scope, BATCH_MEMORIES):
            count += erased
    if scopes:  # Even if none was left: an interrupted erasure may have removed them.
        await store.compact_memory_index()
    return count


class _Runs:
    """Works in rounds, since a run may spawn, be forked or send a notice until it has been cancelled."""

    def __init__(self, engine: Engine, free_ids: bool, dry_run: bool) -> None:
        self._engine, self._store, self._free_ids, self._dry_run = engine, engine.store, free_ids, dry_run
        self.gone: list[str] = []
        self.kept: dict[str, str] = {}
        self._holders: dict[str, dict[str, str]] = {}
        """For each matching run, the other runs that hold copies of its data, and why."""
        self._cancelled: set[str] = set()

    async def erase(self, tags: Mapping[str, str], ids: Sequence[str]) -> None:
        give_up = time.monotonic() + PATIENCE_SECONDS
        while True:
            rows, before = await self._store.family(tags, ids), len(self.gone)
            self.kept = await self._needed_by_parents(rows)
            doomed = [row for row in rows if row.id not in self.kept]
            if not self._dry_run:
                await self._cancel(doomed)
            await self._remove(doomed, {row.id for row in rows})
            if len(self.gone) > before:
                give_up = time.monotonic() + PATIENCE_SECONDS
            if self._dry_run or _IN_USE not in self.kept.values() or time.monotonic() > give_up:
                return
            await asyncio.sleep(RETRY_SECONDS)

    def copies(self) -> dict[str, str]:
        gone = set(self.gone)
        found = (pair for run_id in self.gone for pair in self._holders[run_id].items())
        return {holder: why for holder, why in found if holder not in gone}

    async def _needed_by_parents(self, rows: Sequence[RunRow]) -> dict[str, str]:
        """The runs whose parent goes on. They are not even cancelled, or it might do their work again."""
        outside = {row.parent for row in rows if row.parent} - {row.id for row in rows}
        live = {row.id for row in await self._store.rows(sorted(outside)) if not _at_rest(row)}
        needed = {}
        for row in rows:
            if row.parent in live:
                needed[row.id] = f"Its parent {row.parent!r} has not ended. Let that end, or erase it too."
                live.update(() if _at_rest(row) else [row.id])
        return needed

    async def _cancel(self, rows: Sequence[RunRow]) -> None:
        """A generation at a time, so that no parent sees its child cancelled and makes up for it."""
        if any(row.owner for row in rows):
            await self._store.reap()
        waiting = {row.id: row for row in rows if not _at_rest(row)}
        while eldest := [row for row in waiting.values() if row.parent not in waiting]:
            for start in range(0, len(eldest), prune.BATCH_RUNS):
                await asyncio.gather(*map(self._cancel_one, eldest[start : start + prune.BATCH_RUNS]))
            for row in eldest:
                del waiting[row.id]

    async def _cancel_one(self, row: RunRow) -> None:
        if row.owner and row.id in self._cancelled:
            return
        self._cancelled.add(row.id)
        with contextlib.suppress(NotFound, reading.Damaged):
            # If it has ended, this still makes it read its inbox, where another run may wait for an answer.
            await inbox.post(self._engine, row.id, _CANCEL, regardless=True)

    async def _remove(self, rows: Sequence[RunRow], matching: set[str]) -> None:
        batch: list[RunRow] = []
        for row in reversed(rows):  # A run is newer than the one that it is found through.
            if row.id not in self.kept and (current := await self._removable(row.id)):
                self._holders[row.id] = await self._holders_of(current, matching)
                batch.append(current)
            if row.id in self.kept:
                for source in matching & {row.parent, row.origin, row.tags.get(NOTICE_TAG)}:
                    self.kept.setdefault(source, f"{row.id!r} is kept, and must go first. Erase again.")
            if len(batch) >= prune.BATCH_RUNS or sum(each.seq for each in batch) >= prune.BATCH_EVENTS:
                await self._flush(batch)
        await self._flush(batch)

    async def _removable(self, run_id: str) -> RunRow | None:
        """The run's row, unless it has gone or must be kept."""
        if (stored := await self._store.load(run_id)) is None:
            return None
        row = stored.row
        try:
            doubtful, settled = prune.doubtful(stored), _at_rest(row) or row.reason == "damaged"
        except reading.Damaged:  # It can never end, nor make another call.
            doubtful, settled = None, True
        if doubtful and doubtful.status == "started":
            self.kept[run_id] = f"Its call of {doubtful.intent.name} is in flight. Erase again after that."
        elif doubtful:
            self.kept[run_id] = (
                f"The outcome of its call of {doubtful.intent.name} is not known."
                f" Resolve effect {doubtful.id!r}, and erase again."
            )
        elif not self._dry_run and (row.owner or not settled):
            self.kept[run_id] = _IN_USE
        return None if run_id in self.kept else row

    async def _flush(self, batch: list[RunRow]) -> None:
        gone = ids = [row.id for row in batch]
        if batch and not self._dry_run:
            gone = await self._store.erase(batch, self._engine.clock.now(), self._free_ids)
        self.gone += gone
        self.kept |= dict.fromkeys(set(ids) - set(gone), _IN_USE)
        batch.clear()

    async def _holders_of(self, row: RunRow, matching: set[str]) -> dict[str, str]:
        holders = {}
        with contextlib.suppress(ValueError):  # A damaged event.
            for event_row in await self._store.events(row.id, kinds=[e.RunWatched.kind]):
                event = e.decode(event_row.kind, event_row.body)
                assert isinstance(event, e.RunWatched)
                holders[event.by] = f"It joined {row.id!r}, so it holds that run's outcome."
        if row.origin and row.origin not in matching:
            holders[row.origin] = f"It is the original of the fork {row.id!r}, so it holds the same data."
        if row.parent and row.parent not in matching:
            holders[row.parent] = f"It is the parent of {row.id!r}, so it holds that run's input and outcome."
            for fork in await self._store.runs(Filter(origin=row.parent, limit=NO_LIMIT)):
                holders[fork.id] = f"It is a fork of the parent of {row.id!r}, so it may hold copies."
        return {each.id: holders[each.id] for each in await self._store.rows([*holders])} if holders else {}


def _at_rest(row: RunRow) -> bool:
    """Whether it has ended, and has no unread command, which could be a redrive."""
    return Status(row.status).ended and row.posted == row.read
