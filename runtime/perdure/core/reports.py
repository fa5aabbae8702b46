"""What a run's actor is told by its own tasks. Reports are never stored."""

from typing import Final, Literal

from msgspec import Raw, Struct

from perdure.core.operations import ABSENT, Failure, Inherited, Reason
from perdure_storage.records import Usage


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


class Chunks(Struct):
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
    | Chunks
    | Note
    | Attempted
    | ReconcileReport
    | Equipped
    | Begun
    | EditedKey
)

TICK: Final = "tick"
"""Asks the actor to take a turn, because something in memory has changed or time has passed."""
