"""Schedules. A row is locked, revised and stored in the transaction that creates its runs.

So a tick has either both moved the row on and got its run, or neither.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import msgspec

from perdure_storage.errors import Exists
from perdure_storage.records import NewRun, Revision, ScheduleRow
from perdure_storage.sql import commits, payloads, upkeep
from perdure_storage.sql.session import Session, marks

Tick = Callable[[ScheduleRow, bool], Revision]
"""Given a row that is due, and whether one of the runs that it must wait for has not ended."""

AT_ONCE = 50

_FIELDS = ScheduleRow.__struct_fields__
_COLUMNS = ", ".join(_FIELDS)
_LISTED = _COLUMNS.replace("body", "NULL")


async def listing(db: Session) -> list[ScheduleRow]:
    return [_row(db, row) for row in await db.rows(f"SELECT {_LISTED} FROM schedules ORDER BY id")]


async def of_agent(db: Session, agent: str, after: str) -> list[ScheduleRow]:
    sql = f"SELECT {_COLUMNS} FROM schedules WHERE agent = ? AND id > ? ORDER BY id LIMIT ?"
    return [_row(db, row) for row in await db.rows(sql, agent, after, AT_ONCE)]


async def due(db: Session, agents: Collection[str]) -> float | None:
    [(when,)] = await db.rows(
        "SELECT min((SELECT min(due_at) FROM schedules WHERE agent = own.column1 AND due_at IS NOT NULL))"
        f" FROM (VALUES {', '.join(['(CAST(? AS TEXT))'] * len(agents))}) AS own",
        *agents,
    )
    return None if when is None else float(when)


async def fire(
    db: Session, owner: int, agents: Collection[str], now: float, tick: Tick
) -> list[NewRun] | None:
    found = await db.rows(
        f"SELECT id FROM schedules WHERE agent IN ({marks(agents)}) AND due_at IS NOT NULL AND due_at <= ?"
        f" ORDER BY due_at LIMIT ? {db.skip_locked}",
        *(*agents, now, AT_ONCE),
    )
    started = []
    for (schedule_id,) in found:
        row = await _lock(db, schedule_id)
        assert row
        revised, runs = tick(row, await _must_wait(db, row))
        for run in runs:
            if await _is_taken(db, run.id):  # As when a schedule is deleted and made again, or a clock reset.
                due_at = 0.0 if revised.backlog else revised.due_at
                revised = msgspec.structs.replace(revised, skipped=revised.skipped + 1, due_at=due_at)
            else:
                await _start(db, owner, schedule_id, run)
                started.append(run)
        await _update(db, row, revised)
    return started if found else None


async def revise(
    db: Session, owner: int, schedule_id: str, change: Callable[[ScheduleRow | None], Revision]
) -> Revision:
    while (row := await _lock(db, schedule_id)) is None:
        first = change(None)
        sql = f"INSERT INTO schedules ({_COLUMNS}) VALUES ({marks(_FIELDS)}) ON CONFLICT DO NOTHING"
        if await db.run(sql, *_stored(db, first.row)):
            return first
    revised, runs = change(row)
    started = []
    for run in runs:
        holder = await db.rows("SELECT schedule FROM runs WHERE id = ?", run.id)
        if holder and holder[0][0] != schedule_id:
            raise Exists(run.id, "")
        if not await _is_taken(db, run.id):
            await _start(db, owner, schedule_id, run)
            started.append(run)
    await _update(db, row, revised)
    return Revision(revised, started)


async def delete(db: Session, schedule_id: str) -> None:
    await db.run("DELETE FROM schedules WHERE id = ?", schedule_id)


async def _lock(db: Session, schedule_id: str) -> ScheduleRow | None:
    found = await db.rows(f"SELECT {_COLUMNS} FROM schedules WHERE id = ? {db.for_update}", schedule_id)
    return _row(db, found[0]) if found else None


async def _must_wait(db: Session, row: ScheduleRow) -> bool:
    if row.overlapping:
        return bool(await db.rows("SELECT 1 FROM runs WHERE id = ? AND ended_at IS NULL", row.awaited))
    return bool(await db.rows("SELECT 1 FROM runs WHERE schedule = ? AND ended_at IS NULL LIMIT 1", row.id))


async def _is_taken(db: Session, run_id: str) -> bool:
    taken = await db.rows("SELECT 1 FROM runs WHERE id = ?", run_id)
    return bool(taken) or await upkeep.is_tombstone(db, run_id)


async def _start(db: Session, owner: int, schedule_id: str, run: NewRun) -> None:
    key = await commits.create(db, owner, run)
    await db.run("UPDATE runs SET schedule = ? WHERE key = ?", schedule_id, key)


async def _update(db: Session, before: ScheduleRow, after: ScheduleRow) -> None:
    columns = zip(_FIELDS, _values(before), _values(after), _stored(db, after), strict=True)
    if changed := {name: stored for name, old, new, stored in columns if old != new}:
        settings = ", ".join(f"{name} = ?" for name in changed)
        await db.run(f"UPDATE schedules SET {settings} WHERE id = ?", *changed.values(), before.id)


def _values(row: ScheduleRow) -> list[object]:
    return [int(value) if isinstance(value, bool) else value for value in msgspec.structs.astuple(row)]


def _stored(db: Session, row: ScheduleRow) -> list[object]:
    return _values(msgspec.structs.replace(row, body=payloads.SCHEDULE.seal(db, row.body, row.id)))


def _row(db: Session, columns: Sequence[Any]) -> ScheduleRow:
    row = ScheduleRow(*columns)
    body = payloads.SCHEDULE.open(db, row.body, row.id) or b""
    return msgspec.structs.replace(row, body=body, overlapping=bool(row.overlapping), paused=bool(row.paused))
