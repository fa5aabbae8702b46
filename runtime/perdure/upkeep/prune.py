"""Discarding what is old, a batch at a time, and deleting one run.

What may go is worked out from reads. The store checks it again in the transaction that
discards it, so a run that has come back to life meanwhile is left alone.
"""

import math
from collections import Counter

import msgspec
from msgspec import Struct

from perdure.core.operations import Operation
from perdure.core.status import Status, redrivable
from perdure.errors import Conflict
from perdure.stored import reading
from perdure.upkeep import scrub
from perdure_actors import Duration, seconds
from perdure_storage.records import Aged, Discard, Stored
from perdure_storage.store import Store

BATCH_RUNS = 50
BATCH_EVENTS = 5000
"""A batch ends with the run that takes it past this many events. One run is never split."""
BATCH_IDS = 2000


class Retention(Struct, frozen=True, kw_only=True):
    """How long each class of data is kept, in seconds or as a timedelta. None is for ever.

    `runs`, `payloads` and `artifacts` count from a run's end, and `ids` from its removal.
    """

    runs: Duration | None = None
    """After this, the whole run is removed."""
    payloads: Duration | None = None
    """After this, its states, arguments, results and messages go. The record of what happened stays."""
    artifacts: Duration | None = None
    """After this, the content of its artifacts is removed."""
    ids: Duration | None = None
    """Until then, starting a removed run's id again runs nothing."""

    def __post_init__(self) -> None:
        _cutoffs(self, 0)


class Pruned(Struct, frozen=True):
    """What `runtime.prune()` removed, or with `dry_run` would remove."""

    runs: int = 0
    """How many runs were removed whole."""
    payloads: int = 0
    """How many other runs lost their payloads."""
    artifacts: int = 0
    """How many other runs lost their artifacts."""
    ids: int = 0
    """How many ids of removed runs may now be used again."""
    spared: int = 0
    """How many runs were old enough, but are still needed or cannot be read."""


def _cutoffs(retention: Retention, now: float) -> dict[str, float]:
    return {
        name: -math.inf if age is None else now - seconds(age, name)
        for name, age in msgspec.structs.asdict(retention).items()
    }


async def prune(store: Store, retention: Retention, now: float, *, dry_run: bool) -> Pruned:
    if not isinstance(retention, Retention):
        raise TypeError(f"prune() takes a Retention, such as Retention(runs=86400), not {retention!r}.")
    return await _Pruning(store, _cutoffs(retention, now), now, dry_run).run()


