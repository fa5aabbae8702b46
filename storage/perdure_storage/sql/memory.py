"""Storing and reading memories. Each database has its own code to search them."""

from perdure_storage.records import MemoryRow
from perdure_storage.sql.session import Session

COLUMNS = "m.scope, m.name, m.text, m.body, m.at"


async def remember(db: Session, memory: MemoryRow) -> None:
    await db.run(
        "INSERT INTO memories (scope, name, text, body, at) VALUES (?, ?, ?, ?, ?) ON CONFLICT (scope, name)"
        " DO UPDATE SET text = excluded.text, body = excluded.body, at = excluded.at",
        *memory,
    )


async def forget(db: Session, scope: str, name: str) -> bool:
    return await db.run("DELETE FROM memories WHERE scope = ? AND name = ?", scope, name) > 0


async def recall(db: Session, scope: str, name: str) -> MemoryRow | None:
    found = await db.rows(f"SELECT {COLUMNS} FROM memories m WHERE scope = ? AND name = ?", scope, name)
    return MemoryRow._make(found[0]) if found else None


async def newest(db: Session, scope: str, limit: int) -> list[MemoryRow]:
    sql = f"SELECT {COLUMNS} FROM memories m WHERE scope = ? ORDER BY at DESC, key DESC LIMIT ?"
    return list(map(MemoryRow._make, await db.rows(sql, scope, limit)))
