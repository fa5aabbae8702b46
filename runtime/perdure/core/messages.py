"""What a run's actor is told: commands through its durable inbox, and reports from its own tasks."""

from typing import Final, Literal, final

import msgspec
from msgspec import Raw, Struct

from perdure.core.operations import ABSENT, Decision, Failure, Inherited, Reason
from perdure.core.state import Outcome
from perdure_storage.records import Allowance, NewRun, Usage


class _Command(Struct, tag=str.lower, omit_defaults=True, kw_only=True):
    by: str | None = None


class Pause(_Command):
    pass


class Resume(_Command):
    pass


class Cancel(_Command):
    reason: Reason


class Park(_Command):
    reason: Reason


class Crash(_Command):
    pass


class Interrupt(_Command):
    payload: Raw


class Redrive(_Command):
    accept_divergence: bool = False


class RollBack(_Command):
    to: int


class Resolve(_Command):
    """With no result, the effect was not applied."""

    effect: str
    result: Raw = ABSENT
    attempt: int | None = None
    """The attempt that the verdict is about."""


class Decide(_Command):
    request: str
    decision: Decision


class Signal(_Command):
    name: str
    payload: Raw
    sent: float
    message_id: str | None = None
    wants_reply: bool = False


class Duplicate(_Command):
    """A signal was dropped as a duplicate of an earlier one's message id, though its content differs."""

    name: str
    message_id: str


class Late(_Command):
    """News of an attempt, from a worker that has lost the run while it was making it.

    If it has neither `returned` nor met an `error`, it is still running.
    """

    effect: str
    attempt: int
    at: float
    returned: bool = False
    result: Raw = ABSENT
    error: Failure | None = None


class Grant(_Command):
    """The permit for this purpose is the run's, or with `granted` false has been taken back."""

    purpose: str
    granted: bool = True


class KeyNews(_Command):
    """How a business key stands: for one `operation` that asked, or else for all that wait for it."""

    hash: str
    state: Literal["free", "busy", "held", "settled", "pruned"]
    operation: str | None = None
    source: str = ""
    """Once settled: the call that made the write, with the `digest` of its arguments and its outcome."""
    digest: str = ""
    result: Raw = ABSENT
    error: Failure | None = None


class SetBudget(_Command):
    budget: Allowance | None = None


class Recheck(_Command):
    """An ancestor's budget has changed."""


class Dequeue(_Command):
    """A child that was held back by `map(concurrency=)` may start."""


class Watch(_Command):
    """Send an `Ended` to `watcher`, a run that joins this one, when this run ends."""

    watcher: str


class Ended(_Command):
    """A child of `spawn`, or a watched run, has ended."""

    run_id: str
    outcome: Outcome
    spawn: str | None = None


Command = (
    Pause
    | Resume
    | Cancel
    | Park
    | Crash
    | Interrupt
    | Redrive
    | RollBack
    | Resolve
    | Decide
    | Signal
    | Duplicate
    | Late
    | Grant
    | KeyNews
    | SetBudget
    | Recheck
    | Dequeue
    | Watch
    | Ended
)
decode_command = msgspec.json.Decoder(Command).decode


# What a rule may yield besides events. These are committed in the same transaction.


@final
class Send(Struct):
    run_id: str
    command: Command
    bounce: Command | None = None
    """What the sender is sent in return if there is no such run."""


@final
class Broadcast(Struct):
    """To every descendant that has not ended, attached or not."""

    command: Command


@final
class CancelFamily(Struct):
    """Cancel every attached descendant of these runs at once, and with a `reason` the runs themselves."""

    run_ids: list[str]
    reason: Reason | None = None


CANCEL_DESCENDANT = msgspec.json.encode(
    Cancel(Reason("parent_ended", "Its parent, or an earlier ancestor, has ended or been cancelled."))
)


@final
class Create(Struct):
    children: list[NewRun]


# Reports


class Loaded(Struct):
    """The actor has started, or started again."""

    deaths: int
    death_is_certain: bool = True
    still_running: frozenset[str] = frozenset()
    """The writes that threads of this process are still making for an earlier actor of the run."""


class Fitted(Struct):
    """Today's code can run this run: as it is, or with this migrated draft."""

    version: int
    step: str
    versions: dict[str, str]
    draft: Raw = ABSENT
    renamed: dict[str, str] = {}


class Inherit(Struct):
    """What a fork's original has written so far."""

    writes: list[Inherited]
    seq: int
    unsettled: bool


class Dropped(Struct):
    """The step has stopped waiting for an operation."""

    id: str
    name: str = ""


class Output(Struct):
    id: str
    attempt: int
    chunks: list[Raw]


class Note(Struct):
    id: str
    name: str
    charge: Usage | None = None
    external_id: str | None = None
    versions: dict[str, Raw] = {}


class Attempted(Struct):
    """How an attempt ended.

    `raised`: it may have changed the world. `not_applied`: it has not. `never_applied`: nor has any earlier
    attempt. `cut`: we stopped it, and it may have changed the world. `not_begun`: we stopped it before it
    could. `overdue`: it has timed out in a thread that still runs, and another report will follow.
    """

    id: str
    attempt: int
    how: Literal["returned", "raised", "not_applied", "never_applied", "cut", "not_begun", "overdue"]
    result: Raw = ABSENT
    error: Failure | None = None
    backoff: float = 0.0
    retry: bool = False
    """Whether the tool's policy retries this error."""


class ReconcileReport(Struct):
    """What a reconcile found. With no result and no error, it found nothing."""

    id: str
    attempt: int
    settled: int | None
    """The operation's `changed` when the reconcile began, or None if it began before `believe_at`.

    Finding nothing proves that the write was not applied only if this still equals `changed`.
    """
    found: bool = False
    result: Raw = ABSENT
    error: Failure | None = None
    cut: bool = False
    """Whether we stopped the reconcile. That does not count as a failed check."""


class Begun(Struct):
    """A call under a shared rate limit has really begun, a commit later than its dispatch."""

    id: str
    attempt: int
    at: float


class EditedKey(Struct):
    """The business key of a call whose arguments an approver has edited, or why it has none."""

    id: str
    key: tuple[str, str] | None = None
    error: Failure | None = None


class Equipped(Struct):
    """An unknown write's tool has been looked for. `lack` says why this process cannot settle the write."""

    id: str
    lack: Reason | None = None


Report = (
    Loaded
    | Fitted
    | Inherit
    | Dropped
    | Output
    | Note
    | Attempted
    | ReconcileReport
    | Equipped
    | Begun
    | EditedKey
)

TICK: Final = "tick"
"""Asks the actor to take a turn, because something in memory has changed or time has passed."""
