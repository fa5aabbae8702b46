"""What a rule may yield besides events. All of it is committed in the same transaction as they are."""

from collections.abc import Iterator
from typing import final

import msgspec
from msgspec import Struct

from perdure.core.events import Event
from perdure.core.messages import Cancel, Command
from perdure.core.operations import Reason
from perdure_storage.records import KeyChange, MemoryChange, NewRun, PermitChange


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


Output = Event | Send | Broadcast | CancelFamily | Create | MemoryChange | PermitChange | KeyChange
Outputs = Iterator[Output]
