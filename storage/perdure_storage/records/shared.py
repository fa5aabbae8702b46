"""What runs share through the database: memories, limits, business keys and notifiers."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct


class MemoryRow(NamedTuple):
    """Something remembered across runs. `text` is what a search looks in."""

    scope: str
    name: str
    text: str
    body: bytes
    at: float


class MemoryChange(NamedTuple):
    """Stores `row`, or with None forgets the memory, in the commit that records the `operation`."""

    operation: str
    scope: str
    name: str
    row: MemoryRow | None


class Quota(Struct, frozen=True, omit_defaults=True):
    """A limit that is counted in the database. `each` and `fair_by` name tags."""

    name: str
    calls: int | None = None
    per: float = 1.0
    concurrent: int | None = None
    each: str | None = None
    fair_by: str | None = None


class PermitChange(Struct, frozen=True):
    """What a run does about one permit. Its `purpose` is a call's id, or is "" for the run's place."""

    purpose: str
    action: Literal["ask", "dispatch", "begin", "withdraw", "release"]
    """It is withdrawn if it was never used, and then counts for nothing."""
    quota: Quota | None = None
    harmless: bool = False
    """Whether the call is a read, and so is certainly over once its worker is dead."""
    at: float = 0.0
    """When the call began; or, in a release, when it is certainly over."""


class KeyChange(Struct, frozen=True):
    """What a call does about a business key. The bodies are commands, which the store hands on unread."""

    action: Literal["look", "take", "leave", "settle", "undo"]
    operation: str
    hash: str = ""
    if_free: bytes = b""
    """For a call that looks; and for all who wait, when the holder leaves."""
    if_taken: bytes = b""
    if_busy: bytes = b""
    if_pruned: bytes = b""
    answer: bytes = b""
    """From the holder, once its write has succeeded: what every other call of that key is told."""
    blobs: Sequence[str] = ()
    """The large values that the answer refers to."""


class Notifier(Struct, frozen=True):
    """The agent that delivers notices. `field` is the part of its state that takes one, or "" for all."""

    agent: str
    field: str = ""


class AgentRow(Struct, frozen=True):
    """What every process must know of an agent to create its runs and notices, even without its code."""

    name: str
    queue: Quota | None = None
    notifier: Notifier | Literal[False] | None = None
    """None leaves the stored one as it is, and False removes it."""
