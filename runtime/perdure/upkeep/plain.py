"""Which text in a run's stored records survives the pruning of its payloads.

Pruning denies by default. It keeps numbers, flags and fixed choices, which cannot hold anyone's words, and
the text fields in `PLAIN`. It takes out every encoded value and all other text. So a new field is pruned
until it is declared here, and a test fails until someone has decided.

A field is declared on the class that defines it.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Raw, Struct

from perdure.core import events as e
from perdure.core.operations import ClockMark, Decision, Failure, Inherited, Intent, Reason
from perdure.core.state import ChildGroup, Origin
from perdure.core.turn import StoredRequest
from perdure.stored import reading
from perdure.values import blobs

_COMMANDED = (
    *(e.RunPaused, e.RunResumed, e.RunInterrupted, e.RunRedriven, e.RunWatched, e.RunCancelling),
    *(e.BudgetSet, e.RollbackStarted, e.Resolved, e.Reopened),
)

PLAIN: dict[type[Struct], str] = {
    **dict.fromkeys(_COMMANDED, "by"),
    **dict.fromkeys((e.RunParked, e.RunFailed, e.ActorCrashed), "escaped"),
    **dict.fromkeys((e.PermitGranted, e.PermitRevoked, e.PermitUsed, e.PermitReleased), "purpose"),
    e.Checkpoint: "logs",
    e.RunCreated: "uid agent step parent root by",
    e.RunStarted: "step versions",
    e.RunMigrated: "step renamed versions",
    e.RunSuspended: "awaited",
    e.VisitEnd: "step next consumed",
    e.SignalReceived: "name message_id by",
    e.SignalReplied: "message_id",
    e.SignalConflicted: "name message_id by",
    e.ChildEnded: "spawn run_id status",
    e.OperationEvent: "id name",
    e.Recorded: "source",
    e.Requested: "request approvers",
    e.Decided: "request",
    e.Streamed: "label",
    e.Noted: "external_id",
    e.Succeeded: "signals",
    e.Deduplicated: "source",
    e.Rekeyed: "hash digest",
    e.PermitAsked: "purpose limit",
    e.KeyChanged: "id hash",
    ChildGroup: "name failed",
    ClockMark: "process",
    Decision: "by",
    Failure: "type",
    Inherited: "source name digest step key",
    Intent: "id name digest key version accepts undoes definition label once captured",
    Origin: "run_id reused",
    Reason: "code",
    StoredRequest: "kind operation name label approvers",
}
"""Ids, names and hashes: what it takes to say what happened, and who decided it."""

MESSAGE = "The details have been pruned."
MAX_VERSION_BYTES = 200
"""A longer recorded version is taken to be content, such as a whole prompt."""


def _versions(noted: e.Noted) -> dict[str, Raw]:
    """Those that name something, such as a model. What an adapter keeps with a call is content."""
    return {
        name: version
        for name, version in noted.versions.items()
        if len(version) <= MAX_VERSION_BYTES
        and not (name.startswith("perdure.") or blobs.refers(bytes(version)))
    }


REPLACED: dict[type[Struct], dict[str, Callable[[Any], object]]] = {
    e.Checkpoint: {"draft": lambda _: Raw(reading.PRUNED), "base": lambda _: 0},
    e.Noted: {"versions": _versions},
    e.SignalReplied: {"error": lambda reply: reply.error and MESSAGE},
    Decision: {"note": lambda _: None},
    Failure: {"message": lambda _: "", "traceback": lambda _: None},
    Inherited: {"shown": lambda write: write.name},
    Reason: {"message": lambda _: MESSAGE},
    StoredRequest: {"arguments": lambda _: Raw(b"{}"), "schema": lambda _: Raw(b"{}")},
}
"""The fields that are known to hold or quote users' data, and what stands in for each."""
