"""Counting runs, and what stands in line for each limit.

Triggers keep the table `totals` in step with `runs`, whatever changes that. They act when a run is
made, removed, changes its status or spends money, and so not on an ordinary commit.
"""

from collections.abc import Mapping

from perdure_storage.records import LimitLoad, Total
from perdure_storage.sql import tagging
from perdure_storage.sql.session import Session

_OF_RUNS = "SELECT agent, status, count(*), sum(CASE WHEN {root} THEN cost_usd ELSE 0 END) FROM runs"
_GROUPED = "GROUP BY agent, status"
_COUNTED = f"{_OF_RUNS.format(root='parent IS NULL')} {_GROUPED}"

FILL = f"INSERT INTO totals (agent, status, runs, cost_usd) {_COUNTED}"


async def are_kept(db: Session) -> bool:
    """False if the database has runs and is read in format 1, which has no totals, words or `in_doubt`."""
    return bool(
        await db.rows("SELECT 1 FROM totals LIMIT 1") or not await db.rows("SELECT 1 FROM runs LIMIT 1")
    )


async def totals(db: Session, tags: Mapping[str, str]) -> list[Total]:
    if tags:
        tagged, values = tagging.matching(tags)
        root = (
            "parent IS NULL OR NOT EXISTS"
            f" ({tagged} AND t.run = (SELECT p.key FROM runs p WHERE p.id = runs.parent))"
        )
        sql = f"{_OF_RUNS.format(root=root)} WHERE key IN ({tagged}) {_GROUPED}"
        found = await db.rows(sql, *values, *values)
    elif await are_kept(db):
        found = await db.rows(f"SELECT agent, status, sum(runs), sum(cost_usd) FROM totals {_GROUPED}")
    else:
        found = await db.rows(_COUNTED)
    # Sums of floats that were added and taken away again are a little off.
    return [
        Total(agent, status, int(runs), max(round(float(cost_usd), 8), 0.0))
        for agent, status, runs, cost_usd in sorted(found)
        if runs
    ]


async def limits(db: Session, tags: Mapping[str, str]) -> list[LimitLoad]:
    """With tags, only the limits that those runs hold or wait for, and only their permits."""
    own, values = "", list[str]()
    if tags:
        tagged, values = tagging.matching(tags)
        own = f"AND EXISTS ({tagged} AND t.run = p.run)"
    found = await db.rows(
        "SELECT l.name, l.calls, l.per, l.concurrent, p.agent,"
        " count(CASE WHEN p.state IN ('granted', 'dispatched') THEN 1 END),"
        " count(CASE WHEN p.state IN ('waiting', 'asleep') THEN 1 END)"
        f" FROM limits l {'' if tags else 'LEFT'} JOIN permits p"
        f" ON p.name = l.name AND p.run IS NOT NULL {own}"
        " WHERE l.name <> '' GROUP BY l.name, l.calls, l.per, l.concurrent, p.agent ORDER BY l.name, p.agent",
        *values,
    )
    return [LimitLoad(*row) for row in found]
