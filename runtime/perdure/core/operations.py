"""The one record for everything a step asks of the world.

    pending -> started -> succeeded | failed | unknown      a call
    started | unknown -> pending                            known not to have happened; may run again
    unknown -> started | succeeded                          idempotent; reconciled or resolved
    pending -> succeeded | failed                           a wait

Values are JSON, or references to large ones, and the core never looks inside them.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Raw, Struct

from perdure.values import notes

ABSENT = Raw()
NULL = Raw(b"null")

Kind = Literal["effect", "value", "timer", "question", "receive", "reply", "spawn", "join", "gather"]
EffectClass = Literal["read", "idempotent", "write"]
Progress = Literal["pending", "started", "succeeded", "failed", "unknown", "compensated"]
Scope = Literal["step", "on_resume", "on_interrupt", "rollback"]
REPEATED: tuple[Scope, ...] = ("step", "on_interrupt")
"""The code that must ask for the same writes on every entry. `on_resume` looks at the world afresh."""
Verdict = Literal["approved", "denied", "revoked", "answered", "expired", "withdrawn"]


class Reason(Struct, frozen=True):
    """Why a run is not running: a `code` for programs and a `message` for people."""

    code: str
    message: str


class Failure(Struct, frozen=True, omit_defaults=True):
    """An exception, as data."""

    type: str
    message: str
    traceback: str | None = None


class ClockMark(Struct, frozen=True, array_like=True, gc=False):
    """A process's system clock less its monotonic clock. If that changes, the system clock has jumped."""

    process: str
    """Shared by the processes that are known to have one monotonic clock."""
    offset: float = 0.0


MIN_STEP_SECONDS = 0.05
"""Offsets that are closer than this differ only by the error in reading them."""

CLIENT = ClockMark("client")
"""The mark of a process that executes no agents. Its clock may be wrong, so a worker resets its times."""


