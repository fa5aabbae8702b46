"""Granting the permits of limits that are counted in the database, and telling the runs that get them.

Any worker may do it, one at a time. It never waits for a row that another holds, so it is in no
deadlock: it leaves a note to look again in a moment. `permits` has the states.
"""

import itertools
import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from perdure_storage.sql import permits
from perdure_storage.sql.delivery import deliver, deliver_each
from perdure_storage.sql.session import Session, marks

News = Callable[[str, bool], bytes]
"""The command that tells a run that its permit for a purpose is granted, or with False taken back."""

MAX_CHECKS = 200
MAX_GRANTS = 250
_TURN = "granting"
"""The setting whose row is locked by whoever is granting."""
_HELD = "('granted', 'dispatched')"
_RECLAIMABLE = {"purpose <> ''": _HELD, "purpose = ''": "('granted')"}
"""For calls and for places, the states in which a permit is wasted on an agent that has no worker."""
_BUSY = -1.0
"""In place of a time to look again: at once, but the run that is next is in the middle of a commit."""


class _Waiting(NamedTuple):
    key: int
    run: int
    purpose: str
    lane: str
    borrows: bool = False


async def due(db: Session) -> float | None:
    when: float | None = (await db.rows("SELECT min(at) FROM permit_checks"))[0][0]
    return when


async def is_due_for(db: Session, run: int, now: float) -> bool:
    check = "SELECT 1 FROM permit_checks c WHERE c.name = p.name AND c.scope = p.scope AND c.at <= ?"
    states = await db.rows(f"SELECT state FROM permits p WHERE run = ? AND EXISTS ({check})", run, now)
    return any(state == "waiting" for (state,) in states)


async def grant(db: Session, now: float, news: News) -> bool:
    """Grant what is due of each limit. False if another worker is doing that, or a run was busy."""
    if not await _take_turn(db):
        return False
    checks = await db.rows(
        "DELETE FROM permit_checks WHERE key IN"
        " (SELECT key FROM permit_checks WHERE at <= ? ORDER BY at LIMIT ?) RETURNING name, scope",
        *(now, MAX_CHECKS),
    )
    finished = True
    for name, scope in dict.fromkeys((row[0], row[1]) for row in checks):
        await db.run("DELETE FROM permit_checks WHERE name = ? AND scope = ? AND at > 0", name, scope)
        if (again := await _grant(db, name, scope, now, news)) is not None:
            await permits.check(db, name, scope, max(again, 0.0))
            finished &= again != _BUSY
    return finished


async def neglected(db: Session, own: Collection[str]) -> tuple[list[str], bool]:
    """The other agents that hold permits, and whether any permits of our `own` agents are asleep."""
    holding = [f"SELECT agent FROM permits WHERE {kind} AND state IN {s}" for kind, s in _RECLAIMABLE.items()]
    asleep = [
        f"EXISTS (SELECT 1 FROM permits WHERE {kind} AND state = 'asleep' AND agent IN ({marks(own)}))"
        for kind in _RECLAIMABLE
    ]
    others = [row[0] for row in await db.rows(" UNION ".join(holding)) if row[0] not in own]
    return others, bool(await db.rows(f"SELECT 1 WHERE {' OR '.join(asleep)}", *own, *own))


async def reassign(
    db: Session, own: Collection[str], unserved: Collection[str], now: float, news: News
) -> None:
    """Take permits back from agents that have no worker, and put those of our own back in line."""
    if not await _take_turn(db):
        return
    move = "UPDATE permits SET state = '{}' WHERE {} AND state = '{}' AND agent = ?"
    for agent, kind in itertools.product(own, _RECLAIMABLE):
        await permits.touch(db, move.format("waiting", kind, "asleep"), agent)
    for agent, (kind, states) in itertools.product(unserved, _RECLAIMABLE.items()):
        await db.run(move.format("asleep", kind, "waiting"), agent)
        held = await db.rows(
            "SELECT p.key, p.run, p.purpose, p.state, p.harmless, p.name, p.scope FROM permits p"
            f" JOIN runs r ON r.key = p.run WHERE {kind} AND p.state IN {states} AND p.agent = ?"
            f" AND r.owner IS NULL {db.skip_locked}",
            agent,
        )
        for key, run, purpose, state, harmless, name, scope in held:
            if state == "granted":
                await db.run("UPDATE permits SET state = 'asleep' WHERE key = ?", key)
                await deliver(db, now, news(purpose, False), "key = ?", run, urgent=True)
            elif harmless:
                await permits.release(db, "key = ?", (key,), 0.0)
            # A write may still be on its way. It stays a call in flight, and only stops holding up the rate.
            elif not await db.run(
                "UPDATE permits SET begun_at = ? WHERE key = ? AND begun_at IS NULL", now, key
            ):
                continue
            await permits.check(db, name, scope)


async def _take_turn(db: Session) -> bool:
    if not await db.rows("SELECT 1 FROM settings WHERE name = ?", _TURN):
        await db.run("INSERT INTO settings (name, value) VALUES (?, '') ON CONFLICT DO NOTHING", _TURN)
    return bool(await db.rows(f"SELECT 1 FROM settings WHERE name = ? {db.skip_locked}", _TURN))


