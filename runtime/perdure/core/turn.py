"""Drives the core's rules, and gathers what they yield into one commit."""

from collections.abc import Iterable, Mapping

import msgspec

from perdure.core import events as e
from perdure.core import fold
from perdure.core.messages import Cancel
from perdure.core.operations import Operation
from perdure.core.outputs import CANCEL_DESCENDANT, Broadcast, CancelFamily, Create, Output, Send
from perdure.core.state import RunState
from perdure.values import blobs
from perdure_storage.records import (
    Cancellation,
    Commit,
    EventRow,
    Extras,
    KeyChange,
    LogRow,
    MemoryChange,
    PermitChange,
    Usage,
)

_NOTHING = Usage()
_copy = msgspec.structs.replace
_OPENINGS = (e.Opened, e.Recorded)


class StoredRequest(msgspec.Struct, omit_defaults=True):
    """What the index of requests keeps, so that listing them reads no run."""

    kind: str
    operation: str
    name: str
    arguments: msgspec.Raw
    schema: msgspec.Raw
    at: float
    expires_at: float | None = None
    label: str | None = None
    approvers: str | None = None


class Turn:
    """Applies events to the run as they come. If the commit fails, the run must be loaded again."""

    __slots__ = (
        "_blobs",
        "_extras",
        "_seq",
        "_usage",
        "before",
        "guarded",
        "now",
        "requests",
        "rows",
        "run",
        "trouble",
    )

    def __init__(self, run: RunState, now: float, large: Mapping[str, bytes]) -> None:
        self.run = run
        self.now = now
        self.rows: list[EventRow] = []
        self.guarded = False
        self.requests: list[tuple[str, StoredRequest]] = []
        """Those that the turn has opened, by id."""
        self.trouble: e.RunParked | e.Stuck | e.RunFailed | None = None
        """The last event of the turn that calls for a person."""
        self.before: dict[str, Operation | None] = {}
        """Each operation that the turn has changed, as it is on disk. None is one that the turn opened."""
        self._seq = run.seq
        self._usage = run.usage
        self._blobs = large
        self._extras: Extras | None = None

    @property
    def extras(self) -> Extras:
        if self._extras is None:
            self._extras = Extras()
        return self._extras

    def take(self, outputs: Iterable[Output]) -> None:
        for output in outputs:
            if isinstance(output, e.Event):
                self._record(output)
            elif type(output) is Send:
                self.extras.sent.append((output.run_id, body := e.encode(output.command)))
                self.extras.lent += [(output.run_id, sha256) for sha256 in blobs.references(body)]
                if output.bounce:
                    self.extras.bounces[output.run_id] = e.encode(output.bounce)
            elif type(output) is Broadcast:
                self.extras.broadcasts.append(e.encode(output.command))
            elif type(output) is CancelFamily:
                own = e.encode(Cancel(output.reason)) if output.reason else None
                self.extras.cancellations.append(Cancellation(output.run_ids, own, CANCEL_DESCENDANT))
            elif type(output) is Create:
                self.extras.children += output.children
            elif type(output) is MemoryChange:
                self.extras.memories.append(output)
            elif type(output) is PermitChange:
                self.extras.permits.append(output)
            elif type(output) is KeyChange:
                self.extras.keys.append(output)

    def commit(self, key: int, logs: Iterable[LogRow] = ()) -> Commit:
        run, before = self.run, self._usage
        charge = _NOTHING if run.usage is before else run.usage - before
        return Commit(key, self._seq, self.now, run.step, self.rows, charge, None, tuple(logs), self._extras)

    def _record(self, event: e.Event) -> None:
        run, kind = self.run, event.kind
        if isinstance(event, e.OperationEvent):
            op = run.journal.get(event.id)
            kind = self._index(event, op)
            if event.id not in self.before:
                self.before[event.id] = op and _copy(op)
        elif type(event) is e.RunParked and not (run.hold and run.hold.code == event.reason.code):
            self.trouble = event  # Not if it is parked again, as by each worker that lacks its code.
        if type(event) is e.Stuck or type(event) is e.RunFailed:
            self.trouble = event
        body = e.encode(event)
        fold.apply(run, event, self.now)
        self.rows.append(EventRow(run.seq, self.now, kind, body))
        if event.guarded:
            self.guarded = True
        if blobs.refers(body):
            self.extras.blobs |= blobs.links(body, self._blobs)

    def _index(self, event: e.OperationEvent, op: Operation | None) -> str:
        """Update the index of requests for this event, and return its full kind, such as `effect.started`."""
        if isinstance(event, _OPENINGS):
            intent = event.intent
        elif op:
            intent = op.intent
        else:
            # The operation is not in the journal: it was dropped before it was opened, or the event is a
            # charge from a thread that has outlived its visit.
            return f"effect{event.kind}" if event.kind[0] == "." else event.kind
        if type(event) is e.Requested:
            kind = "approval" if intent.kind == "effect" else "question"
            request = StoredRequest(
                kind,
                intent.id,
                intent.name,
                intent.arguments,
                event.schema,
                self.now,
                event.expires_at,
                intent.shown_label,
                event.approvers,
            )
            self.extras.requests.append((event.request, e.encode(request), event.approvers))
            self.requests.append((event.request, request))
        elif type(event) is e.Decided:
            self.extras.decisions.append((event.request, e.encode(event.decision)))
        elif intent.undoes and isinstance(event, e.Succeeded):  # That frees the write's business key, if any.
            self.extras.keys.append(KeyChange("undo", intent.undoes))
        return intent.kind + event.kind if event.kind[0] == "." else event.kind
