"""The list of workers. A row outlasts its worker, whose lock alone says that it lives."""

import msgspec

from perdure_storage.postgres import locks
from perdure_storage.records import Worker
from perdure_storage.sql.session import Session, marks


async def live(db: Session) -> list[Worker]:
    """The workers that hold their lock. Do not ask on a worker's writing session: it cannot test its own."""
    found = await db.rows("SELECT id, body FROM workers")
    dead = await locks.dead(db, [row[0] for row in found])
    return [msgspec.json.decode(body, type=Worker) for owner, body in found if owner not in dead]


async def enrol(db: Session, worker: Worker) -> None:
    """Be listed among the workers, and clear away the dead ones."""
    if dead := await locks.dead(db, [row[0] for row in await db.rows("SELECT id FROM workers")]):
        await db.run(f"DELETE FROM workers WHERE id IN ({marks(dead)})", *dead)
    await db.run("INSERT INTO workers (id, body) VALUES (?, ?)", worker.id, msgspec.json.encode(worker))
