"""Business keys: the one call that may make each write, and the calls that wait to hear how it went.

A key has a row while a call holds it, and once that call has succeeded. Every question is answered
through the asker's inbox, in the transaction that asks it. The row outlives its run, and goes with
the run's tombstone.
"""

from collections.abc import Sequence

import msgspec

from perdure_storage.records import KeyChange
from perdure_storage.sql import payloads
from perdure_storage.sql.delivery import deliver, lend
from perdure_storage.sql.session import Session, marks, slices

_RUN_ID = "(SELECT id FROM runs WHERE key = ?)"
_WAITERS = "key IN (SELECT run FROM once_waiters WHERE hash = ?)"


async def change(db: Session, run: int, now: float, what: KeyChange) -> None:
    what = msgspec.structs.replace(what, hash=payloads.mask(db, what.hash))
    mine = f"run_id = {_RUN_ID} AND operation = ?", run, what.operation
    match what.action:
        case "look" | "take":
            await _ask(db, run, now, what)
        case "leave":
            sql = "DELETE FROM once_waiters WHERE hash = ? AND run = ? AND operation = ?"
            await db.run(sql, what.hash, run, what.operation)
            if await db.run(f"DELETE FROM once_keys WHERE {mine[0]} AND hash = ?", *mine[1:], what.hash):
                await _deliver(db, now, what.if_free, _WAITERS, what.hash)
        case "settle":
            await _take(db, run, what)  # It may have left the key, when its write was thought to have failed.
            for (hash_,) in await db.rows(f"SELECT hash FROM once_keys WHERE {mine[0]}", *mine[1:]):
                await _store_answer(db, hash_, what.answer, what.blobs)
                await _tell(db, now, what.answer, what.blobs, _WAITERS, what.hash)
                await db.run("DELETE FROM once_waiters WHERE hash = ?", what.hash)
        case "undo":
            await db.run(f"DELETE FROM once_keys WHERE {mine[0]}", *mine[1:])


async def forget_results(db: Session, run_id: str, now: float) -> None:
    """The run's payloads are going. Its keys stay, and say that."""
    for hash_, stored in await db.rows("SELECT hash, if_pruned FROM once_keys WHERE run_id = ?", run_id):
        if_pruned = payloads.ANSWER_IF_PRUNED.open(db, stored, hash_)
        await _store_answer(db, hash_, if_pruned, ())
        await _deliver(db, now, if_pruned, _WAITERS, hash_)


async def holder(db: Session, hash_: str) -> str | None:
    found = await db.rows("SELECT run_id FROM once_keys WHERE hash = ?", payloads.mask(db, hash_))
    return found[0][0] if found else None


async def free(db: Session, run_ids: Sequence[str]) -> None:
    for ids in slices(run_ids):
        await db.run(f"DELETE FROM once_keys WHERE run_id IN ({marks(ids)})", *ids)


async def _store_answer(db: Session, hash_: str, answer: bytes, blobs: Sequence[str]) -> None:
    await db.run(
        "UPDATE once_keys SET answer = ?, blobs = ? WHERE hash = ?",
        payloads.ANSWER.seal(db, answer, hash_),
        payloads.ANSWER_BLOBS.seal(db, " ".join(blobs), hash_),
        hash_,
    )


async def _take(db: Session, run: int, what: KeyChange) -> bool:
    sql = f"INSERT INTO once_keys (hash, run_id, operation, if_pruned) VALUES (?, {_RUN_ID}, ?, ?)"
    if_pruned = payloads.ANSWER_IF_PRUNED.seal(db, what.if_pruned, what.hash)
    return await db.run(f"{sql} ON CONFLICT DO NOTHING", what.hash, run, what.operation, if_pruned) > 0


async def _ask(db: Session, run: int, now: float, what: KeyChange) -> None:
    waiter = what.hash, run, what.operation
    while True:
        if what.action == "take" and await _take(db, run, what):
            await db.run("DELETE FROM once_waiters WHERE hash = ? AND run = ? AND operation = ?", *waiter)
            await _deliver(db, now, what.if_taken, "key = ?", run)
            return
        # The lock keeps the holder from settling between this look and our joining the waiters.
        found = await db.rows(
            f"SELECT answer, blobs FROM once_keys WHERE hash = ? {db.for_update}", what.hash
        )
        if found or what.action == "look":  # Or else its holder has left it since the insert.
            break
    if found and found[0][0] is not None:
        answer = payloads.ANSWER.open(db, found[0][0], what.hash)
        blobs = payloads.ANSWER_BLOBS.open(db, found[0][1], what.hash)
        await _tell(db, now, answer, [] if blobs is payloads.DAMAGED_TEXT else blobs.split(), "key = ?", run)
        return
    sql = "INSERT INTO once_waiters (hash, run, operation) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    await db.run(sql, *waiter)
    await _deliver(db, now, what.if_busy if found else what.if_free, "key = ?", run)


async def _tell(
    db: Session, now: float, answer: bytes, blobs: Sequence[str], where: str, value: object
) -> None:
    await _deliver(db, now, answer, where, value)
    await lend(db, blobs, where, value)


async def _deliver(db: Session, now: float, body: bytes, where: str, value: object) -> None:
    """It is urgent, so that a run cannot ask anew, or leave, with an earlier answer unread."""
    await deliver(db, now, body, where, value, urgent=True)
