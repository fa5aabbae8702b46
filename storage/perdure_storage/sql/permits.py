"""A run's side of a limit that is counted in the database: asking for a permit, using it and giving it back.

    waiting -> granted -> dispatched -> released      `granting` makes the first move, and the run the rest
    waiting | granted -> asleep -> waiting            while no worker has the run's agent

A run only ever changes its own rows here, and leaves a note in `permit_checks` that the limit needs a
look. So commits of different runs never wait for each other. A released permit stays for as long
as it still counts: against the rate until `per` after it began, and as a call in flight until `ends_at`.
"""

from perdure_storage.records import PermitChange, Quota
from perdure_storage.sql import tagging
from perdure_storage.sql.session import Session

UNLIMITED = Quota("")
"""Where the runs of an agent that no longer has a queue are put, so that each is let through and told."""

_OWN = "run = ? AND purpose = ?"


async def change(db: Session, run: int, what: PermitChange) -> None:
    own = run, what.purpose
    match what.action:
        case "ask":
            assert what.quota
            await ask(db, run, what.purpose, what.quota, harmless=what.harmless)
        case "dispatch":
            await db.run(f"UPDATE permits SET state = 'dispatched' WHERE {_OWN}", *own)
        case "begin":
            await touch(db, f"UPDATE permits SET begun_at = ? WHERE {_OWN}", what.at, *own)
        case "withdraw":
            await touch(db, f"DELETE FROM permits WHERE {_OWN}", *own)
        case "release":
            await release(db, _OWN, own, what.at)


async def ask(db: Session, run: int, purpose: str, quota: Quota, *, harmless: bool) -> None:
    """Join the line, unless the run is in it already."""
    if await db.rows(f"SELECT 1 FROM permits WHERE {_OWN}", run, purpose):
        return
    await _define(db, quota)
    [(agent,)] = await db.rows("SELECT agent FROM runs WHERE key = ?", run)
    scope, lane = await _line(db, run, quota)
    if purpose and not quota.fair_by:
        lane = agent  # Agents take turns at a tool's limit, so that a batch does not starve a chat.
    lender = None if purpose else await _lender(db, run, quota.name, scope)
    await db.run(
        "INSERT INTO permits (run, purpose, agent, name, scope, lane, state, harmless, lender)"
        " VALUES (?, ?, ?, ?, ?, ?, 'waiting', ?, ?)",
        *(run, purpose, agent, quota.name, scope, lane, int(harmless), lender),
    )
    await check(db, quota.name, scope)


async def release(db: Session, where: str, parameters: tuple[object, ...], ends_at: float) -> None:
    sql = "UPDATE permits SET state = 'released', run = NULL, ends_at = ?"
    await touch(db, f"{sql} WHERE {where}", ends_at, *parameters)


async def requeue(db: Session, agent: str, queue: Quota | None) -> None:
    """An agent's queue has changed. Move its runs that have not started, in the order of their arrival."""
    quota = queue or UNLIMITED
    await _define(db, quota)
    in_line = (
        "SELECT key, run FROM permits WHERE purpose = '' AND agent = ? AND state IN ('waiting', 'asleep')"
    )
    moved = set()
    for key, run in await db.rows(in_line, agent):
        scope, lane = await _line(db, run, quota)
        sql = "UPDATE permits SET name = ?, scope = ?, lane = ?, lender = ? WHERE key = ?"
        await db.run(sql, quota.name, scope, lane, await _lender(db, run, quota.name, scope), key)
        moved.add(scope)
    for scope in sorted(moved):
        await check(db, quota.name, scope)
    new = "SELECT key FROM runs WHERE status = 'created' AND agent = ? AND wake_at IS NOT NULL ORDER BY key"
    for (run,) in await db.rows(new, agent) if queue else ():
        await ask(db, run, "", quota, harmless=False)


async def forget_run(db: Session, run: int) -> None:
    await touch(db, "DELETE FROM permits WHERE run = ?", run)


async def check(db: Session, name: str, scope: str, at: float = 0.0) -> None:
    """Have a worker look at the limit at that time. By default at once, whatever its clock says."""
    await db.run("INSERT INTO permit_checks (name, scope, at) VALUES (?, ?, ?)", name, scope, at)


async def touch(db: Session, sql: str, *parameters: object) -> None:
    """Change some permits, and have their limits looked at."""
    changed = await db.rows(f"{sql} RETURNING name, scope", *parameters)
    for name, scope in sorted({(row[0], row[1]) for row in changed}):
        await check(db, name, scope)


async def _define(db: Session, quota: Quota) -> None:
    """The numbers of the latest to ask apply to all. They are written only if they differ."""
    numbers = quota.calls, quota.per, quota.concurrent
    found = await db.rows("SELECT calls, per, concurrent FROM limits WHERE name = ?", quota.name)
    if [tuple(row) for row in found] != [numbers]:
        await db.run(
            "INSERT INTO limits (name, calls, per, concurrent) VALUES (?, ?, ?, ?) ON CONFLICT (name)"
            " DO UPDATE SET calls = excluded.calls, per = excluded.per, concurrent = excluded.concurrent",
            *(quota.name, *numbers),
        )
        await db.run(
            "INSERT INTO permit_checks (name, scope, at)"
            " SELECT DISTINCT name, scope, 0 FROM permits WHERE name = ? AND state = 'waiting'",
            quota.name,
        )


async def _line(db: Session, run: int, quota: Quota) -> tuple[str, str]:
    """The run's values of the tags `each` and `fair_by`. Runs that lack a tag share the value ""."""
    tags = await tagging.of(db, run) if quota.each or quota.fair_by else {}
    return tags.get(quota.each or "", ""), tags.get(quota.fair_by or "", "")


async def _lender(db: Session, run: int, name: str, scope: str) -> int | None:
    """The place of the run's nearest attached ancestor in the same queue.

    The run may borrow that place. Otherwise a parent that waits for its child could keep it out for ever.
    """
    found = await db.rows(
        "WITH RECURSIVE line (key, parent, attached) AS (SELECT key, parent, attached FROM runs WHERE key = ?"
        " UNION SELECT r.key, r.parent, r.attached FROM runs r JOIN line ON r.id = line.parent"
        " WHERE line.attached = 1)"
        " SELECT p.key FROM line CROSS JOIN permits p WHERE p.run = line.key AND p.purpose = ''"
        " AND p.run <> ? AND p.name || '' = ? AND p.scope = ? ORDER BY p.run DESC LIMIT 1",
        *(run, run, name, scope),
    )
    return found[0][0] if found else None
