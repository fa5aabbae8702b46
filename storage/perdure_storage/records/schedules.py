"""A schedule as it is stored, and a change to it."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from perdure_storage.records.commits import NewRun


class ScheduleRow(Struct, frozen=True):
    """A schedule: what it starts and when, and how far it has come."""

    id: str
    agent: str
    timing: bytes
    tags: bytes
    body: bytes
    """The input and the budget of its runs. A listing leaves it empty."""
    overlapping: bool
    next_at: float
    """The first tick that has not been started, skipped or put in the backlog."""
    due_at: float | None
    """When a worker must look at it. None while it is paused."""
    paused: bool = False
    skipped: int = 0
    backlog: bytes | None = None
    """The times of the missed ticks that wait for their turn, as a JSON list, or None if none do."""
    awaited: str | None = None
    """The run of the missed tick before those."""
    reason: str | None = None
    """Why it starts nothing, if nobody asked for that: "restored" or "damaged"."""


class Revision(NamedTuple):
    """A schedule's row as it is to be, and the runs that it starts in the same transaction."""

    row: ScheduleRow
    runs: Sequence[NewRun] = ()
