"""A run as its events leave it. The user's own state is not here: it stays in the checkpoints."""

from typing import Literal

from msgspec import Raw, Struct

from perdure.core.operations import ABSENT, Failure, Inherited, Operation, Reason
from perdure_storage.records import Allowance, Usage

Ending = Literal["completed", "failed", "cancelled"]


class Outcome(Struct, frozen=True, omit_defaults=True):
    status: Ending
    reason: Reason
    agent: tuple[str, int]
    """Its name and version, which give the result its type."""
    result: Raw = ABSENT
    error: Failure | None = None


class ChildGroup(Struct, omit_defaults=True):
    """The children of one spawn. Those of a `map` are numbered, so this stays small however many they are."""

    name: str
    count: int = 1
    released: int = 1
    """How many of them have been allowed to start."""
    numbered: bool = False
    attached: bool = True
    spawned: int = 0
    """The seq of its spawn."""
    ended: int = 0
    failed: str | None = None
    """The first child that did not complete."""

    @property
    def cut_short(self) -> bool:
        """Whether, if its visit is undone now, some child will never have completed."""
        return self.attached and (self.ended < self.count or self.failed is not None)

    def child(self, index: int) -> str:
        return f"{self.name}-{index}" if self.numbered else self.name


class Origin(Struct, omit_defaults=True):
    """Where a fork comes from."""

    run_id: str
    checkpoint: int
    reuse: bool = True
    seq: int = 0
    """How far the original had got when its writes were last read."""
    unsettled: bool = True
    """Whether the original may still write."""
    accepted: bool = False
    reused: list[str] = []


PLACE = ""
"""The purpose of the permit that is a run's place in its agent's queue. A call's permit has the call's id."""


class Permit(Struct, omit_defaults=True):
    """What a run has, or waits for, of a limit that is counted in the database."""

    limit: str
    granted: bool = False
    attempt: int | None = None
    """Once it is in use: for which attempt of its call. A run's place has 0."""


KeyState = Literal["asked", "free", "busy", "held", "done"]


class BusinessKey(Struct, omit_defaults=True):
    """How a call stands with the key that `once=` gave it."""

    hash: str
    state: KeyState
    settled: int = 0
    """When `done`: the call's `changed` when its result was shared."""


class Rollback(Struct, frozen=True):
    to: int


class RunState(Struct, omit_defaults=True):
    id: str
    seq: int = 0
    uid: str = ""
    """Random, so that effect ids differ between runs of the same id."""
    root: str | None = None
    """The `uid` of its topmost ancestor."""
    agent: str = ""
    version: int = 0
    step: str = ""
    visit: int = 0
    fence: int = 0
    """The seq of the last event that ended an entry. Entries begun before it are closed."""

    # The last checkpoint
    checkpoint: int = 0
    base: int = 0
    """The checkpoint, stored whole, from which the last one is built."""
    logs: dict[str, int] = {}

    # This visit
    journal: dict[str, Operation] = {}
    open: dict[str, None] = {}
    """The ids of the operations that are not final, in order."""
    last_write: int = 0
    """The seq at which the step's latest write went out."""
    awaited: list[str] = []
    """What the step was waiting for when it was last suspended."""
    dropped: list[str] = []
    """The operations that the step has stopped waiting for."""
    churn: int = 0
    """Re-entries in a row that replaced a wait with a different one."""
    fresh_after: int = 0
    """While the step has waited only for shared limits: the seq after which its reads still count as fresh.

    Were they made again, a step with two reads under a busy limit would never get past the second.
    """
    resuming: bool = False
    """Whether the next entry follows a wait, a pause or a crash, and so begins with `on_resume`."""
    escaped: list[str] = []
    """The operations whose failure stopped the run."""
    waived: list[str] = []
    """The writes that the step need not ask for again."""
    inherited: list[Inherited] = []

    # What status is derived from
    started: bool = False
    queued: bool = False
    waiting: bool = False
    paused: bool = False
    hold: Reason | None = None
    """Why the run is parked."""
    cancelling: Reason | None = None
    interrupts: list[Raw] = []
    resumed: bool = False
    """Whether it has been told to resume since its last interrupt."""
    rollback: Rollback | None = None
    outcome: Outcome | None = None

    # Supervision. Crashes and deaths count from the last progress.
    crash: Failure | None = None
    crashes: int = 0
    restarts: int = 0
    deaths: int = 0

    # Signals, by the seq of the event that brought them
    signals: dict[str, list[int]] = {}
    wants_reply: dict[int, str] = {}
    unanswered: list[tuple[int, str]] = []
    """The received signals that wait for a reply, with their message ids, next first."""

    # Other runs
    parent: tuple[str, str] | None = None
    """The parent and its spawn, until they have been told of this run's end."""
    broods: dict[str, ChildGroup] = {}
    """The run's groups of children, by the id of their spawn. The name is part of the stored format."""
    watchers: list[str] = []
    origin: Origin | None = None

    # What the whole database shares
    permits: dict[str, Permit] = {}
    keys: dict[str, BusinessKey] = {}
    """By the id of the call."""

    budget: Allowance | None = None
    usage: Usage = Usage()

    @property
    def ended(self) -> bool:
        return self.outcome is not None and self.rollback is None

    def waits_for_limit(self, purpose: str) -> bool:
        return (permit := self.permits.get(purpose)) is not None and not permit.granted

    def waits_for_key(self, id_: str) -> bool:
        return (key := self.keys.get(id_)) is not None and key.state == "busy"

    def unfinished(self) -> list[Operation]:
        return [*map(self.journal.__getitem__, self.open)]
