"""Finding old runs and discarding them, whole or in part.

A run's usage includes its descendants', so the total is that of the runs with no parent,
plus what a setting keeps for those that have gone.
"""

from collections.abc import Mapping, Sequence

import msgspec

from perdure_storage.records import Aged, Discard, Rewrite, RunRow, Usage, Use
from perdure_storage.sql import once, payloads, permits, tagging, words
from perdure_storage.sql.session import Session, marks, slices
from perdure_storage.sql.tombstones import names

_DISCARDED_USAGE = "discarded_usage"
_OF_A_RUN = ("events", "heads", "logs", "inbox", "message_ids", "requests", "tags", "once_waiters", "words")
_SUMS = ", ".join(f"coalesce(sum({column}), 0)" for column in Usage.__struct_fields__)
_KIN = "r.id, r.parent, CASE WHEN r.owner IS NULL AND r.posted = r.read THEN r.ended_at END"

# Which runs still need a given run? Its ancestors read their children's outcomes, forks read their original
# and its children, and its descendants are charged to its budget.
_LAST_USE = f"""
WITH RECURSIVE readers (id, parent, until) AS (
    SELECT {_KIN} FROM runs r WHERE r.id = ?
    UNION SELECT {_KIN} FROM readers k JOIN runs r ON r.id = k.parent OR r.origin = k.id
), spenders (id, parent, until) AS (
    SELECT {_KIN} FROM runs r WHERE r.parent = ?
    UNION SELECT {_KIN} FROM spenders k JOIN runs r ON r.parent = k.id
)
SELECT id, until FROM (SELECT * FROM readers UNION ALL SELECT * FROM spenders) kin
WHERE id <> ? ORDER BY until DESC NULLS FIRST LIMIT 1
"""


async def aged(db: Session, until: float, after: int, limit: int) -> list[Aged]:
    found = await db.rows(
        "SELECT key, id, parent, ended_at, (SELECT body FROM events WHERE run = key AND seq = 1),"
        " (SELECT kind FROM events WHERE run = key AND seq = 1),"
        " (SELECT count(*) FROM links WHERE run = key AND artifact = 1)"
        " FROM runs WHERE key > ? AND ended_at <= ? ORDER BY key LIMIT ?",
        *(after, until, limit),
    )
    return [
        Aged(key, id_, parent, ended_at, payloads.EVENT.open(db, first, key, 1, kind), artifacts)
        for key, id_, parent, ended_at, first, kind, artifacts in found
    ]


async def last_use(db: Session, run_id: str) -> Use | None:
    found = await db.rows(_LAST_USE, run_id, run_id, run_id)
    return Use._make(found[0]) if found else None


async def discard(db: Session, discards: Sequence[Discard], now: float) -> list[bool]:
    return [await _discard(db, each, now) for each in discards]


async def is_unchanged(db: Session, row: RunRow) -> bool:
    """Whether the run is unowned, and still as in `row`. If so, it stays so for this transaction."""
    sql = "SELECT 1 FROM runs WHERE key = ? AND id = ? AND seq = ? AND posted = ? AND owner IS NULL"
    return bool(await db.rows(f"{sql} {db.for_update}", row.key, row.id, row.seq, row.posted))


async def _discard(db: Session, what: Discard, now: float) -> bool:
    row = what.row
    if not await is_unchanged(db, row):
        return False
    if (use := await last_use(db, row.id)) and not use.over_by(what.unused_since):
        return False
    if what.whole:
        await remove(db, row, now)
        if what.tombstone:
            # With no fingerprint, since a short input could be guessed from it.
            await db.run("INSERT INTO tombstones (id, fingerprint, at) VALUES (?, '', ?)", row.id, now)
        else:
            await once.free(db, [row.id])
        return True
    if what.artifacts:
        await _unlink(db, row.key, artifact=True)
    if what.rewrite:
        await _drop_payloads(db, row, now)
        await _rewrite(db, row.key, row.seq, what.rewrite)
    return True


async def _drop_payloads(db: Session, row: RunRow, now: float) -> None:
    """Those that are stored outside the run's own rows."""
    await once.forget_results(db, row.id, now)
    await _unlink(db, row.key, artifact=False)


async def _unlink(db: Session, key: int, *, artifact: bool) -> None:
    sql = "DELETE FROM links WHERE run = ? AND artifact = ? RETURNING sha256"
    for hashes in slices([row[0] for row in await db.rows(sql, key, int(artifact))]):
        await db.run(
            f"DELETE FROM blobs WHERE sha256 IN ({marks(hashes)})"
            " AND NOT EXISTS (SELECT 1 FROM links WHERE links.sha256 = blobs.sha256)",
            *hashes,
        )


