"""What is stored of each agent, so that a process without its code can create its runs and its notices."""

from collections.abc import Sequence

import msgspec

from perdure_storage.records import AgentRow, Notifier, Quota
from perdure_storage.sql import permits
from perdure_storage.sql.session import Session, marks

_encode = msgspec.json.encode

QUEUE = "SELECT queue FROM agents WHERE name = ?"
"""A part of the statement that creates a run, so that an agent with no queue pays no round trip for it."""


def decode_queue(stored: bytes) -> Quota:
    return msgspec.json.decode(stored, type=Quota)


async def notifier_of_run(db: Session, key: int) -> Notifier | None:
    sql = "SELECT notifier FROM agents WHERE name = (SELECT agent FROM runs WHERE key = ?)"
    found = await db.rows(sql, key)
    return msgspec.json.decode(found[0][0], type=Notifier) if found and found[0][0] else None


async def changed(db: Session, agents: Sequence[AgentRow]) -> list[AgentRow]:
    """Those that differ from what is stored."""
    names = [agent.name for agent in agents]
    found = await db.rows(f"SELECT name, queue, notifier FROM agents WHERE name IN ({marks(names)})", *names)
    stored = {row[0]: (row[1], row[2]) for row in found}
    return [a for a in agents if _columns(a, was := stored.get(a.name, (None, None))) != was]


async def declare(db: Session, agents: Sequence[AgentRow]) -> None:
    for agent in agents:
        found = await db.rows("SELECT queue, notifier FROM agents WHERE name = ?", agent.name)
        was = (found[0][0], found[0][1]) if found else (None, None)
        now = _columns(agent, was)
        await db.run(
            "INSERT INTO agents (name, queue, notifier) VALUES (?, ?, ?) ON CONFLICT (name)"
            " DO UPDATE SET queue = excluded.queue, notifier = excluded.notifier",
            *(agent.name, *now),
        )
        if now[0] != was[0]:
            await permits.requeue(db, agent.name, agent.queue)


def _columns(agent: AgentRow, stored: tuple[bytes | None, bytes | None]) -> tuple[bytes | None, bytes | None]:
    notifier = stored[1] if agent.notifier is None else _encode(agent.notifier) if agent.notifier else None
    return _encode(agent.queue) if agent.queue else None, notifier
