"""Creating a run, committing a change to it, and posting it a command."""

from collections.abc import Mapping, Sequence

import msgspec

from perdure_storage.errors import Exists, Forgotten, Stale
from perdure_storage.records import (
    Check,
    Commit,
    Extras,
    Guard,
    InboxRow,
    NewRun,
    Notices,
    Post,
    Receipt,
)
from perdure_storage.sql import agents, memory, once, payloads, permits, queries, tagging, tombstones, words
from perdure_storage.sql.delivery import deliver, deliver_below, fill_inboxes, lend
from perdure_storage.sql.session import KEY_OF, Rows, Session, Work, marks, slices
from perdure_storage.sql.tables import ROWS_AT_ONCE
from perdure_storage.sql.waking import at_once

CHARGE = (
    "steps = steps + ?, tool_calls = tool_calls + ?, tokens = tokens + ?,"
    " cost_usd = cost_usd + ?, unpriced = unpriced + ?"
)
_DESCENDANTS = (
    "parent IN (WITH RECURSIVE family (id) AS (SELECT id FROM runs WHERE key = ?"
    " UNION SELECT r.id FROM runs r JOIN family ON r.parent = family.id) SELECT id FROM family)"
)
_astuple = msgspec.structs.astuple
_encode = msgspec.json.encode


async def append_all(db: Session, owner: int, commits: Sequence[Commit]) -> None:
    """Store the events, logs and heads of many commits in a few statements. Their `extras` are left out."""
    runs = [
        (
            c.seq + len(c.events),
            at,
            c.step,
            *_astuple(c.charge),
            c.key,
            c.seq,
            owner,
            c.guard.urgent,
            c.guard.any,
        )
        for c in commits
        for at in [c.at if c.events else None]  # With no events, `updated_at` stays as it is.
    ]
    # A bytearray is faster to bind: for bytes, sqlite3 first searches for an adapter.
    events: Rows = [
        (c.key, row.seq, row.at, row.kind, bytearray(row.body)) for c in commits for row in c.events
    ]
    logs = [(c.key, *row) for c in commits for row in c.logs]
    heads = [(c.key, c.seq + len(c.events), c.head) for c in commits if c.head]
    if db.cipher:
        events = [
            (k, n, at, kind, payloads.EVENT.seal(db, body, k, n, kind)) for k, n, at, kind, body in events
        ]
        logs = [(k, log, n, payloads.LOG.seal(db, body, k, log, n)) for k, log, n, body in logs]
        heads = [(k, n, payloads.HEAD.seal(db, body, k, n)) for k, n, body in heads]
    if not await db.append(runs, events, logs, heads):
        raise Stale("the run has another owner, has moved on, or has unread commands")


def committing(owner: int, commit: Commit) -> Work[None]:
    async def work(db: Session) -> None:
        await append_all(db, owner, [commit])
        if extras := commit.extras:
            await _update_row(db, commit, extras)
            await _charge(db, commit, extras)
            await _attach(db, commit, extras)
            await _reach_out(db, owner, commit, extras)

    return work


async def create(db: Session, owner: int, run: NewRun) -> int:
    at, tags = run.commit.at, dict(run.tags)
    made = await db.rows(
        "INSERT INTO runs (id, agent, fingerprint, owner, parent, attached, origin, tags, created_at,"
        " updated_at, preview) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        f" ON CONFLICT (id) DO NOTHING RETURNING key, ({agents.QUEUE})",
        *(run.id, run.agent, payloads.FINGERPRINT.seal(db, run.fingerprint, run.id), owner, run.parent),
        *(int(run.attached), run.origin, _encode(tags) if tags else None, at, at),
        payloads.PREVIEW.seal(db, words.preview(run.input), run.id),
        run.agent,
    )
    table, names = ("tombstones", tombstones.names(run.id)) if made else ("runs", (run.id,))
    if taken := await db.rows(f"SELECT fingerprint FROM {table} WHERE id IN ({marks(names)})", *names):
        raise Exists(run.id, payloads.FINGERPRINT.open(db, taken[0][0], run.id))
    if not made:  # The run that held the id has been deleted since.
        return await create(db, owner, run)
    key: int = made[0][0]
    all_tags = await tagging.store(db, key, tags, run.tags_from or run.parent or run.origin)
    await db.run_many(words.INSERT, words.rows(key, run.id, all_tags, "" if db.cipher else run.input))
    if run.origin:
        await _copy_origin(db, key, run.origin, run.logs)
    await committing(owner, msgspec.structs.replace(run.commit, key=key))(db)
    held_back = run.commit.extras and run.commit.extras.release and run.commit.extras.wake_at is None
    if not held_back and (queue := made[0][1]):  # Now, so that its place is that of its arrival.
        await permits.ask(db, key, "", agents.decode_queue(queue), harmless=False)
    return key


