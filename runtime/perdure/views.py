"""Runs as users see them: plain, frozen data that `msgspec.to_builtins` can turn into JSON."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from perdure.core.operations import EffectClass, Failure, Operation, Progress, Reason, Verdict
from perdure.core.status import Status
from perdure.core.turn import StoredRequest
from perdure.values import notes
from perdure.values.blobs import unpack
from perdure_storage.records import EventRow, RunRow, Usage


class Event(Struct, frozen=True):
    run_id: str
    seq: int
    at: datetime
    kind: str
    data: dict[str, Any]


class Chunk(Struct, frozen=True):
    """Streamed output. With `superseded`, discard what that attempt of that effect has streamed.

    `cursor` resumes `run.chunks()` right after this chunk. One from `ctx.emit` has `attempt` 0.
    """

    cursor: str
    effect_id: str
    attempt: int
    data: Any = None
    superseded: bool = False
    label: str | None = None
    """A framework's id for the tool call that streamed it."""
    kind: Literal["text", "tool_call", "tool_result", "waiting", "end_of_turn"] = "text"
    run_id: str = ""


class _Previewed(Struct, frozen=True, kw_only=True):
    """A base of its own, so that the fields of `RunSummary` and `Snapshot` keep their positions."""

    preview: str = ""
    """The start of the run's input, as JSON. It is empty once that has been pruned."""


class RunSummary(_Previewed, frozen=True):
    id: str
    agent: str
    agent_version: int
    """0 until a worker has taken a run that was started by name."""
    status: Status
    reason: Reason | None
    step: str
    seq: int
    usage: Usage
    tags: dict[str, str]
    parent: str | None
    forked_from: str | None
    created_at: datetime
    updated_at: datetime


class Snapshot(RunSummary, frozen=True):
    state: Any
    """Typed if this runtime has the agent, and plain data if not."""
    restarts: int
    result: Any
    error: Failure | None
    """The exception that failed the run, with its traceback."""


class Page(Struct, frozen=True):
    items: list[RunSummary]
    cursor: str | None
    """Gives the next page, if there is one."""

    def __iter__(self) -> Iterator[RunSummary]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __bool__(self) -> bool:
        """True even if it is empty, as it was before it had a length."""
        return True


class Approval(Struct, frozen=True):
    request_id: str
    verdict: Verdict | None
    """None while the request is open."""
    by: str | None
    note: str | None
    expires_at: datetime | None
    requested_arguments: dict[str, Any]
    edited: bool


class Effect(Struct, frozen=True):
    """One call in the ledger. Its `id` is its idempotency key."""

    id: str
    tool: str
    arguments: dict[str, Any]
    """What the tool was given: the approver's edit, if there was one."""
    status: Progress
    attempts: int
    result: Any
    error: Failure | None
    effect: EffectClass
    step: str
    key: str | None
    arguments_hash: str
    tool_version: str | None
    versions: dict[str, Any]
    external_id: str | None
    started_at: datetime | None
    ended_at: datetime | None
    output: list[Any]
    """What its last attempt streamed, if that did not succeed."""
    approval: Approval | None
    reused_from: str | None
    undoes: str | None


class HumanRequest(Struct, frozen=True):
    """A call to approve or a question to answer. `schema` describes the arguments or the answer."""

    id: str
    run_id: str
    kind: Literal["approval", "question"]
    tool: str | None
    arguments: dict[str, Any] | None
    question: str | None
    expires_at: datetime | None
    created_at: datetime
    schema: dict[str, Any]
    details: Any = None
    """The data that came with a question."""
    label: str | None = None
    """The call's key, or the model's id for it."""
    approvers: str | None = None
    """The role that may decide it."""
    tags: dict[str, str] = {}
    """Its run's own and inherited tags."""


class Notice(Struct, frozen=True):
    """A run has opened a `request`, has parked or has failed. `tags` are its own and inherited ones."""

    kind: Literal["request", "parked", "failed"]
    run_id: str
    agent: str
    tags: dict[str, str]
    message: str
    request: HumanRequest | None = None


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(min(seconds, 253402300799), UTC)  # No later than the year 9999.


def maybe_moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else moment(seconds)


def plain_of(value: Raw, large: Mapping[str, bytes]) -> Any:
    return notes.read(unpack(value, large)) if value else None


def event_of(run_id: str, row: EventRow, large: Mapping[str, bytes] | None = None) -> Event:
    """With no `large` values at hand, they stay references."""
    body = row.body if large is None else unpack(row.body, large)
    return Event(run_id, row.seq, moment(row.at), row.kind, notes.read(body))


def request_of(id_: str, run_id: str, stored: StoredRequest, tags: Mapping[str, str]) -> HumanRequest:
    """From a request that refers to no large value."""
    arguments, approval = notes.read(stored.arguments), stored.kind == "approval"
    return HumanRequest(
        id=id_,
        run_id=run_id,
        kind="approval" if approval else "question",
        tool=stored.name if approval else None,
        arguments=arguments if approval else None,
        question=None if approval else (arguments or {}).get("question"),
        expires_at=maybe_moment(stored.expires_at),
        created_at=moment(stored.at),
        schema=msgspec.json.decode(stored.schema),
        details=None if approval else (arguments or {}).get("details"),
        label=stored.label,
        approvers=stored.approvers,
        tags=dict(tags),
    )


def summary_of(row: RunRow) -> RunSummary:
    reason = Reason(row.reason, row.message or "") if row.reason else None
    return RunSummary(
        *(row.id, row.agent, row.version, Status(row.status), reason, row.step, row.seq, row.usage, row.tags),
        *(row.parent, row.origin, moment(row.created_at), moment(row.updated_at)),
        preview=row.preview,
    )


def effects_of(ops: list[Operation], step: str, large: Mapping[str, bytes]) -> list[Effect]:
    return [effect_of(op, step, large) for op in ops if op.intent.kind == "effect"]


def effect_of(op: Operation, step: str, large: Mapping[str, bytes]) -> Effect:
    intent, approval = op.intent, None
    if request := op.request:
        decision = request.decision
        approval = Approval(
            request.id,
            decision.verdict if decision else None,
            decision.by if decision else None,
            decision.note if decision else None,
            maybe_moment(request.expires_at),
            plain_of(intent.arguments, large) or {},
            edited=bool(decision and decision.value),
        )
    return Effect(
        id=op.id,
        tool=intent.name,
        arguments=plain_of(op.arguments, large) or {},
        status=op.status,
        attempts=op.attempts,
        result=plain_of(op.result, large),
        error=op.error,
        effect=intent.effect,
        step=step,
        key=intent.key,
        arguments_hash=intent.digest,
        tool_version=intent.version,
        versions={name: plain_of(version, large) for name, version in op.versions.items()},
        external_id=op.external_id,
        started_at=maybe_moment(op.started_at),
        ended_at=maybe_moment(op.ended_at),
        output=[plain_of(chunk, large) for chunk in op.output],
        approval=approval,
        reused_from=op.source,
        undoes=intent.undoes,
    )
