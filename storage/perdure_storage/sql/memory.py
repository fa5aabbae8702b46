"""Storing and reading memories. Each database has its own code to search those that are not encrypted."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from perdure_storage.records import MemoryRow
from perdure_storage.sql import payloads
from perdure_storage.sql.session import Rows, Session

if TYPE_CHECKING:
    from perdure_storage.cipher import Cipher

COLUMNS = "m.scope, m.name, m.text, m.body, m.at"


async def remember(db: Session, memory: MemoryRow) -> None:
    place = memory.scope, memory.name
    await db.run(
        "INSERT INTO memories (scope, name, text, body, at) VALUES (?, ?, ?, ?, ?) ON CONFLICT (scope, name)"
        " DO UPDATE SET text = excluded.text, body = excluded.body, at = excluded.at",
        *place,
        payloads.MEMORY_TEXT.seal(db, memory.text, *place),
        payloads.MEMORY.seal(db, memory.body, *place),
        memory.at,
    )


async def forget(db: Session, scope: str, name: str) -> bool:
    return await db.run("DELETE FROM memories WHERE scope = ? AND name = ?", scope, name) > 0


async def recall(db: Session, scope: str, name: str) -> MemoryRow | None:
    found = await db.rows(f"SELECT {COLUMNS} FROM memories m WHERE scope = ? AND name = ?", scope, name)
    return _opened(db, found[0]) if found else None


async def newest(db: Session, scope: str, limit: int) -> list[MemoryRow]:
    sql = f"SELECT {COLUMNS} FROM memories m WHERE scope = ? ORDER BY at DESC, key DESC LIMIT ?"
    return _intact(db, await db.rows(sql, scope, limit))


@dataclass
class SealedScope:
    """A scope's rows as they are stored, with the cipher of the transaction that read them."""

    rows: Rows
    cipher: "Cipher | None"


async def sealed_scope(db: Session, scope: str) -> SealedScope:
    sql = f"SELECT {COLUMNS} FROM memories m WHERE scope = ? ORDER BY key"
    return SealedScope(await db.rows(sql, scope), db.cipher)


async def scan(scope: SealedScope, words: Sequence[str], limit: int) -> list[MemoryRow]:
    """Search encrypted memories on a thread of its own, which holds up neither the loop nor other reads."""
    thread = ThreadPoolExecutor(1, "perdure-search")
    try:
        return await asyncio.get_running_loop().run_in_executor(thread, _scan, scope, words, limit)
    finally:
        thread.shutdown(wait=False)


def _scan(scope: SealedScope, words: Sequence[str], limit: int) -> list[MemoryRow]:
    """Through an index that is made in memory and thrown away."""
    found = _intact(scope, scope.rows)
    with contextlib.closing(sqlite3.connect(":memory:")) as index:
        index.execute("PRAGMA temp_store = MEMORY")
        index.execute("CREATE VIRTUAL TABLE words USING fts5 (text, tokenize = 'porter unicode61')")
        index.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", enumerate(m.text for m in found))
        sql = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY rank LIMIT ?"
        return [found[number] for (number,) in index.execute(sql, (any_of(words), limit))]


def any_of(words: Sequence[str]) -> str:
    """A query for SQLite's full-text search."""
    return " OR ".join('"' + word.replace('"', '""').replace("\0", " ") + '"' for word in words)


def _opened(db: payloads.Transaction, row: Sequence[Any]) -> MemoryRow:
    scope, name, text, body, at = row
    text, body = payloads.MEMORY_TEXT.open(db, text, scope, name), payloads.MEMORY.open(db, body, scope, name)
    return MemoryRow(scope, name, text, body, at)


def _intact(db: payloads.Transaction, rows: Rows) -> list[MemoryRow]:
    """One damaged memory must not fail every search of its scope. `doctor` reports it."""
    return [memory for row in rows if (memory := _opened(db, row)).body is not payloads.DAMAGED]
