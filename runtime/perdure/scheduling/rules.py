"""How a schedule's row moves on. The store calls these while it holds the row, perhaps on another thread.

`next_at` only moves forward, so a clock that steps back repeats no tick. Missed ticks that are to be caught
up wait in the row's backlog. The end of a run makes such a row due at once.
"""

import msgspec
from msgspec.structs import replace

from perdure.agents.registry import Registry
from perdure.scheduling.runs import new_run
from perdure.scheduling.timing import Timing
from perdure_storage.records import Revision, ScheduleRow

ON_TIME_SECONDS = 1.0
RETRY_DAMAGED_SECONDS = 60.0
WRONG_CLOCK_SECONDS = 86400.0
"""A row that is further ahead of its timing than this was moved by a clock that was wrong."""


def timing_of(row: ScheduleRow) -> Timing | None:
    try:
        return msgspec.json.decode(row.timing, type=Timing)
    except (msgspec.DecodeError, TypeError):
        return None


def tags_of(row: ScheduleRow) -> dict[str, str]:
    """Empty if they cannot be read, so that one damaged schedule does not stop a search of the others."""
    try:
        return msgspec.json.decode(row.tags, type=dict[str, str])
    except (msgspec.DecodeError, TypeError):
        return {}


def tick(row: ScheduleRow, busy: bool, registry: Registry, now: float, up_since: float) -> Revision:
    """Deal with the ticks that have come. `busy`: a run that the schedule must wait for has not ended."""
    try:
        return _tick(row, busy, registry, now, up_since)
    except Exception:
        # Raising would fail the other schedules in this transaction. Try again later, since the
        # fault may be this machine's alone, such as a missing time zone.
        return Revision(replace(row, reason="damaged", due_at=now + RETRY_DAMAGED_SECONDS))


def _tick(row: ScheduleRow, busy: bool, registry: Registry, now: float, up_since: float) -> Revision:
    timing, starting = msgspec.json.decode(row.timing, type=Timing), list[float]()
    if row.next_at <= now:
        earlier, latest = timing.due(row.next_at, now, max(timing.catch_up, 1))
        if (following := timing.after(latest[-1])) <= now:  # There is more to count than one transaction may.
            return Revision(replace(row, skipped=row.skipped + earlier, next_at=latest[0], due_at=now))
        came = earlier + len(latest)
        on_time = now - latest[-1] < ON_TIME_SECONDS or (came == 1 and latest[0] >= up_since)
        row = replace(row, next_at=following)
        if came == 1 and on_time:
            starting = latest if row.overlapping or not (busy or row.backlog) else []
            row = replace(row, skipped=row.skipped + 1 - len(starting))
        else:
            # With no older backlog, a run that is in the way is an overlap.
            overlaps = busy and not (row.overlapping or row.backlog)
            missed = [] if overlaps or not (timing.catch_up or on_time) else latest
            busy = busy and bool(row.backlog)
            older = _waiting(row)
            kept = [*older, *missed][-max(timing.catch_up, 1) :]
            row = replace(_with_backlog(row, kept), skipped=row.skipped + len(older) + came - len(kept))
    runs = [new_run(row, registry, each, now) for each in starting]
    if (waiting := _waiting(row)) and not busy:
        runs.insert(0, new_run(row, registry, waiting.pop(0), now))
        row = replace(row, awaited=runs[0].id)
    return Revision(replace(_with_backlog(row, waiting), due_at=row.next_at, reason=None), runs)


def define(old: ScheduleRow | None, new: ScheduleRow, timing: Timing, now: float) -> ScheduleRow:
    """The row with a new definition, in the place that the old one had reached."""
    if old is None:
        return new
    was = timing_of(old)
    timing = replace(timing, origin=was.origin) if was else timing
    row = replace(
        old,
        agent=new.agent,
        timing=msgspec.json.encode(timing),
        tags=new.tags,
        body=new.body,
        overlapping=new.overlapping,
        reason=None if old.reason == "damaged" else old.reason,
    )
    if was is None or replace(was, catch_up=timing.catch_up) != timing:
        # If a tick was overdue, the new timing's ticks since then have been missed in its place.
        row = replace(_without_backlog(row), next_at=timing.after(min(now, old.next_at - 0.001)))
    return _made_due(row, timing, now)


def pause(row: ScheduleRow) -> ScheduleRow:
    return replace(_without_backlog(row), paused=True, due_at=None)


def resume(row: ScheduleRow, timing: Timing, now: float) -> ScheduleRow:
    if row.paused:
        row = replace(row, paused=False, reason=None, next_at=max(row.next_at, timing.after(now)))
    return _made_due(row, timing, now)


def _waiting(row: ScheduleRow) -> list[float]:
    try:
        return msgspec.json.decode(row.backlog or b"[]", type=list[float])
    except (msgspec.DecodeError, TypeError):  # Damage here must not stop the ticks that are to come.
        return []


def _with_backlog(row: ScheduleRow, ticks: list[float]) -> ScheduleRow:
    return replace(row, backlog=msgspec.json.encode(ticks) if ticks else None)


def _without_backlog(row: ScheduleRow) -> ScheduleRow:
    return replace(row, skipped=row.skipped + len(_waiting(row)), backlog=None)


def _made_due(row: ScheduleRow, timing: Timing, now: float) -> ScheduleRow:
    if row.next_at > timing.after(now + WRONG_CLOCK_SECONDS):
        row = replace(_without_backlog(row), next_at=timing.after(now))
    return replace(row, due_at=None if row.paused else 0.0 if row.backlog else row.next_at)
