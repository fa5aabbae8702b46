"""Who holds the places that queued runs wait for."""

from collections.abc import Collection

from perdure_storage.sql.session import KEY_OF, Session, marks


async def waiting(db: Session, agents: Collection[str]) -> list[str]:
    """These agents' runs that hold a place which another run wants, while they wait for a run."""
    found = await db.rows(
        "SELECT r.id FROM permits p CROSS JOIN runs r WHERE p.purpose = '' AND p.state = 'dispatched'"
        f" AND p.agent IN ({marks(agents)}) AND r.key = p.run AND r.reason = 'child' AND r.owner IS NULL"
        " AND EXISTS (SELECT 1 FROM permits w WHERE w.name = p.name AND w.scope = p.scope"
        " AND w.state = 'waiting') ORDER BY r.key",
        *agents,
    )
    return [row[0] for row in found]


async def before(db: Session, run_id: str) -> list[str]:
    """The runs that hold the queue in which this run waits, if one must end before it gets a place."""
    found = await db.rows(
        "SELECT p.name, p.scope, p.lender, l.concurrent FROM permits p JOIN limits l ON l.name = p.name"
        f" WHERE p.run = {KEY_OF} AND p.purpose = '' AND p.state = 'waiting' AND l.concurrent IS NOT NULL",
        run_id,
    )
    if not found:
        return []
    [(name, scope, lender, concurrent)] = found
    held = await db.rows(
        "SELECT p.key, r.id, CASE WHEN p.borrowed = 1 THEN p.lender END FROM permits p CROSS JOIN runs r"
        " WHERE p.name = ? AND p.scope = ? AND p.state IN ('granted', 'dispatched') AND r.key = p.run"
        " ORDER BY p.key",
        *(name, scope),
    )
    places = {row[0] for row in held}
    lent = [row[2] for row in held if row[2] in places]
    may_borrow = lender in places and lender not in lent
    return [] if may_borrow or len(held) - len(lent) < concurrent else [row[1] for row in held]
