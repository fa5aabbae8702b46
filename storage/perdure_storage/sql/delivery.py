"""Putting a command into runs' inboxes from within a transaction, and making those runs due."""

from collections.abc import Mapping, Sequence

from perdure_storage.records import RunRow
from perdure_storage.sql import payloads
from perdure_storage.sql.session import Session, marks, slices
from perdure_storage.sql.waking import at_once

_DELIVER = (
    "UPDATE runs SET posted = posted + 1, urgent = CASE WHEN ? = 1 THEN posted + 1 ELSE urgent END,"
    " wake_at = CASE WHEN owner IS NOT NULL OR wake_at < 0 THEN wake_at ELSE ? END"
)


async def deliver_below(db: Session, at: float, body: bytes, run_ids: Sequence[str]) -> None:
    """Reach every attached descendant, a generation at a time.

    Each generation's rows are locked before its children are looked for, and a run with an unread
    urgent command cannot spawn. So no child that is being created meanwhile is missed.
    """
    while run_ids:
        children: list[str] = []
        for ids in slices(run_ids):
            attached = f"parent IN ({marks(ids)}) AND attached = 1"
            found = await db.rows(f"SELECT id FROM runs WHERE {attached} ORDER BY key {db.for_update}", *ids)
            if found:
                await deliver(db, at, body, f"{attached} AND ended_at IS NULL", *ids, urgent=True)
            children += [row[0] for row in found]
        run_ids = children


async def deliver_unless_moved(
    db: Session, at: float, bodies: Mapping[str, bytes], rows: Sequence[RunRow]
) -> bool:
    seen = {row.key: (row.seq, row.posted) for row in rows}
    for keys in slices(sorted(seen)):
        sql = f"SELECT key, seq, posted FROM runs WHERE key IN ({marks(keys)}) ORDER BY key {db.for_update}"
        if [(row[1], row[2]) for row in await db.rows(sql, *keys)] != [seen[key] for key in keys]:
            return False
    for run_id, body in bodies.items():
        await deliver(db, at, body, "id = ?", run_id, urgent=True)
    return True


async def deliver(
    db: Session, at: float, body: bytes, where: str, *parameters: object, urgent: bool = False
) -> bool:
    """Whether any run was reached."""
    sql = f"{_DELIVER} WHERE {where} RETURNING key, posted"
    if reached := await db.rows(sql, int(urgent), at_once(at), *parameters):
        await fill_inboxes(db, at, [(key, position, body) for key, position in reached])
    return bool(reached)


async def deliver_each(db: Session, at: float, commands: Sequence[tuple[int, bytes]]) -> None:
    """Deliver urgent commands, each to the run with its key, in three statements however many they are."""
    keys = [key for key, _ in commands]
    await db.run_many(f"{_DELIVER} WHERE key = ?", [(1, at_once(at), key) for key in keys])
    found = await db.rows(f"SELECT key, posted FROM runs WHERE key IN ({marks(keys)})", *keys)
    last, placed = {row[0]: row[1] for row in found}, []
    for key, body in reversed(commands):  # A run may get several.
        placed.append((key, last[key], body))
        last[key] -= 1
    await fill_inboxes(db, at, placed)


async def lend(db: Session, hashes: Sequence[str], where: str, value: object) -> None:
    """Link large values to the runs that are sent a command which refers to them."""
    for sha256 in hashes:
        await db.run(
            "INSERT INTO links (sha256, run, artifact) SELECT CAST(? AS TEXT), key, 0 FROM runs"
            f" WHERE {where} ON CONFLICT DO NOTHING",
            *(payloads.mask(db, sha256), value),
        )


async def fill_inboxes(db: Session, at: float, commands: Sequence[tuple[int, int, bytes]]) -> None:
    """Each is a run's key, a position that its row has counted as posted, and a body."""
    rows = [(key, place, at, payloads.COMMAND.seal(db, body, key, place)) for key, place, body in commands]
    await db.run_many("INSERT INTO inbox (run, position, at, body) VALUES (?, ?, ?, ?)", rows)