async def announce(db: Session, owner: int, key: int, notices: Notices) -> None:
    if notifier := await agents.notifier_of_run(db, key):
        for notice in notices(notifier):
            await create(db, owner, notice)


async def post(db: Session, owner: int, post: Post, check: Check) -> Receipt | None:
    if (row := await queries.row(db, post.run_id, lock=True)) is None:
        return None
    if post.message_id is not None:
        sql = "SELECT seq FROM message_ids WHERE run = ? AND id = ?"
        if earlier := await db.rows(sql, row.key, post.message_id):
            return Receipt(earlier[0][0], repeated=True)
    stored = await queries.complete(db, row, with_unread=post.urgent or row.owner is None)
    verdict = check(stored)
    if post.below:
        await deliver_below(db, post.at, post.below, [row.id])
    if not verdict:
        return Receipt(row.seq)
    if post.message_id is not None:
        sql = "INSERT INTO message_ids (run, id, seq) VALUES (?, ?, ?)"
        await db.run(sql, row.key, post.message_id, row.seq)
    posted = InboxRow(row.posted + 1, post.at, post.body)
    await db.run(
        "UPDATE runs SET posted = ?, urgent = coalesce(?, urgent), owner = coalesce(owner, ?), wake_at = NULL"
        " WHERE key = ?",
        *(posted.position, posted.position if post.urgent else None, owner, row.key),
    )
    await _link(db, row.key, post.blobs, artifact=False)
    if isinstance(verdict, Commit):
        await committing(owner, verdict)(db)
        released = verdict.extras and verdict.extras.release
        claimed = None if released else await queries.load(db, row.id)
        return Receipt(row.seq, posted.position, claimed, applied=verdict)
    await fill_inboxes(db, post.at, [(row.key, posted.position, post.body)])
    if row.owner is not None:
        return Receipt(row.seq, posted.position)
    stored.unread.append(posted)
    stored.row = msgspec.structs.replace(row, owner=owner, posted=posted.position, wake_at=None)
    return Receipt(row.seq, posted.position, stored)


async def _update_row(db: Session, commit: Commit, extras: Extras) -> None:
    changes: dict[str, object] = {}
    if now := extras.status_row:
        changes |= {
            "status": now.status,
            "reason": now.reason,
            "message": payloads.MESSAGE.seal(db, now.message, commit.key),
            "version": now.version,
            "deaths": now.deaths,
            "in_doubt": int(now.in_doubt),
            "ended_at": commit.at if now.ended else None,
            "budget": now.budget and _encode(now.budget),
        }
    if extras.release:
        due = extras.wake_at is not None and extras.wake_at <= commit.at
        changes |= {"owner": None, "wake_at": at_once(commit.at) if due else extras.wake_at}
    if extras.read is not None:
        changes["read"] = extras.read
        await db.run("DELETE FROM inbox WHERE run = ? AND position <= ?", commit.key, extras.read)
    if changes:
        columns = ", ".join(f"{column} = ?" for column in changes)
        sql = f"UPDATE runs SET {columns} WHERE key = ?"
        if not (now and now.ended):
            await db.run(sql, *changes.values(), commit.key)
        elif schedule := (await db.rows(f"{sql} RETURNING schedule", *changes.values(), commit.key))[0][0]:
            # A missed tick may be waiting for this run to end.
            await db.run("UPDATE schedules SET due_at = 0 WHERE id = ? AND backlog IS NOT NULL", schedule)
    # This release was not guarded against signals, so if one is unread, make the run due at once.
    if extras.release and commit.seq and commit.guard.any == Guard().any:
        sql = "UPDATE runs SET wake_at = ? WHERE key = ? AND posted > read"
        await db.run(sql, at_once(commit.at), commit.key)


