"""Turning encryption on, and bringing all that is stored under one key.

A rekey makes the key current, reseals each column a page at a time, and only then strikes the older
keys from the setting. Every value can be read at every moment, so a kill loses nothing.
"""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

from perdure_storage.cipher import MAGIC, Cipher, first_setting, key_id
from perdure_storage.errors import StorageError
from perdure_storage.keys import Key
from perdure_storage.records import Encryption, Rekeyed
from perdure_storage.sql import payloads, words
from perdure_storage.sql.payloads import Sealed
from perdure_storage.sql.session import Rows, Session, Work, marks, slices

Transact = Callable[[Work[Any]], Awaitable[Any]]

PAGE_ROWS = 200
PAGE_BLOBS = 8


async def holds_data(db: Session) -> bool:
    tables = dict.fromkeys(column.table for column in payloads.SEALED)
    return any([await db.rows(f"SELECT 1 FROM {table} LIMIT 1") for table in tables])


async def turn_on(db: Session, keys: Sequence[Key], name: str) -> str:
    """Name the first key and mask every hash, and return the setting.

    That is one transaction: while masked and plain hashes were mixed, a business key could be taken twice.
    """
    for (body,) in await db.rows("SELECT body FROM events ORDER BY run DESC, seq DESC LIMIT 1"):
        if payloads.EVENT.ciphertext(body).startswith(MAGIC):
            raise StorageError(f"{name} has lost its setting 'encryption'. Restore a backup.")
    setting = first_setting(keys[0], Encryption(key_id(keys[0]), plain=await holds_data(db)))
    await db.run("INSERT INTO settings (name, value) VALUES ('encryption', ?)", setting)
    mask = Cipher(setting, keys, name).mask
    for each in payloads.MASKED:
        for rows in slices(await db.rows(f"SELECT DISTINCT {each.column} FROM {each.table}")):
            sql = f"UPDATE {each.table} SET {each.column} = ? WHERE {each.column} = ?"
            await db.run_many(sql, [(mask(hash_), hash_) for (hash_,) in rows])
    return setting


async def rekey(
    key: Key, write: Transact, write_alone: Transact, scour: Callable[[bool], Awaitable[None]]
) -> Rekeyed:
    """`scour` removes the copies that the database has kept, and is told whether any may be plain."""
    began: Encryption = await write_alone(lambda db: _begin(db, key_id(key)))
    values = damaged = 0
    for column in payloads.SEALED:
        async for resealed, altered in _pages(write, column, _reseal):
            values, damaged = values + resealed, damaged + altered
    after = -1 if began.plain else None
    while after is not None:
        after = await write(functools.partial(words.forget_inputs, after=after))
    await scour(began.plain)  # First, so that a rekey that is killed here still counts as unfinished.
    await write_alone(lambda db: _finish(db, began))
    return Rekeyed(values, damaged)


async def altered(read: Transact) -> list[str]:
    """Say where each sealed value is that fails its check."""
    return [
        place
        for column in payloads.SEALED
        async for places in _pages(read, column, _altered)
        for place in places
    ]


async def _begin(db: Session, key: str) -> Encryption:
    assert db.cipher
    if (was := db.cipher.record).key == key:
        return was
    older = tuple(id_ for id_ in (was.key, *was.older) if id_ != key)
    await _store(db, now := Encryption(key, older, was.plain, was.rotations + 1))
    return now


async def _finish(db: Session, began: Encryption) -> None:
    assert db.cipher
    if (now := db.cipher.record).rotations != began.rotations:
        raise StorageError("Another rekey has made another key current meanwhile. Let that one finish.")
    if now.older or now.plain:
        await _store(db, Encryption(now.key, rotations=now.rotations))


async def _store(db: Session, record: Encryption) -> None:
    assert db.cipher
    await db.exclude_writers()
    changed = db.cipher.changed(record)
    await db.run("UPDATE settings SET value = ? WHERE name = 'encryption'", changed.setting)
    db.cipher = changed  # For the jobs that share this transaction.


async def _pages(
    transact: Transact, column: Sealed[Any], visit: Callable[[Session, Sealed[Any], Rows], Awaitable[Any]]
) -> AsyncIterator[Any]:
    """Visit all rows, each as its value and then its place, in one transaction for each page."""
    key, size = ", ".join(column.key), PAGE_BLOBS if column is payloads.BLOB else PAGE_ROWS
    select = f"SELECT {', '.join([column.column, *column.key, *column.also])} FROM {column.table}"

    async def page(after: Sequence[object], db: Session) -> tuple[Rows, Any]:
        where = f"WHERE ({key}) > ({marks(after)})" if after else ""
        rows = await db.rows(f"{select} {where} ORDER BY {key} LIMIT ?", *after, size)
        return rows, await visit(db, column, [row for row in rows if row[0] not in (None, "")])

    after: Sequence[object] = ()
    while True:
        rows, result = await transact(functools.partial(page, after))
        yield result
        if len(rows) < size:
            return
        after = rows[-1][1 : 1 + len(column.key)]


async def _reseal(db: Session, column: Sealed[Any], rows: Rows) -> tuple[int, int]:
    """How many values were resealed, and how many are damaged and left as they are."""
    assert db.cipher
    changes, damaged = [], 0
    for stored, *place in rows:
        if db.cipher.is_current(column.ciphertext(stored)):
            continue
        if _is_damage(value := column.open(db, stored, *place), column):
            damaged += 1
        else:
            changes.append((column.seal(db, value, *place), *place[: len(column.key)], stored))
    # A value that has changed since we read it was written under the current key.
    unchanged = " AND ".join(f"{name} = ?" for name in (*column.key, column.column))
    await db.run_many(f"UPDATE {column.table} SET {column.column} = ? WHERE {unchanged}", changes)
    return len(changes), damaged


async def _altered(db: Session, column: Sealed[Any], rows: Rows) -> list[str]:
    return [
        f"{column.table}.{column.column} where "
        + " and ".join(f"{name} = {value!r}" for name, value in zip(column.key, place, strict=False))
        for stored, *place in rows
        if _is_damage(column.open(db, stored, *place), column)
    ]


def _is_damage(value: object, column: Sealed[Any]) -> bool:
    return value is payloads.DAMAGED or value is payloads.DAMAGED_TEXT or not isinstance(value, column.type)
