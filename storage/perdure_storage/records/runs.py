"""A run as it is stored, and the commands that are posted to it."""

from typing import NamedTuple

from msgspec import Struct

from perdure_storage.records.budgets import Account, Allowance, Usage

NOTICE_TAG = "perdure.notice"
"""On a notice's run, with the id of the run that it is about."""


INDEXED_CHARACTERS = 1024
"""How much of a run's input can be searched."""


class EventRow(NamedTuple):
    seq: int
    at: float
    kind: str
    body: bytes


class LogRow(NamedTuple):
    """One item of one of a run's append-only logs. Positions count from 0."""

    log: str
    position: int
    body: bytes


class InboxRow(NamedTuple):
    """A message in a run's inbox. Positions count from 1."""

    position: int
    at: float
    body: bytes


class RequestRow(NamedTuple):
    """A request to a person. It is open until it has a decision."""

    id: str
    run_id: str
    body: bytes
    decision: bytes | None


class RunRow(Struct, frozen=True):
    """What can be known of a run without reading its events.

    `usage` includes its descendants'. `wake_at` is 0 for a run that is due at once.
    """

    key: int
    id: str
    agent: str
    version: int
    status: str
    reason: str | None
    message: str | None
    step: str
    seq: int
    owner: int | None
    wake_at: float | None
    posted: int
    read: int
    deaths: int
    parent: str | None
    origin: str | None
    created_at: float
    updated_at: float
    tags: dict[str, str]
    usage: Usage
    preview: str = ""
    in_doubt: bool = False


class Stored(Struct):
    """A run as of one instant: its head, if it has one, the events after that, and its unread commands."""

    row: RunRow
    head: bytes | None
    events: list[EventRow]
    unread: list[InboxRow]
    ancestors: list[Account]
    tags: dict[str, str] = {}
    """Its own tags, and those that it has inherited."""


class StatusRow(Struct, frozen=True, gc=False):
    """The part of a run's row that seldom changes."""

    status: str
    reason: str | None
    message: str | None
    version: int
    deaths: int
    ended: bool
    budget: Allowance | None
    in_doubt: bool = False
    """Whether it has a write of unknown outcome."""


class Post(Struct):
    """A command on its way to an inbox. An `urgent` one, such as a cancel, must be read before any call."""

    run_id: str
    at: float
    body: bytes
    message_id: str | None = None
    blobs: dict[str, bytes | None] = {}
    urgent: bool = True
    below: bytes | None = None
    """An urgent command for each attached descendant that has not ended, whatever becomes of this one."""


class Receipt(Struct):
    """What became of a post."""

    seq: int
    """The run's `seq` when the command, or the earlier one with its message id, was stored."""
    position: int | None = None
    """None if nothing was stored."""
    claimed: Stored | None = None
    """The run, if it had no owner and is now the poster's."""
    repeated: bool = False
    """Whether the run had had that message id before."""


class Want(NamedTuple):
    """Which runs a runtime can execute."""

    agent: str
    max_version: int
