"""The next safe action on a run."""

import math
from collections.abc import Awaitable, Callable
from typing import Literal

from msgspec import DecodeError, Struct, json

from perdure.core.operations import Operation
from perdure.core.status import CODE_REASONS, Status
from perdure.core.turn import StoredRequest
from perdure.history.wording import described, standing, when
from perdure.stored.ledger import Ledger
from perdure.views import moment
from perdure_storage.records import Filter, RunRow, Worker
from perdure_storage.store import Store

Action = Literal[
    "none",
    "wait",
    "start_worker",
    "reconcile",
    "resolve",
    "approve",
    "answer",
    "send",
    "resume",
    "set_budget",
    "fix_code",
    "redrive",
]

Visible = Callable[[str], Awaitable[bool]]
"""Whether the reader may know of the run with this id."""

_NEED_A_PERSON = (Status.NEEDS_ATTENTION, Status.WAITING_FOR_HUMAN, Status.PAUSED)
_UNDER_WAY = (Status.CREATED, Status.RUNNING, Status.WAITING_FOR_EXTERNAL_EVENT)
_MOST_LOOKED_AT = 20


class NextAction(Struct, frozen=True):
    """The next safe thing to do about a run: a `code` for programs and a `message` for people."""

    code: Action
    message: str
    target: str | None = None
    """The id of the effect, the request or the other run that it concerns."""

    def __str__(self) -> str:
        return self.message


async def next_action(
    store: Store,
    row: RunRow,
    ledger: Ledger,
    workers: list[Worker],
    now: float,
    *,
    pruned: bool,
    visible: Visible,
) -> NextAction:
    """`workers` are the live ones that have the run's agent."""
    status, message = Status(row.status), row.message or ""
    if row.reason == "restored":  # Whatever else this copy says of the run may be out of date.
        return NextAction("redrive", message)
    if uncertain := ledger.uncertain():
        op = min(uncertain, key=lambda op: op.stuck is None)
        return _settling(op, row, owned=any(worker.id == row.owner for worker in workers))
    if status == Status.FAILED and not pruned:
        return await _redriving(store, row, ledger, visible)
    if status.ended:
        return NextAction(
            "none", f"Nothing: the run {'was' if status == Status.CANCELLED else 'has'} {status}."
        )
    if status == Status.PAUSED:
        return NextAction("resume", "Resume the run, or cancel it.")
    if status == Status.NEEDS_ATTENTION:
        if row.reason == "budget_exceeded":
            return NextAction("set_budget", message)
        return NextAction("fix_code" if row.reason in CODE_REASONS else "redrive", message)
    for op in ledger.run.unfinished():
        if op.undecided and op.request and now < (op.request.expires_at or math.inf):
            id_ = op.request.id
            role = await _approvers(store, id_)
            who = f" That takes the role {role!r}." if role else ""
            if op.intent.kind == "question":
                return NextAction("answer", f"Give request {id_} {described(op.intent)}.{who}", id_)
            return NextAction(
                "approve", f"Approve or deny request {id_}, for {described(op.intent)}.{who}", id_
            )
    if row.reason == "once" and row.wake_at != 0 and (advice := await _behind_key(store, ledger, visible)):
        return advice
    if row.reason == "limit" and workers:
        return NextAction("wait", "Nothing: it goes on when its turn comes.")
    if (
        row.reason != "limit"
        and status == Status.WAITING_FOR_EXTERNAL_EVENT
        and (row.wake_at is None or now < row.wake_at)
    ):
        return await _waiting(store, row, ledger, visible, attended=bool(workers))
    if workers:
        return NextAction("wait", "Nothing: a worker has the run, or will take it.")
    where = "the rollback" if ledger.run.rollback else f"step {row.step!r}" if row.step else "the first step"
    return NextAction(
        "start_worker", f"Start a worker for agent {row.agent!r}. It takes up {where}, and repeats no write."
    )


def _settling(op: Operation, row: RunRow, *, owned: bool) -> NextAction:
    if op.stuck and (owned or not op.overdue):
        return NextAction("wait" if op.overdue else "resolve", op.stuck.message, op.id)
    if owned:
        return NextAction(
            "wait", f"Nothing yet: a live worker is making or checking {op.intent.name}.", op.id
        )
    if op.intent.effect == "idempotent" and not (op.exhausted or Status(row.status).ended):
        how = "sends it again with the same key, which its destination knows"
    else:
        how = "asks the tool's reconcile whether it happened, or with none parks the run for you to resolve"
    message = f"Do not repeat {op.intent.name} by hand. Start a worker for agent {row.agent!r}: it {how}."
    return NextAction("reconcile", message, op.id)