class Intent(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a step asked for. The `id` is derived from the call's identity, so asking again finds it."""

    id: str
    kind: Kind
    name: str
    digest: str = ""
    arguments: Raw = ABSENT
    effect: EffectClass = "read"
    scope: Scope = "step"
    key: str | None = None
    attempts: int = 3
    settle: float = 2.0
    timeout: float | None = None
    version: str | None = None
    accepts: tuple[str, ...] = ()
    """The signals that a receive takes."""
    undoes: str | None = None
    """The effect that a compensation undoes."""
    step_only: bool = False
    """Only its step can make the call. It is reconciled or undone only if it has a `definition`."""
    definition: str | None = None
    """Which of the tools of that name makes the write. See `toolbox`."""
    label: str | None = None
    """What the caller knows the call by, such as a model's id for it."""
    once: str | None = None
    """The hash of its business key."""
    gated: bool = False
    """With `once`: whether it needs approval, which is asked for only when its key is known to be free."""
    captured: str | None = None
    """A hash of what its tool's closure holds, which tells a factory's tools apart."""

    @property
    def findable(self) -> bool:
        """Whether its tool can be looked for when the step is not running."""
        return not self.step_only or self.definition is not None

    @property
    def shown_label(self) -> str | None:
        return self.label or (None if self.step_only or self.undoes else self.key)

    def __str__(self) -> str:
        arguments = notes.text(self.arguments)
        return f"{self.name} {arguments if len(arguments) <= 300 else arguments[:300] + '...'}".rstrip()


class Decision(Struct, frozen=True, omit_defaults=True):
    """How a request was closed. `value` is an answer, or an approval's edited arguments."""

    verdict: Verdict
    by: str | None = None
    note: str | None = None
    value: Raw = ABSENT


class Request(Struct, omit_defaults=True):
    """A request for a person's approval or answer, and their decision."""

    id: str
    expires_at: float | None = None
    decision: Decision | None = None


class Operation(Struct, omit_defaults=True, gc=False):
    """An intent, and all that has become of it."""

    intent: Intent
    opened: int
    changed: int
    """`opened` and `changed` are the seq of its first event and of its last change of status."""
    status: Progress = "pending"
    result: Raw = ABSENT
    error: Failure | None = None
    """On a success: why its result could not be stored."""
    due: float | None = None
    """When a wait times out, or a call may next be attempted."""
    request: Request | None = None
    signals: Sequence[tuple[str, int]] = ()
    """The name and seq of each signal that it has reserved."""
    source: str | None = None
    """The earlier write whose result it reuses."""
    edited_key: tuple[str, str] | None = None
    """With `once`, after an approver's edit: the hash of the key, and the digest of the arguments."""
    attempts: int = 0
    excused: int = 0
    """Attempts that do not count against the limit."""
    doubt: bool = False
    """Whether some attempt may have been applied without our knowing."""
    overdue: bool = False
    """Whether its thread has outlived its timeout."""
    check_at: float | None = None
    """When to reconcile. 0 is at once."""
    believe_at: float | None = None
    """From when a reconcile that finds nothing proves that the write was not applied. None is never."""
    clock: ClockMark | None = None
    """The clock that set `due`, `check_at` and `believe_at`."""
    settled_again: bool = False
    """Whether a new owner has started `settle` over, to measure it by its own clock."""
    failed_checks: int = 0
    stuck: Reason | None = None
    """Why the call cannot go on without a person. It parks the run."""
    started_at: float | None = None
    ended_at: float | None = None
    external_id: str | None = None
    versions: dict[str, Raw] = {}
    streamed: bool = False
    output: Sequence[Raw] = ()
    """The chunks of its last attempt, until it succeeds."""

    @property
    def id(self) -> str:
        return self.intent.id

    @property
    def final(self) -> bool:
        return self.status in ("succeeded", "failed", "compensated")

    @property
    def arguments(self) -> Raw:
        """What the tool is given: the approver's edit, if there is one."""
        decision = self.request and self.request.decision
        return decision.value if decision and decision.value else self.intent.arguments

    @property
    def business_key(self) -> tuple[str, str] | None:
        """The hash and the digest for the arguments that go out. None until an edit has been worked out."""
        decision = self.request and self.request.decision
        if decision and decision.value:
            return self.edited_key
        return (self.intent.once, self.intent.digest) if self.intent.once else None

    @property
    def undecided(self) -> bool:
        return self.request is not None and self.request.decision is None

    @property
    def exhausted(self) -> bool:
        return self.attempts - self.excused >= self.intent.attempts

    @property
    def possibly_applied(self) -> bool:
        return self.intent.effect != "read" and self.status in ("started", "succeeded", "unknown")


class Inherited(Struct, frozen=True, omit_defaults=True):
    """A confirmed write from another visit, whose result an equal call reuses."""

    source: str
    kind: Kind
    name: str
    digest: str
    shown: str
    result: Raw = ABSENT
    error: Failure | None = None
    step: str | None = None
    """The step whose next visit may reuse it. None is any."""
    strict: bool = True
    """Whether a different call of the same tool diverges."""
    foreign: bool = False
    """Whether it comes from the run that this one was forked from."""
    key: str | None = None
    """If set, only a call with this key reuses it. After an interrupt, another key means another call."""
    partial: bool = False
    """Children that did not all complete. They have no result to reuse, and may have written."""
    accepted: bool = False
    """Whether a person has allowed other writes in its place."""

    @classmethod
    def of(
        cls, op: Operation, *, step: str | None = None, strict: bool = True, partial: bool = False
    ) -> "Inherited":
        intent = op.intent
        return cls(
            *(op.source or op.id, intent.kind, intent.name, intent.digest, str(intent), op.result, op.error),
            *(step, strict),
            key=None if strict else intent.key,
            partial=partial,
        )

    def serves(self, intent: Intent) -> bool:
        """Whether this call is the same write, and so gets its result."""
        return self.digest == intent.digest and self.key in (None, intent.key) and not self.partial

    def forbids(self, intent: Intent) -> bool:
        """Whether another call of the same tool, which this write does not serve, must not be sent."""
        if self.key is not None and self.key == intent.key and not self.accepted:
            # The same call by its key, with other arguments: neither reusing nor sending is safe.
            return True
        return self.strict or (self.partial and self.key is None and self.digest == intent.digest)
