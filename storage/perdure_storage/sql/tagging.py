"""A run's tags: its own, and those that it inherited from its nearest ancestors when it was created."""

from collections.abc import Mapping

from perdure_storage.sql.session import KEY_OF, Session


async def store(db: Session, key: int, own: Mapping[str, str], inherit_from: str | None) -> dict[str, str]:
    """Returns them all."""
    rows = [(name, value, key, 0) for name, value in own.items()]
    if inherit_from is not None:
        handed = await db.rows(f"SELECT name, value FROM tags WHERE run = {KEY_OF}", inherit_from)
        rows += [(name, value, key, 1) for name, value in handed if name not in own]
    if rows:
        await db.run_many("INSERT INTO tags (name, value, run, inherited) VALUES (?, ?, ?, ?)", rows)
    return {name: value for name, value, _, _ in rows}


async def of(db: Session, key: int) -> dict[str, str]:
    return {row[0]: row[1] for row in await db.rows("SELECT name, value FROM tags WHERE run = ?", key)}


def matching(tags: Mapping[str, str]) -> tuple[str, list[str]]:
    """A query for the keys of the runs that have or inherit all these tags, and its parameters."""
    others = " AND EXISTS (SELECT 1 FROM tags o WHERE o.name = ? AND o.value = ? AND o.run = t.run)"
    sql = "SELECT t.run FROM tags t WHERE t.name = ? AND t.value = ?" + others * (len(tags) - 1)
    return sql, [part for tag in tags.items() for part in tag]
