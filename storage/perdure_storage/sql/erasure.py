"""Finding everything that comes from some runs, and removing it without a trace.

A run's dependents are its children, its forks and its notices. They are found through that run, so it is
never removed before them. Every lookup here goes by index.
"""

from collections.abc import Collection, Mapping, Sequence

from perdure_storage.records import NOTICE_TAG, RunRow
from perdure_storage.sql import once, queries, tagging, tombstones, upkeep
from perdure_storage.sql.session import Session, marks, slices


async def family(db: Session, tags: Mapping[str, str], run_ids: Sequence[str]) -> list[RunRow]:
    rows = await queries.rows(db, run_ids)
    if tags:
        tagged, values = tagging.matching(tags)
        sql = f"SELECT {queries.COLUMNS} FROM runs WHERE key IN ({tagged})"
        rows += [queries.run_row(db, row) for row in await db.rows(sql, *values)]
    found = {row.id: row for row in rows}
    # A run that has been deleted may have left forks and notices.
    sources = dict.fromkeys(run_ids, 0) | {row.id: row.key for row in rows}
    while sources:
        new = await queries.rows(db, sorted(await _dependents(db, sources) - found.keys()))
        found |= {row.id: row for row in new}
        sources = {row.id: row.key for row in new}
    return sorted(found.values(), key=lambda row: row.key)


async def _dependents(db: Session, keys: Mapping[str, int]) -> set[str]:
    """Of these runs, given by id and key. An older run depended on an earlier holder of the id."""
    found = set()
    for ids in slices(keys, 250):
        for source, key, run_id in await db.rows(
            f"SELECT parent, key, id FROM runs WHERE parent IN ({marks(ids)})"
            f" UNION ALL SELECT origin, key, id FROM runs WHERE origin IN ({marks(ids)})"
            " UNION ALL SELECT t.value, t.run, (SELECT id FROM runs WHERE key = t.run) FROM tags t"
            f" WHERE t.name = ? AND t.value IN ({marks(ids)})",
            *(*ids, *ids, NOTICE_TAG, *ids),
        ):
            if key > keys[source]:
                found.add(run_id)
    return found


async def erase(db: Session, rows: Sequence[RunRow], now: float, free_ids: bool) -> list[str]:
    gone, tags = list[str](), set[tuple[str, str]]()
    for row in rows:
        if await upkeep.is_unchanged(db, row) and not await _dependents(db, {row.id: row.key}):
            tags.update((await tagging.of(db, row.key)).items())
            await upkeep.remove(db, row, now)
            await _bury(db, row.id, None if free_ids else now)
            gone.append(row.id)
    for ids in slices(gone):
        await db.run(f"UPDATE schedules SET awaited = NULL WHERE awaited IN ({marks(ids)})", *ids)
    used = "SELECT 1 FROM tags WHERE name = ? AND value = ? LIMIT 1"
    await _leave_limits(db, {value for name, value in tags if value and not await db.rows(used, name, value)})
    return gone


async def erase_ids(db: Session, run_ids: Sequence[str], free_ids: bool) -> None:
    for run_id in run_ids:
        sql = "DELETE FROM tombstones WHERE id IN (?, ?) RETURNING at"
        if found := await db.rows(sql, *tombstones.names(run_id)):
            await _bury(db, run_id, None if free_ids else found[0][0])


async def _bury(db: Session, run_id: str, at: float | None) -> None:
    """Leave a tombstone from that time, which takes over the run's business keys. With None, free both."""
    if at is None:
        await once.free(db, tombstones.names(run_id))
        return
    name = tombstones.hashed(run_id)
    await db.run("INSERT INTO tombstones (id, fingerprint, at) VALUES (?, '', ?)", name, at)
    await db.run("UPDATE once_keys SET run_id = ?, operation = '' WHERE run_id = ?", name, run_id)


async def _leave_limits(db: Session, tag_values: Collection[str]) -> None:
    """Shared limits remember the values of their `each` and `fair_by` tags. No run has these any more."""
    for values in slices(tag_values):
        among = f"IN ({marks(values)})"
        spent = "name IN (SELECT name FROM limits) AND state = 'released'"
        await db.run(f"UPDATE permits SET lane = '' WHERE {spent} AND lane {among}", *values)
        await db.run(f"UPDATE permit_turns SET lane = '' WHERE lane {among}", *values)
        for table in ("permits", "permit_checks", "permit_turns"):
            await db.run(
                f"DELETE FROM {table} WHERE name IN (SELECT name FROM limits) AND scope {among}"
                " AND NOT EXISTS (SELECT 1 FROM permits p"
                f" WHERE p.name = {table}.name AND p.scope = {table}.scope AND p.state <> 'released')",
                *values,
            )


async def count_memories(db: Session, scope: str) -> int:
    return int((await db.rows("SELECT count(*) FROM memories WHERE scope = ?", scope))[0][0])


async def erase_memories(db: Session, scope: str, limit: int) -> int:
    sql = "DELETE FROM memories WHERE key IN (SELECT key FROM memories WHERE scope = ? LIMIT ?)"
    return await db.run(sql, scope, limit)