async def remove(db: Session, row: RunRow, now: float) -> None:
    """All of a run but its business keys, which the caller frees or leaves to a tombstone."""
    await _drop_payloads(db, row, now)
    await _unlink(db, row.key, artifact=True)
    # Keep the run's spending in the total, less its children's: they lose their parent, and so count
    # directly.
    spent = await _sum(db, "key = ? AND parent IS NULL", row.key) - await _sum(db, "parent = ?", row.id)
    await db.run("UPDATE runs SET parent = NULL WHERE parent = ?", row.id)
    await db.run(
        "INSERT INTO settings (name, value) VALUES (?, ?)"
        " ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        *(_DISCARDED_USAGE, msgspec.json.encode(await _discarded_usage(db) + spent).decode()),
    )
    await permits.forget_run(db, row.key)
    for table in _OF_A_RUN:
        await db.run(f"DELETE FROM {table} WHERE run = ?", row.key)
    await db.run("DELETE FROM runs WHERE key = ?", row.key)


async def _rewrite(db: Session, key: int, seq: int, new: Rewrite) -> None:
    events = [
        (payloads.EVENT.seal(db, new.events[at], key, at, kind), key, at)
        for at, kind in await db.rows("SELECT seq, kind FROM events WHERE run = ?", key)
        if at in new.events
    ]
    await db.run_many("UPDATE events SET body = ? WHERE run = ? AND seq = ?", events)
    requests = [
        (payloads.REQUEST.seal(db, body, id_), payloads.DECISION.seal(db, decision, id_), id_)
        for id_, _, body, decision in map(msgspec.structs.astuple, new.requests)
    ]
    await db.run_many("UPDATE requests SET body = ?, decision = ? WHERE id = ?", requests)
    await db.run_many("DELETE FROM logs WHERE run = ? AND log = ?", [(key, log) for log in new.emptied_logs])
    await words.forget_input(db, key)
    await db.run(
        "UPDATE heads SET seq = ?, body = ? WHERE run = ?",
        seq,
        payloads.HEAD.seal(db, new.head, key, seq),
        key,
    )
    await db.run(
        "UPDATE runs SET message = ? WHERE key = ?", payloads.MESSAGE.seal(db, new.message, key), key
    )


async def tombstones(db: Session, until: float) -> int:
    return int((await db.rows("SELECT count(*) FROM tombstones WHERE at <= ?", until))[0][0])


async def is_tombstone(db: Session, run_id: str) -> bool:
    return bool(await db.rows("SELECT 1 FROM tombstones WHERE id IN (?, ?)", *names(run_id)))


async def free_id(db: Session, run_id: str) -> bool:
    return await _free(db, "id IN (?, ?)", *names(run_id)) > 0


async def free_ids(db: Session, until: float, limit: int) -> int:
    return await _free(db, "id IN (SELECT id FROM tombstones WHERE at <= ? LIMIT ?)", until, limit)


async def _free(db: Session, where: str, *parameters: object) -> int:
    freed = [
        row[0] for row in await db.rows(f"DELETE FROM tombstones WHERE {where} RETURNING id", *parameters)
    ]
    await once.free(db, freed)
    return len(freed)


async def usage(db: Session, tags: Mapping[str, str]) -> Usage:
    if tags:
        # A run's usage includes its children's, and each of those counts for itself, or has other tags.
        tagged, values = tagging.matching(tags)
        children = f"parent IN (SELECT id FROM runs WHERE key IN ({tagged}))"
        return await _sum(db, f"key IN ({tagged})", *values) - await _sum(db, children, *values)
    return await _sum(db, "parent IS NULL") + await _discarded_usage(db)


async def _sum(db: Session, where: str, *parameters: object) -> Usage:
    [(steps, calls, tokens, cost_usd, unpriced)] = await db.rows(
        f"SELECT {_SUMS} FROM runs WHERE {where}", *parameters
    )
    return Usage(int(steps), int(calls), int(tokens), round(float(cost_usd), 10), int(unpriced))


async def _discarded_usage(db: Session) -> Usage:
    found = await db.rows("SELECT value FROM settings WHERE name = ?", _DISCARDED_USAGE)
    return msgspec.json.decode(found[0][0], type=Usage) if found else Usage()


async def links(db: Session, key: int) -> list[str]:
    found = await db.rows("SELECT DISTINCT sha256 FROM links WHERE run = ?", key)
    return [payloads.unmask(db, row[0]) for row in found]
