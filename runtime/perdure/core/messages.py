"""The commands that reach a run through its durable inbox. Their JSON is part of the storage format."""

from typing import Literal

import msgspec
from msgspec import Raw, Struct

from perdure.core.operations import ABSENT, Decision, Failure, Reason
from perdure.core.state import Outcome
from perdure_storage.records import Allowance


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
