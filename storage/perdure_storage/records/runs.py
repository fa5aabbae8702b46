"""A run as it is stored, and the commands that are posted to it."""

from typing import NamedTuple

from msgspec import Struct

from perdure_storage.records.budgets import Account, Allowance, Usage

NOTICE_TAG = "perdure.notice"
"""On a notice's run, with the id of the run that it is about."""


INDEXED_CHARACTERS = 1024
"""How much of a run's input can be searched."""


class EventRow(Struct, frozen=True, gc=False):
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


class RequestRow(Struct, frozen=True, gc=False):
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


class Want(NamedTuple):
    """Which runs a runtime can execute."""

    agent: str
    max_version: int