async def _redriving(store: Store, row: RunRow, ledger: Ledger, visible: Visible) -> NextAction:
    run = ledger.run
    for op in (run.journal[id_] for id_ in run.escaped if id_ in run.journal):
        if op.intent.kind == "effect" and op.status == "succeeded" and row.reason == "invalid_value":
            if op.changed > ledger.failed:
                return NextAction("redrive", f"Effect {op.id} has been given a new result. Redrive the run.")
            message = f"{described(op.intent)} has happened, but its result is of no use."
            return NextAction(
                "resolve", f"{message} Resolve effect {op.id} with a right one, then redrive.", op.id
            )
    if ledger.checkpoints[run.checkpoint].kind == "rollback.completed":
        message = (
            "It has been rolled back. Leave it, or redrive it to make again the writes that were undone."
        )
    else:
        message = "Fix the cause, then redrive: what succeeded will not run again."
        message += " Or undo its writes with a rollback." * any(ledger.writes())
    for fork in await store.runs(Filter(origin=row.id, limit=1)):
        look = f"Look at its fork {fork.id!r}" if await visible(fork.id) else "Ask about its forks"
        message += f" {look} first: a redrive does not know what a fork has written."
    return NextAction("redrive", message)


async def _approvers(store: Store, request_id: str) -> str | None:
    found = await store.request(request_id)
    try:
        return json.decode(found.body, type=StoredRequest).approvers if found else None
    except DecodeError:
        return None


async def _behind_key(store: Store, ledger: Ledger, visible: Visible) -> NextAction | None:
    for id_, key in ledger.run.keys.items():
        if ledger.run.waits_for_key(id_) and (holder := await store.key_holder(key.hash)):
            who, target = (f"Run {holder!r}", holder) if await visible(holder) else ("Another run", None)
            message = f"{who} holds the key of {described(ledger.run.journal[id_].intent)}."
            return NextAction("wait", f"{message} This run goes on once that call is settled.", target)
    return None


async def _waiting(
    store: Store, row: RunRow, ledger: Ledger, visible: Visible, *, attended: bool
) -> NextAction:
    until = "" if row.wake_at is None else when(moment(row.wake_at))
    if row.reason == "signal":
        wanted = [described(op.intent) for op in ledger.run.unfinished() if op.intent.kind == "receive"]
        return NextAction("send", f"Send {' or '.join(dict.fromkeys(wanted))}{until and f' before {until}'}.")
    behind = await _behind_runs(store, row, ledger, visible) if row.reason == "child" else None
    if behind and (attended or behind.code == "wait"):
        return behind
    if not attended:
        message = f"Start a worker for agent {row.agent!r}. Without one it does not wake"
        return NextAction("start_worker", f"{message}{until and f', though it is due by {until}'}.")
    if row.reason == "child":
        return NextAction(
            "wait", f"Nothing: it goes on when what it waits for has ended{until and f', or at {until}'}."
        )
    return NextAction("wait", f"Nothing: it wakes by itself{until and f', by {until} at the latest'}.")


async def _behind_runs(store: Store, row: RunRow, ledger: Ledger, visible: Visible) -> NextAction | None:
    """What holds up the runs that it waits for. A fork waits for its original's children, not for its own."""
    joined = [op.intent.name for op in ledger.run.unfinished() if op.intent.kind == "join"]
    others = [
        *await store.rows(joined[:_MOST_LOOKED_AT]),
        *await store.runs(Filter(_NEED_A_PERSON, parent=row.id, limit=1)),
        *await store.runs(Filter(_UNDER_WAY, parent=row.id, limit=_MOST_LOOKED_AT)),
    ]
    others = [other for other in others if await visible(other.id)]

    def named(other: RunRow) -> str:
        return f"{'its child' if other.parent == row.id else 'the run'} {other.id!r}"

    for other in others:
        if other.status in _NEED_A_PERSON or other.reason == "signal":
            why = f" {other.message}" if other.parent == row.id else ""  # Another's may be another tenant's.
            message = f"Look at {named(other)}, which {standing(other.status)}.{why}"
            return NextAction("wait", message, other.id)
    agents = {agent for worker in await store.workers() for agent in worker.agents}
    for other in others:
        if other.status in _UNDER_WAY and other.agent not in agents:
            message = f"Start a worker for agent {other.agent!r}, which {named(other)} needs."
            return NextAction("start_worker", message, other.id)
    return None
