"""Listing runs, newest first, from whichever index promises the fewest rows."""

from collections.abc import Sequence

import msgspec

from perdure_storage.records import Filter, RunRow
from perdure_storage.sql import backfill, totals, words
from perdure_storage.sql.queries import COLUMNS, run_row
from perdure_storage.sql.session import Session

FEW_ENTRIES = 10_000
MANY_ENTRIES = 200_000
NEWEST_RUNS = 5000

_Test = tuple[str, Sequence[object]]


async def runs(db: Session, where: Filter) -> list[RunRow]:
    # One query per status walks an index in order; one query for all would sort every match.
    parts = [msgspec.structs.replace(where, statuses=[each]) for each in dict.fromkeys(where.statuses)]
    if parts and where.or_in_doubt:
        parts.append(msgspec.structs.replace(where, statuses=(), in_doubt=True))
    found = {row.key: row for part in parts or [where] for row in await _search(db, part)}
    return [found[key] for key in sorted(found, reverse=True)[: where.limit]]


async def _search(db: Session, where: Filter) -> list[RunRow]:
    """A common word has too many entries to collect quickly, so first try the newest runs."""
    if not (starts := words.split(where.search)):
        return [] if where.search.strip() else await _runs(db, where)
    if rare := await words.rarest(db, starts, FEW_ENTRIES):
        return await _runs(db, where, starts, rare)
    top = where.before or (await db.rows("SELECT max(key) FROM runs"))[0][0]
    if len(nearby := await _runs(db, where, starts, after=top - NEWEST_RUNS)) == where.limit:
        return nearby
    return await _runs(db, where, starts, await words.rarest(db, starts, MANY_ENTRIES))


async def _runs(
    db: Session, where: Filter, starts: Sequence[str] = (), rare: str | None = None, after: int | None = None
) -> list[RunRow]:
    """With `rare`, one of the `starts`, the candidates are the runs that have that."""
    status = next(iter(where.statuses), None)
    tags = [("name = ? AND value = ? AND inherited = 0", tag) for tag in where.tags.items()]
    tags += [("name = ? AND value = ?", tag) for tag in where.within.items()]
    # A viewer's tag may cover most runs, so its index is walked only if no other is likely to be shorter.
    narrow = status not in (None, "completed") or where.parent or where.origin
    by_tag = bool(tags and not (rare or where.in_doubt) and (where.tags or not narrow))
    source, order = ("tags JOIN runs ON key = run", "run") if by_tag else ("runs", "key")
    tests: list[_Test] = []
    if rare:
        query, values = words.matching(db, rare)
        tests.append((f"key IN ({query})", values))
    # An expression keeps the planner from walking the column's index in place of the shorter one.
    shorter = rare or where.in_doubt
    equal = {
        "status || '' = ?" if shorter else "status = ?": status,
        "agent || '' = ?" if shorter or narrow else "agent = ?": where.agent,
        "version = ?": where.version,
        "parent = ?": where.parent,
        "origin = ?": where.origin,
        f"{order} < ?": where.before,
        f"{order} > ?": after,
    }
    tests += [(test, [value]) for test, value in equal.items() if value is not None]
    tests += tags[:by_tag]
    for test, tag in tags[by_tag:]:
        tests.append((f"EXISTS (SELECT 1 FROM tags t WHERE t.run = key AND {test})", tag))
    tests += [words.has(db, start) for start in starts if start != rare]
    if where.in_doubt is not None:
        tests.append((await _doubt(db, where.in_doubt), ()))
    condition = " AND ".join(test for test, _ in tests) or "TRUE"
    sql = f"SELECT {COLUMNS} FROM {source} WHERE {condition} ORDER BY {order} DESC LIMIT ?"
    found = await db.rows(sql, *(value for _, values in tests for value in values), where.limit)
    return [run_row(db, row) for row in found]


async def _doubt(db: Session, wanted: bool) -> str:
    if await totals.are_kept(db):
        return f"in_doubt = {wanted:d}"
    keys = ", ".join(str(key) for key in [-1, *await backfill.in_doubt(db)])
    return f"key {'IN' if wanted else 'NOT IN'} ({keys})"
