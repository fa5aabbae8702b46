"""Finding runs that are due, taking them, and freeing those of dead owners.

Only an unowned run has a `wake_at`, so the index on it holds exactly the runs that
someone must come back to, and a run that merely waits costs nothing.
"""

from collections.abc import Collection, Sequence

from perdure_storage.records import Stored, Want
from perdure_storage.sql import payloads, queries
from perdure_storage.sql.session import Session, marks, slices
from perdure_storage.sql.waking import due_since

_WAKING = "FROM runs WHERE agent = ? AND wake_at IS NOT NULL AND deaths <= ?"


async def due(db: Session, wants: Sequence[Want], max_deaths: int) -> dict[str, float]:
    found = {want.agent: await _first_due(db, want, max_deaths) for want in wants}
    return {agent: max(min(times.values()), 0.0) for agent, times in found.items() if times}


async def _first_due(db: Session, want: Want, max_deaths: int) -> dict[int, float]:
    """When each version's next run wakes, at one index probe each. Newer versions are never looked at."""
    sql = (
        f"SELECT version, wake_at {_WAKING} AND version > ? AND version <= ?"
        " ORDER BY version, wake_at LIMIT 1"
    )
    times, version = dict[int, float](), -1
    while version < want.max_version:
        if not (found := await db.rows(sql, want.agent, max_deaths, version, want.max_version)):
            break
        version = found[0][0]
        times[version] = found[0][1]
    return times


async def claim(db: Session, owner: int, want: Want, now: float, limit: int, max_deaths: int) -> list[Stored]:
    sql = (
        f"SELECT wake_at, key {_WAKING} AND version = ? AND wake_at >= ? AND wake_at <= ?"
        f" ORDER BY wake_at LIMIT ? {db.skip_locked}"
    )
    found = [
        (due_since(wake_at, now), wake_at, key)
        for version, first in (await _first_due(db, want, max_deaths)).items()
        # Runs that are due at once sort before every timer, and must not crowd the timers out.
        for span in ([(first, -1.0), (0.0, now)] if first < 0 else [(0.0, now)])
        for wake_at, key in await db.rows(sql, want.agent, max_deaths, version, *span, limit)
    ]
    keys = [key for *_, key in sorted(found)[:limit]]
    return [stored for some in slices(keys) for stored in await _take(db, owner, some, now)]


async def suspects(db: Session, wants: Sequence[Want], max_deaths: int) -> list[tuple[float, int]]:
    """The `wake_at` and key of each unowned run with more than `max_deaths`, fewest deaths first."""
    found = await db.rows(
        "SELECT wake_at, key, agent, version FROM runs WHERE deaths > 0 AND deaths > ? ORDER BY deaths",
        max_deaths,
    )
    known = dict(wants)
    return [(row[0], row[1]) for row in found if row[0] is not None and row[3] <= known.get(row[2], -1)]


async def claim_suspect(
    db: Session, owner: int, wants: Sequence[Want], now: float, max_deaths: int
) -> Stored | None:
    for wake_at, key in await suspects(db, wants, max_deaths):
        if wake_at <= now and (taken := await _take(db, owner, [key], now)):
            return taken[0]
    return None


async def _take(db: Session, owner: int, keys: list[int], now: float) -> list[Stored]:
    # Check `wake_at` again, since another worker may have claimed the run after we found it. The `+ 0` makes
    # the query planner use the primary key rather than the index on `wake_at`.
    taken = await db.rows(
        f"UPDATE runs SET owner = ?, wake_at = NULL WHERE key IN ({marks(keys)}) AND wake_at + 0 <= ?"
        f" RETURNING {queries.COLUMNS}",
        *(owner, *keys, now),
    )
    rows = {row[0]: queries.run_row(db, row) for row in taken}
    return [await queries.complete(db, rows[key]) for key in keys if key in rows]


async def owned(db: Session, owner: int, with_unread: bool) -> list[tuple[str, str]]:
    sql = f"SELECT id, agent FROM runs WHERE owner = ? {'AND posted > read' if with_unread else ''}"
    return [(row[0], row[1]) for row in await db.rows(sql, owner)]


async def owners(db: Session) -> list[int]:
    """Everyone who owns a run, at one index probe each."""
    found = await db.rows(
        "WITH RECURSIVE found (owner) AS (SELECT min(owner) FROM runs WHERE owner IS NOT NULL"
        " UNION ALL SELECT (SELECT min(owner) FROM runs WHERE owner > found.owner)"
        " FROM found WHERE owner IS NOT NULL) SELECT owner FROM found WHERE owner IS NOT NULL"
    )
    return [row[0] for row in found]


async def free(db: Session, dead: Collection[int]) -> int:
    """Release the runs of dead owners, and count a death for each. A locked row is left for the next call."""
    sql = (
        "UPDATE runs SET owner = NULL, wake_at = 0, deaths = deaths + 1"
        f" WHERE key IN (SELECT key FROM runs WHERE owner IN ({marks(dead)}) {db.skip_locked})"
    )
    return await db.run(sql, *dead)


async def release(db: Session, owner: int, keep: Collection[str]) -> None:
    """Release a live owner's runs, but for those in `keep`. It touches no payload, so it needs no key."""
    owned_ = await db.rows("SELECT key, id FROM runs WHERE owner = ? ORDER BY key", owner)
    await db.run_many(
        "UPDATE runs SET owner = NULL, wake_at = 0 WHERE key = ? AND owner = ?",
        [(key, owner) for key, run_id in owned_ if run_id not in keep],
    )


async def wake(db: Session, wants: Sequence[Want], status: str, reasons: Collection[str] | None) -> None:
    for_reason = "" if reasons is None else f"AND reason IN ({marks(reasons)})"
    await db.run_many(
        # The `|| ''` makes the query planner use the index on status, which is the selective one.
        "UPDATE runs SET wake_at = 0 WHERE agent || '' = ? AND version <= ? AND status = ?"
        f" AND owner IS NULL {for_reason}",
        [(*want, status, *(reasons or ())) for want in wants],
    )


async def set_aside(
    db: Session, owner: int, run_id: str, status: str, reason: str, message: str
) -> int | None:
    """The run's key, if it was ours."""
    found = await db.rows(f"SELECT key FROM runs WHERE id = ? AND owner = ? {db.for_update}", run_id, owner)
    for (key,) in found:
        await db.run(
            "UPDATE runs SET owner = NULL, status = ?, reason = ?, message = ? WHERE key = ?",
            *(status, reason, payloads.MESSAGE.seal(db, message, key), key),
        )
    return found[0][0] if found else None
