"""Business keys: the one call that may make each write, and the calls that wait to hear how it went.

A key has a row while a call holds it, and once that call has succeeded. Every question is answered
through the asker's inbox, in the transaction that asks it. The row outlives its run, and goes with
the run's tombstone.
"""

from collections.abc import Sequence

from perdure_storage.records import KeyChange
from perdure_storage.sql.delivery import deliver
from perdure_storage.sql.session import Session, marks, slices

_RUN_ID = "(SELECT id FROM runs WHERE key = ?)"
_WAITERS = "key IN (SELECT run FROM once_waiters WHERE hash = ?)"


async def change(db: Session, run: int, now: float, what: KeyChange) -> None:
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
            sql = f"UPDATE once_keys SET answer = ?, blobs = ? WHERE {mine[0]}"
            await db.run(sql, what.answer, " ".join(what.blobs), *mine[1:])
            await _tell(db, now, what.answer, what.blobs, _WAITERS, what.hash)
            await db.run("DELETE FROM once_waiters WHERE hash = ?", what.hash)
        case "undo":
            await db.run(f"DELETE FROM once_keys WHERE {mine[0]}", *mine[1:])


async def forget_results(db: Session, run_id: str, now: float) -> None:
    """The run's payloads are going. Its keys stay, and say that."""
    sql = "UPDATE once_keys SET answer = if_pruned, blobs = '' WHERE run_id = ? RETURNING hash, if_pruned"
    for hash_, if_pruned in await db.rows(sql, run_id):
        await _deliver(db, now, if_pruned, _WAITERS, hash_)


async def holder(db: Session, hash_: str) -> str | None:
    found = await db.rows("SELECT run_id FROM once_keys WHERE hash = ?", hash_)
    return found[0][0] if found else None


async def free(db: Session, run_ids: Sequence[str]) -> None:
    for ids in slices(run_ids):
        await db.run(f"DELETE FROM once_keys WHERE run_id IN ({marks(ids)})", *ids)


async def _ask(db: Session, run: int, now: float, what: KeyChange) -> None:
    waiter = what.hash, run, what.operation
    while True:
        if what.action == "take" and await db.run(
            f"INSERT INTO once_keys (hash, run_id, operation, if_pruned) VALUES (?, {_RUN_ID}, ?, ?)"
            " ON CONFLICT DO NOTHING",
            *(*waiter, what.if_pruned),
        ):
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
        await _tell(db, now, found[0][0], found[0][1].split(), "key = ?", run)
        return
    sql = "INSERT INTO once_waiters (hash, run, operation) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    await db.run(sql, *waiter)
    await _deliver(db, now, what.if_busy if found else what.if_free, "key = ?", run)


async def _tell(
    db: Session, now: float, answer: bytes, blobs: Sequence[str], where: str, value: object
) -> None:
    await _deliver(db, now, answer, where, value)
    for sha256 in blobs:
        await db.run(
            "INSERT INTO links (sha256, run, artifact) SELECT CAST(? AS TEXT), key, 0 FROM runs"
            f" WHERE {where} ON CONFLICT DO NOTHING",
            *(sha256, value),
        )


async def _deliver(db: Session, now: float, body: bytes, where: str, value: object) -> None:
    """It is urgent, so that a run cannot ask anew, or leave, with an earlier answer unread."""
    await deliver(db, now, body, where, value, urgent=True)