async def _charge(db: Session, commit: Commit, extras: Extras) -> None:
    charge = _astuple(commit.charge)
    if not any(charge):
        return
    if extras.ancestors:
        sql = f"UPDATE runs SET {CHARGE} WHERE id IN ({marks(extras.ancestors)})"
        await db.run(sql, *charge, *extras.ancestors)
    if extras.budgeted:
        for account in await queries.accounts(db, commit.key):
            if account.budget and account.budget.refusal(account.usage - commit.charge, commit.charge):
                raise Stale(f"the budget of run {account.run_id!r} is spent")


async def _attach(db: Session, commit: Commit, extras: Extras) -> None:
    await _link(db, commit.key, extras.blobs, artifact=False)
    await _link(db, commit.key, extras.artifacts, artifact=True)
    if extras.requests:
        rows = [
            (id_, commit.key, commit.at, payloads.REQUEST.seal(db, body, id_), role)
            for id_, body, role in extras.requests
        ]
        await db.run_many("INSERT INTO requests (id, run, at, body, approvers) VALUES (?, ?, ?, ?, ?)", rows)
    if extras.decisions:
        decisions = [(payloads.DECISION.seal(db, body, id_), id_) for id_, body in extras.decisions]
        await db.run_many("UPDATE requests SET decision = ? WHERE id = ?", decisions)
    for change in extras.memories:
        if change.row:
            await memory.remember(db, change.row)
        elif not await memory.forget(db, change.scope, change.name):
            raise Forgotten(change.operation)


async def _reach_out(db: Session, owner: int, commit: Commit, extras: Extras) -> None:
    """Do what the commit asks of other runs: create children, and deliver commands."""
    for child in extras.children:
        await create(db, owner, child)
    if extras.notices:
        await announce(db, owner, commit.key, extras.notices)
    for permit in extras.permits:
        await permits.change(db, commit.key, permit)
    for change in extras.keys:
        await once.change(db, commit.key, commit.at, change)
    for run_id, body in extras.sent:
        if not await deliver(db, commit.at, body, "id = ?", run_id) and run_id in extras.bounces:
            await deliver(db, commit.at, extras.bounces[run_id], "key = ?", commit.key)
    for run_id, sha256 in extras.lent:
        await lend(db, [sha256], "id = ?", run_id)
    for body in extras.broadcasts:
        await deliver(db, commit.at, body, f"{_DESCENDANTS} AND ended_at IS NULL", commit.key)
    for run_ids, own, below in extras.cancellations:
        for ids in slices(run_ids):
            if own:
                await deliver(db, commit.at, own, f"id IN ({marks(ids)})", *ids, urgent=True)
        await deliver_below(db, commit.at, below, run_ids)


async def _link(db: Session, key: int, blobs: Mapping[str, bytes | None], *, artifact: bool) -> None:
    blobs = {payloads.mask(db, sha256): body for sha256, body in blobs.items()}
    if new := [
        (name, payloads.BLOB.seal(db, body, name)) for name, body in blobs.items() if body is not None
    ]:
        await db.run_many("INSERT INTO blobs (sha256, body) VALUES (?, ?) ON CONFLICT DO NOTHING", new)
    if blobs:
        links = [(key, name, int(artifact)) for name in blobs]
        sql = "INSERT INTO links (run, sha256, artifact) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        await db.run_many(sql, links)


async def _copy_origin(db: Session, key: int, origin: str, logs: Mapping[str, int]) -> None:
    for log, length in logs.items():
        for start in range(0, length, ROWS_AT_ONCE):
            items = await queries.log_items(db, origin, log, start, min(start + ROWS_AT_ONCE, length))
            await db.run_many(
                "INSERT INTO logs (run, log, position, body) VALUES (?, ?, ?, ?)",
                [(key, log, at, payloads.LOG.seal(db, body, key, log, at)) for at, body in items],
            )
    await db.run(
        "INSERT INTO links (run, sha256, artifact)"
        f" SELECT CAST(? AS BIGINT), sha256, artifact FROM links WHERE run = {KEY_OF}",
        *(key, origin),
    )