async def _grant(db: Session, name: str, scope: str, now: float, news: News) -> float | None:
    """Grant what one limit has room for, and return when time alone will next change it."""
    line = name, scope
    [(calls, per, concurrent)] = await db.rows(
        "SELECT calls, per, concurrent FROM limits WHERE name = ?", name
    )
    window = per if calls else 0.0
    released = "name = ? AND scope = ? AND state = 'released'"
    if calls:  # A worker may have died before it could say when its call began.
        await db.run(f"UPDATE permits SET begun_at = ? WHERE {released} AND begun_at IS NULL", now, *line)
    await db.run(
        f"DELETE FROM permits WHERE {released} AND ends_at <= ? AND coalesce(begun_at, 0) + ? <= ?",
        *(*line, now, window, now if calls else math.inf),
    )
    # A place is on loan only while its lender holds it. After that it is the borrower's own.
    lender = f"SELECT 1 FROM permits l WHERE l.key = p.lender AND l.state IN {_HELD}"
    on_loan = f"borrowed = 1 AND EXISTS ({lender})"
    [(started, in_flight, first_begun, first_end)] = await db.rows(
        "SELECT count(CASE WHEN begun_at IS NULL OR begun_at + ? > ? THEN 1 END),"
        f" count(CASE WHEN (ends_at IS NULL OR ends_at > ?) AND NOT ({on_loan}) THEN 1 END),"
        " min(CASE WHEN begun_at + ? > ? THEN begun_at END), min(CASE WHEN ends_at > ? THEN ends_at END)"
        " FROM permits p WHERE name = ? AND scope = ? AND state IN ('granted', 'dispatched', 'released')",
        *(window, now, now, window, now, now, *line),
    )
    starts = min(calls - started, MAX_GRANTS) if calls else MAX_GRANTS
    chosen = await _borrowers(db, name, scope, starts) if starts > 0 else []
    room = min(starts - len(chosen), concurrent - in_flight if concurrent else MAX_GRANTS)
    if room > 0:
        chosen += await _in_turn(db, name, scope, room, {each.key for each in chosen})
    granted = await _hand_out(db, chosen, now, news)

    if turn := [each for each in granted if not each.borrows]:
        await db.run(
            "INSERT INTO permit_turns (name, scope, lane) VALUES (?, ?, ?)"
            " ON CONFLICT (name, scope) DO UPDATE SET lane = excluded.lane",
            *(*line, turn[-1].lane),
        )
    elif not (chosen or started or in_flight):
        await db.run("DELETE FROM permit_turns WHERE name = ? AND scope = ?", *line)
    if len(granted) < len(chosen):
        return _BUSY
    if len(granted) == MAX_GRANTS:
        return 0.0
    times = [first_end, first_begun + window if calls and first_begun is not None else None]
    return min((when for when in times if when is not None), default=None)


async def _borrowers(db: Session, name: str, scope: str, limit: int) -> list[_Waiting]:
    """For each place whose holder has not lent it, the first of its descendants that waits."""
    # It starts from the holders, who are few. The `+ 0` keeps the planner from walking the line by key.
    first = "SELECT min(w.key + 0) FROM permits w WHERE w.lender = l.key AND w.state || '' = 'waiting'"
    found = await db.rows(
        f"SELECT key, run, purpose, lane FROM permits WHERE key IN (SELECT ({first}) FROM permits l"
        f" WHERE l.name = ? AND l.scope = ? AND l.state IN {_HELD}"
        " AND NOT EXISTS (SELECT 1 FROM permits b WHERE b.lender = l.key AND b.borrowed = 1"
        f" AND b.state IN {_HELD})) ORDER BY key LIMIT ?",
        *(name, scope, limit),
    )
    return [_Waiting(row[0], row[1], row[2], row[3], borrows=True) for row in found]


async def _in_turn(db: Session, name: str, scope: str, room: int, taken: set[int]) -> list[_Waiting]:
    """Up to `room` of those that wait. The lanes take turns, from the one after the last that was served."""
    waiting = "FROM permits WHERE name = ? AND scope = ? AND state = 'waiting'"
    last = await db.rows("SELECT lane FROM permit_turns WHERE name = ? AND scope = ?", name, scope)
    lanes: list[str] = []
    while len(lanes) < room + len(taken):
        after = lanes[-1:] or [row[0] for row in last]
        sql = f"SELECT lane {waiting} {{}} ORDER BY lane LIMIT 1"
        following = await db.rows(sql.format("AND lane > ?"), name, scope, *after) if after else []
        following = following or await db.rows(sql.format(""), name, scope)
        if not following or following[0][0] in lanes:
            break
        lanes.append(following[0][0])
    # With `lane = ?`, PostgreSQL walks all permits by key, past the whole backlog of every other lane.
    sql = f"SELECT key, run, purpose, lane {waiting} AND lane BETWEEN ? AND ? ORDER BY lane, key LIMIT ?"
    most = room - len(lanes) + 1 + 2 * len(taken)
    lines = [
        [_Waiting(*row) for row in await db.rows(sql, name, scope, lane, lane, most) if row[0] not in taken]
        for lane in lanes
    ]
    return [each for turn in itertools.zip_longest(*lines) for each in turn if each][:room]


async def _hand_out(db: Session, chosen: list[_Waiting], now: float, news: News) -> list[_Waiting]:
    """Grant them in order, as far as the first whose run is busy with a commit."""
    if not chosen:
        return []
    keys = [each.key for each in chosen]
    sql = f"SELECT p.key, p.state FROM permits p JOIN runs r ON r.key = p.run WHERE p.key IN ({marks(keys)})"
    locked = {row[0] for row in await db.rows(f"{sql} {db.skip_locked}", *keys) if row[1] == "waiting"}
    granted = list(itertools.takewhile(lambda each: each.key in locked, chosen))
    if granted:  # In a few statements, since the limit stands unused until they are done.
        rows = [(int(each.borrows), each.key) for each in granted]
        await db.run_many("UPDATE permits SET state = 'granted', borrowed = ? WHERE key = ?", rows)
        await deliver_each(db, now, [(each.run, news(each.purpose, True)) for each in granted])
    return granted
