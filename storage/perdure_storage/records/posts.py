"""Storing a command for a run."""

from collections.abc import Callable

from msgspec import Struct

from perdure_storage.records.commits import Commit
from perdure_storage.records.runs import Stored

Check = Callable[[Stored], bool | Commit]
"""Whether to store a command. For a run with no owner, it may instead give the commit that applies it."""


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
    applied: Commit | None = None
    """The commit that the check gave, which is on disk."""
