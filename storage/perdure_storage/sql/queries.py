"""Reading runs, and their events, logs, large values and requests."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from perdure_storage.records import (
    Account,
    Allowance,
    EventRow,
    InboxRow,
    RequestRow,
    RunRow,
    Stored,
    Usage,
)
from perdure_storage.sql import payloads, tagging
from perdure_storage.sql.session import KEY_OF, Rows, Session, marks, slices

_USAGE = "steps, tool_calls, tokens, cost_usd, unpriced"
COLUMNS = (
    "key, id, agent, version, status, reason, message, step, seq, owner, wake_at, posted, read, deaths,"
    f" parent, origin, created_at, updated_at, tags, {_USAGE}, preview, in_doubt"
)
_EVENTS = "SELECT run, seq, at, kind, body FROM events"
_REQUESTS = "SELECT q.id, r.id, q.body, q.decision FROM requests q JOIN runs r ON r.key = q.run"
_allowance = msgspec.json.Decoder(Allowance).decode


def run_row(db: Session, columns: Sequence[Any]) -> RunRow:
    values = list(columns)
    values[6] = payloads.MESSAGE.open(db, values[6], values[0])
    values[18:] = _tags(values[18]) if values[18] else {}, _usage(values[19:-2])
    values += payloads.PREVIEW.open(db, columns[-2], values[1]) or "", bool(columns[-1])
    if values[10] and values[10] < 0:
        values[10] = 0.0  # Due at once. See `waking`.
    return RunRow(*values)


def _events(db: Session, found: Rows) -> list[EventRow]:
    opened = payloads.EVENT.open
    return [EventRow(seq, at, kind, opened(db, body, run, seq, kind)) for run, seq, at, kind, body in found]


def _requests(db: Session, found: Rows) -> list[RequestRow]:
    return [
        RequestRow(
            id_, run_id, payloads.REQUEST.open(db, body, id_), payloads.DECISION.open(db, decision, id_)
        )
        for id_, run_id, body, decision in found
    ]


def _tags(stored: bytes) -> dict[str, str]:
    try:
        return msgspec.json.decode(stored, type=dict[str, str])
    except (msgspec.DecodeError, TypeError):
        return {}  # They are only labels, and an error here would fail the query for every other run.


def _usage(columns: Sequence[Any]) -> Usage:
    steps, tool_calls, tokens, cost_usd, unpriced = columns
    return Usage(steps, tool_calls, tokens, round(cost_usd, 10), unpriced)


async def row(db: Session, run_id: str, *, lock: bool = False) -> RunRow | None:
    found = await db.rows(f"SELECT {COLUMNS} FROM runs WHERE id = ? {db.for_update if lock else ''}", run_id)
    return run_row(db, found[0]) if found else None


async def load(db: Session, run_id: str, known: int | None = None) -> Stored | None:
    found = await row(db, run_id)
    return await complete(db, found, whole=found.seq != known) if found else None


async def complete(db: Session, row: RunRow, *, with_unread: bool = True, whole: bool = True) -> Stored:
    """Given a run's row, load its head, later events, unread commands and ancestors' accounts."""
    stored = Stored(row, None, [], [], [])
    if whole:
        heads = await db.rows("SELECT seq, body FROM heads WHERE run = ?", row.key)
        seq, head = heads[0] if heads else (0, None)
        stored.head = payloads.HEAD.open(db, head, row.key, seq)
        if seq < row.seq:
            tail = await db.rows(f"{_EVENTS} WHERE run = ? AND seq > ? ORDER BY seq", row.key, seq)
            stored.events = _events(db, tail)
        stored.tags = await tagging.of(db, row.key)
    if with_unread and row.posted > row.read:
        sql = "SELECT position, at, body FROM inbox WHERE run = ? ORDER BY position"
        stored.unread = [
            InboxRow(position, at, payloads.COMMAND.open(db, body, row.key, position))
            for position, at, body in await db.rows(sql, row.key)
        ]
    if row.parent is not None:
        stored.ancestors = [account for account in await accounts(db, row.key) if account.run_id != row.id]
    return stored


async def accounts(db: Session, key: int) -> list[Account]:
    """A run's account and its ancestors'."""
    found = await db.rows(
        "WITH RECURSIVE line (id, parent) AS (SELECT id, parent FROM runs WHERE key = ?"
        " UNION SELECT r.id, r.parent FROM runs r JOIN line ON r.id = line.parent)"
        f" SELECT id, budget, {_USAGE} FROM runs WHERE id IN (SELECT id FROM line)",
        key,
    )
    return [Account(row[0], row[1] and _allowance(row[1]), _usage(row[2:])) for row in found]


async def rows(db: Session, run_ids: Sequence[str]) -> list[RunRow]:
    return [
        run_row(db, row)
        for ids in slices(run_ids)
        for row in await db.rows(f"SELECT {COLUMNS} FROM runs WHERE id IN ({marks(ids)})", *ids)
    ]


async def events(
    db: Session, run_id: str, after: int, until: int | None, kinds: Collection[str], limit: int | None
) -> list[EventRow]:
    of_kind = f"AND kind IN ({marks(kinds)})" if kinds else ""
    found = await db.rows(
        f"{_EVENTS} WHERE run = {KEY_OF} AND seq > ? AND seq <= ? {of_kind} ORDER BY seq LIMIT ?",
        *(run_id, after, _or_all(until), *kinds, _or_all(limit)),
    )
    return _events(db, found)


async def tail(
    db: Session, run_id: str, after: int, kinds: Collection[str], limit: int
) -> tuple[RunRow, list[EventRow]] | None:
    if (found := await row(db, run_id)) is None:
        return None
    return found, await events(db, run_id, after, None, kinds, limit) if found.seq > after else []


async def events_at(db: Session, run_id: str, seqs: Sequence[int]) -> list[EventRow]:
    found = [
        row
        for some in slices(sorted(seqs))
        for row in await db.rows(
            f"{_EVENTS} WHERE run = {KEY_OF} AND seq IN ({marks(some)}) ORDER BY seq", run_id, *some
        )
    ]
    return _events(db, found)


async def log(db: Session, run_id: str, log: str, start: int, stop: int) -> list[bytes]:
    return [body for _, body in await log_items(db, run_id, log, start, stop)]


async def log_items(db: Session, run_id: str, log: str, start: int, stop: int) -> list[tuple[int, bytes]]:
    found = await db.rows(
        f"SELECT run, position, body FROM logs WHERE run = {KEY_OF} AND log = ?"
        " AND position >= ? AND position < ? ORDER BY position",
        *(run_id, log, start, stop),
    )
    return [(position, payloads.LOG.open(db, body, run, log, position)) for run, position, body in found]


async def blobs(db: Session, hashes: Collection[str]) -> dict[str, bytes]:
    named = {payloads.mask(db, sha256): sha256 for sha256 in hashes}
    return {
        named[name]: payloads.BLOB.open(db, body, name)
        for some in slices(named)
        for name, body in await db.rows(
            f"SELECT sha256, body FROM blobs WHERE sha256 IN ({marks(some)})", *some
        )
    }


async def request(db: Session, request_id: str) -> RequestRow | None:
    found = await db.rows(f"{_REQUESTS} WHERE q.id = ?", request_id)
    return _requests(db, found)[0] if found else None


async def requests(
    db: Session, run_id: str | None, limit: int | None, tags: Mapping[str, str], roles: Collection[str] | None
) -> list[RequestRow]:
    tests, values = ["q.decision IS NULL"], list[object]()
    if tags:
        tagged, tag_values = tagging.matching(tags)
        tests.append(f"q.run IN ({tagged})")
        values += tag_values
    if roles is not None:
        tests.append(f"q.approvers IS NOT NULL AND q.approvers IN ({marks(roles)})" if roles else "FALSE")
        values += roles
    ending = f"{' AND '.join(tests)} ORDER BY q.key LIMIT ?"
    if run_id is None:
        return _requests(db, await db.rows(f"{_REQUESTS} WHERE {ending}", *values, _or_all(limit)))
    sql = (
        "WITH RECURSIVE family (key, id) AS (SELECT key, id FROM runs WHERE id = ?"
        " UNION SELECT r.key, r.id FROM runs r JOIN family ON r.parent = family.id)"
        " SELECT q.id, family.id, q.body, q.decision FROM family CROSS JOIN requests q"
        f" WHERE q.run = family.key AND {ending}"
    )
    return _requests(db, await db.rows(sql, run_id, *values, _or_all(limit)))


async def tags(db: Session, run_ids: Collection[str]) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {run_id: {} for run_id in run_ids}
    for ids in slices(run_ids):
        sql = f"SELECT id, name, value FROM runs JOIN tags ON run = key WHERE id IN ({marks(ids)})"
        for run_id, name, value in await db.rows(sql, *ids):
            found[run_id][name] = value
    return found


def _or_all(bound: int | None) -> int:
    return 2**62 if bound is None else bound