class _Pruning:
    def __init__(self, store: Store, cutoffs: dict[str, float], now: float, dry_run: bool) -> None:
        self._store, self._cutoffs, self._now, self._dry_run = store, cutoffs, now, dry_run
        self._ids_cutoff = cutoffs.pop("ids")
        self._counts = Counter[str]()
        self._batch: list[tuple[Discard, list[str]]] = []
        self._unsettled: set[str] = set()
        """The runs with a write of unknown outcome, and their descendants. They are never pruned."""

    async def run(self) -> Pruned:
        store, after = self._store, 0
        while page := await store.aged(max(self._cutoffs.values()), after, BATCH_RUNS):
            for aged in page:
                try:
                    await self._consider(aged)
                except (reading.Damaged, msgspec.DecodeError):
                    self._counts["spared"] += 1
                if sum(discard.row.seq for discard, _ in self._batch) >= BATCH_EVENTS:
                    await self._flush()
            await self._flush()
            after = page[-1].key
        if self._dry_run:
            fresh = self._counts["runs"] if self._now <= self._ids_cutoff else 0
            self._counts["ids"] = await store.tombstones(self._ids_cutoff) + fresh
        else:
            while freed := await store.free_ids(self._ids_cutoff, BATCH_IDS):
                self._counts["ids"] += freed
            await store.reclaim()
        return Pruned(**self._counts)

    async def _consider(self, aged: Aged) -> None:
        classes = self._expired(aged, aged.ended_at)
        if not classes or not (stored := await self._store.load(aged.id)):
            return
        row = stored.row
        if aged.parent in self._unsettled or doubtful(stored):
            self._unsettled.add(row.id)
        if use := await self._store.last_use(row.id):
            classes = self._expired(aged, math.inf if use.until is None else max(use.until, aged.ended_at))
        if not classes or row.id in self._unsettled or _busy(stored) or not Status(row.status).ended:
            self._counts["spared"] += 1
            return
        since = min(self._cutoffs[name] for name in classes)
        discard = Discard(row, since, whole="runs" in classes, artifacts="artifacts" in classes)
        if "payloads" in classes and not self._dry_run:
            discard.rewrite = await scrub.rewrite(self._store, row.id)
        self._batch.append((discard, classes))

    def _expired(self, aged: Aged, unused_since: float) -> list[str]:
        """The classes of its data that the run still has, and that are past their age."""
        old = {name for name, cutoff in self._cutoffs.items() if unused_since <= cutoff}
        if "runs" in old:
            return ["runs"]
        held = {"payloads": not scrub.is_scrubbed(aged.first_event or b""), "artifacts": aged.artifacts}
        return [name for name in old if held[name]]

    async def _flush(self) -> None:
        batch, self._batch = self._batch, []
        done = [True] * len(batch)
        if batch and not self._dry_run:
            done = await self._store.discard([discard for discard, _ in batch], self._now)
        for (_, classes), gone in zip(batch, done, strict=True):
            self._counts.update(classes if gone else ["spared"])


async def delete(store: Store, run_id: str, now: float, *, free_id: bool) -> None:
    await store.reap()
    if (stored := await store.load(run_id)) is None:
        if free_id and await store.free_id(run_id):
            return
        raise await reading.missing(store, run_id)
    if why := await _objection(store, stored):
        raise Conflict(f"Cannot delete run {run_id!r}: {why}.")
    if await store.discard([Discard(stored.row, math.inf, whole=True, tombstone=not free_id)], now) != [True]:
        raise Conflict(f"Cannot delete run {run_id!r}: it is in use just now. Try again.")
    await store.reclaim()


async def _objection(store: Store, stored: Stored) -> str | None:
    """Why the run cannot be deleted. A damaged run can never end, so it is kept only if another needs it."""
    row = stored.row
    try:
        unknown, damaged = doubtful(stored), row.reason == "damaged"
    except reading.Damaged:
        unknown, damaged = None, True
    if not damaged and not Status(row.status).ended:
        return f"it is {row.status}. Cancel it first"
    if not damaged and unknown:
        return f"the outcome of {unknown.intent} is not known. Resolve effect {unknown.id!r} first"
    if (use := await store.last_use(row.id)) and use.until is None:
        return f"the run {use.run_id!r} still needs it. Let that finish, or cancel it"
    if row.parent and await _awaits_redrive(store, row.parent, row.id):
        return f"its parent {row.parent!r} would need it after a redrive. Redrive that, or delete it first"
    if not damaged and _busy(stored):
        return "it has unread commands. Try again once a worker for its agent has been up"
    return None


async def _awaits_redrive(store: Store, parent_id: str, child_id: str) -> bool:
    """Whether the parent can be redriven into the visit that spawned the child."""
    try:
        _, parent = await reading.load(store, parent_id)
    except reading.Damaged:
        return False
    spawns = [op.result for op in parent.journal.values() if op.intent.kind == "spawn"]
    spawns += [write.result for write in parent.inherited if write.kind == "spawn"]
    names = {msgspec.json.decode(name) for name in spawns if name}
    return redrivable(parent) and not names.isdisjoint([child_id, child_id.rpartition("-")[0]])


def doubtful(stored: Stored) -> Operation | None:
    return next((op for op in reading.restored(stored).unfinished() if op.possibly_applied), None)


def _busy(stored: Stored) -> bool:
    return stored.row.owner is not None or bool(stored.unread)
