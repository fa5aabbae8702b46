"""What a health check asks of the database. None of it reads the runs that have completed."""

from collections.abc import Collection

from perdure_storage.records import NOTICE_TAG, Neglect
from perdure_storage.sql.session import Session, marks
from perdure_storage.sql.waking import at_once

MOST_NAMED = 10

_WAKING_AGENTS = """
WITH RECURSIVE found (agent) AS (
    SELECT min(agent) FROM runs WHERE wake_at IS NOT NULL
    UNION ALL SELECT (SELECT min(agent) FROM runs WHERE agent > found.agent AND wake_at IS NOT NULL)
    FROM found WHERE agent IS NOT NULL
) SELECT agent FROM found WHERE agent IS NOT NULL"""

# A child's failure is for its parent to handle, but a child that has parked holds its parent up.
_STUCK_NOTICES = """
SELECT id, status FROM runs CROSS JOIN tags WHERE status IN ('needs_attention', 'failed')
AND run = key AND name || '' = ? AND (inherited = 0 OR status = 'needs_attention') LIMIT ?"""

_BLOCKED = """
SELECT s.id, min(r.id) FROM runs r CROSS JOIN tags t CROSS JOIN schedules s
WHERE r.status = 'needs_attention' AND t.run = r.key AND t.name || '' = 'schedule' AND s.id = t.value
AND s.paused = 0 AND EXISTS (
    SELECT 1 FROM runs tick WHERE tick.schedule = s.id AND tick.ended_at IS NULL
    AND (tick.key = r.key OR r.attached = 1)
    AND (s.overlapping = 0 OR (s.backlog IS NOT NULL AND s.awaited = tick.id))
) GROUP BY s.id ORDER BY s.id LIMIT ?"""


async def probe(db: Session, owner: int) -> None:
    """Take the locks that a commit needs and write to the disk, leaving nothing behind."""
    await db.run("UPDATE runs SET seq = seq WHERE key = -1")
    await db.run("INSERT INTO settings (name, value) VALUES (?, '')", f"probe {owner}")
    await db.run("DELETE FROM settings WHERE name = ?", f"probe {owner}")


async def neglect(db: Session, served: Collection[str], before: float) -> Neglect:
    damaged = "SELECT id FROM schedules WHERE reason = 'damaged' AND paused = 0 ORDER BY id LIMIT ?"
    return Neglect(
        sorted(await _overdue(db, served, before))[:MOST_NAMED],
        [(row[0], row[1]) for row in await db.rows(_STUCK_NOTICES, NOTICE_TAG, MOST_NAMED)],
        [(row[0], row[1]) for row in await db.rows(_BLOCKED, MOST_NAMED)],
        [row[0] for row in await db.rows(damaged, MOST_NAMED)],
    )


async def _overdue(db: Session, served: Collection[str], before: float) -> set[str]:
    unserved = f"agent NOT IN ({marks(served)})" if served else "TRUE"
    found = await db.rows(
        # Runs whose owner has died, runs in line for a limit, and schedules.
        f"SELECT agent FROM runs WHERE owner IS NOT NULL AND updated_at <= ? AND {unserved}"
        f" UNION SELECT agent FROM permits WHERE state IN ('waiting', 'asleep') AND {unserved}"
        " AND (SELECT updated_at FROM runs WHERE runs.key = permits.run) <= ?"
        f" UNION SELECT agent FROM schedules WHERE due_at IS NOT NULL AND due_at <= ? AND {unserved}",
        *(before, *served, *served, before, before, *served),
    )
    agents = {row[0] for row in found}
    for agent in {row[0] for row in await db.rows(_WAKING_AGENTS)} - {*served, *agents}:
        if await db.rows(
            "SELECT 1 FROM runs WHERE agent = ? AND wake_at IS NOT NULL AND wake_at <= ?"
            " AND (wake_at > 0 OR wake_at <= ? OR (wake_at = 0 AND updated_at <= ?)) LIMIT 1",
            *(agent, before, at_once(before), before),
        ):
            agents.add(agent)
    return agents
