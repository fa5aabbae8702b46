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
    """One entry in a run's history. Its `kind`, such as `effect.started`, says what `data` holds."""

    run_id: str
    seq: int
    """Its place in the run's history, from 1, with no gaps."""
    at: datetime
    kind: str
    data: dict[str, Any]


class Chunk(Struct, frozen=True):
    """A piece of a run's streamed output."""

    cursor: str
    """Give it to `run.chunks(after=...)` to go on after this chunk."""
    effect_id: str
    attempt: int
    """Which attempt of the call streamed it. It is 0 for a chunk from `ctx.emit`."""
    data: Any = None
    superseded: bool = False
    """If true, discard what this attempt of this effect has streamed."""
    label: str | None = None
    """The model's id for the tool call that streamed it, under an adapter."""
    kind: Literal["text", "tool_call", "tool_result", "waiting", "end_of_turn"] = "text"
    run_id: str = ""
    """The run that streamed it, which may be a descendant."""


class _Previewed(Struct, frozen=True, kw_only=True):
    """A base of its own, so that the fields of `RunSummary` and `Snapshot` keep their positions."""

    preview: str = ""
    """The start of the run's input, as JSON. It is empty once that has been pruned."""


class RunSummary(_Previewed, frozen=True):
    """A run as `runtime.list` shows it."""

    id: str
    agent: str
    agent_version: int
    """0 until a worker has taken a run that was started by name."""
    status: Status
    reason: Reason | None
    """Why it is not running."""
    step: str
    seq: int
    """The `seq` of its latest event."""
    usage: Usage
    tags: dict[str, str]
    """Its own tags, without those that it inherits."""
    parent: str | None
    forked_from: str | None
    created_at: datetime
    updated_at: datetime


class Snapshot(RunSummary, frozen=True):
    """A run at one moment: its summary, with its state and its result."""

    state: Any
    """As of the last checkpoint: typed if this runtime has the agent, and plain data if not."""
    restarts: int
    result: Any
    error: Failure | None
    """The exception that failed the run, with its traceback."""


class Page(Struct, frozen=True):
    """One page of runs. Iterate over it, or use its `items`."""

    items: list[RunSummary]
    cursor: str | None
    """Give it to `runtime.list(cursor=...)` for the next page. It is None on the last."""

    def __iter__(self) -> Iterator[RunSummary]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __bool__(self) -> bool:
        """True even if it is empty, as it was before it had a length."""
        return True


class Approval(Struct, frozen=True):
    """The request for a call's approval, and what became of it."""

    request_id: str
    verdict: Verdict | None
    """None while the request is open."""
    by: str | None
    note: str | None
    expires_at: datetime | None
    requested_arguments: dict[str, Any]
    """What the step asked for, before any edit."""
    edited: bool
    """Whether the approver changed the arguments."""


class Effect(Struct, frozen=True, gc=False):
    """One call of a tool, as a run's ledger records it. Its `id` is its idempotency key."""

    id: str
    tool: str
    arguments: dict[str, Any]
    """What the tool was given: the approver's edit, if there was one."""
    status: Progress
    attempts: int
    result: Any
    error: Failure | None
    effect: EffectClass
    """The tool's effect class."""
    step: str
    key: str | None
    """The key that `tool.keyed` gave it."""
    arguments_hash: str
    tool_version: str | None
    versions: dict[str, Any]
    """What the tool kept with `call.record`, such as the model and its parameters."""
    external_id: str | None
    """The other side's id for the call, from `call.record`."""
    started_at: datetime | None
    ended_at: datetime | None
    output: list[Any]
    """What its last attempt streamed, if that did not succeed."""
    approval: Approval | None
    reused_from: str | None
    """The earlier write whose result it was given. Nothing was sent for it."""
    undoes: str | None
    """For a compensation, the id of the write that it undoes."""


class HumanRequest(Struct, frozen=True, gc=False):
    """A call that waits for a person's approval, or a question that waits for their answer."""

    id: str
    run_id: str
    kind: Literal["approval", "question"]
    tool: str | None
    arguments: dict[str, Any] | None
    question: str | None
    expires_at: datetime | None
    created_at: datetime
    schema: dict[str, Any]
    """The JSON Schema of the call's arguments or of the answer, from which to build a form."""
    details: Any = None
    """The data that came with a question."""
    label: str | None = None
    """The call's key, or the model's id for it."""
    approvers: str | None = None
    """The role that may decide it."""
    tags: dict[str, str] = {}
    """Its run's own and inherited tags."""


class Notice(Struct, frozen=True):
    """What the runtime's `notify` agent is given when a run asks a person, parks or fails."""

    kind: Literal["request", "parked", "failed"]
    run_id: str
    agent: str
    tags: dict[str, str]
    """The run's own and inherited tags."""
    message: str
    """What has happened, for a person to read."""
    request: HumanRequest | None = None
    """What the run asks, if `kind` is `"request"`."""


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
