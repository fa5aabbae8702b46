"""A commit: all that one change to a run writes in one transaction."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from perdure_storage.records.budgets import Usage
from perdure_storage.records.runs import (
    EventRow,
    LogRow,
    StatusRow,
)
from perdure_storage.records.shared import (
    KeyChange,
    MemoryChange,
    Notifier,
    PermitChange,
)


class Cancellation(NamedTuple):
    """Urgent commands, delivered at once to a part of a family, however deep it is."""

    run_ids: Sequence[str]
    body: bytes | None
    """For those runs themselves."""
    below: bytes
    """For each of their attached descendants that has not ended."""


class Extras(Struct, gc=False):
    """All that a commit may do beyond appending events."""

    status_row: StatusRow | None = None
    release: bool = False
    """Give up ownership, until `wake_at` if there is one, or until there is an unread command.

    A `wake_at` that is not after the commit's own time means at once, whatever the next worker's clock says.
    """
    wake_at: float | None = None
    read: int | None = None
    """How many commands have now been read."""
    budgeted: bool = False
    """Refuse if the run's or an ancestor's budget forbids the charge."""
    ancestors: Sequence[str] = ()
    """They are charged too."""
    blobs: dict[str, bytes | None] = {}
    """Large values by SHA-256. None refers to one that is stored already."""
    artifacts: dict[str, bytes] = {}
    requests: list[tuple[str, bytes, str | None]] = []
    """Each one's id, its body, and the role that may decide it."""
    decisions: list[tuple[str, bytes]] = []
    sent: list[tuple[str, bytes]] = []
    """For other runs, by id. One for a run that does not exist is dropped."""
    lent: list[tuple[str, str]] = []
    """The large values that `sent` refers to, as run id and SHA-256. Each is linked to that run too."""
    bounces: dict[str, bytes] = {}
    """What this run is sent in return if the addressee of a command, by id, does not exist."""
    broadcasts: list[bytes] = []
    """For every descendant that has not ended."""
    cancellations: list[Cancellation] = []
    memories: list[MemoryChange] = []
    children: list["NewRun"] = []
    permits: list[PermitChange] = []
    keys: list[KeyChange] = []
    notices: "Notices | None" = None

    @property
    def reach_other_runs(self) -> bool:
        """Whether they may, leaving aside `notices`, which make runs only for an agent with a notifier."""
        commands = self.sent or self.broadcasts or self.cancellations
        return bool(commands or self.children or self.permits or self.keys)


class Guard(Struct, frozen=True, gc=False):
    """Rejects a commit if the inbox has a command past position `any`, or an urgent one past `urgent`."""

    urgent: int = 2**62
    any: int = 2**62


class Commit(Struct, gc=False):
    """One run's change, accepted only from its owner and only on top of `seq`."""

    key: int
    seq: int
    at: float
    step: str
    events: list[EventRow]
    charge: Usage
    head: bytes | None = None
    """The run as of the last of `events`, so that loading need not start from the first."""
    logs: Sequence[LogRow] = ()
    extras: Extras | None = None
    guard: Guard = Guard()


class NewRun(Struct):
    """A run and its first commit. The creator owns it unless that commit releases it."""

    id: str
    agent: str
    fingerprint: str
    commit: Commit
    tags: Mapping[str, str] = {}
    parent: str | None = None
    attached: bool = False
    origin: str | None = None
    logs: Mapping[str, int] = {}
    """For a fork: how many items of each of its origin's logs it starts with."""
    tags_from: str | None = None
    """The run whose tags it inherits, if that is neither its parent nor its origin."""
    input: str = ""
    """The start of its input, as JSON, for its preview and for search."""


Notices = Callable[[Notifier], list[NewRun]]
"""Makes the runs that announce a commit, if the run's agent has a notifier."""
