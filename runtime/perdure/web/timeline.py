"""A stretch of a run's events as spans and marks, ready to draw."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from perdure import Event, Snapshot

Kind = Literal["step", "call", "doubt", "wait"]


class Span(Struct):
    """Spans with the same `row` belong to one visit or one operation. An open one has no `end`."""

    row: str
    kind: Kind
    name: str
    seq: int
    start: datetime
    end: datetime | None = None
    outcome: str | None = None
    detail: str | None = None


class Mark(Struct):
    kind: str
    seq: int
    at: datetime
    detail: str | None


class Timeline(Struct):
    """Covers the events from `first` to `last`, of the run's `seq`. With no `until`, it goes on now."""

    first: int
    last: int
    seq: int
    until: datetime | None
    spans: list[Span]
    marks: list[Mark]


_MARKS = frozenset(
    {
        *("actor.crashed", "actor.restarted", "run.recovered", "run.redriven", "run.interrupted"),
        *("run.paused", "run.resumed", "run.parked", "run.migrated", "rollback.started"),
        *("run.cancelling", "run.cancelled", "run.failed", "signal.rejected"),
    }
)
_VISIT_ENDS = ("step.completed", "step.abandoned", "rollback.completed")
_WAITS = ("timer", "receive", "join", "gather")
_NAMES = {"timer": "sleep", "gather": "children"}
"""For the operations whose stored name would tell a reader nothing."""
_OUTCOMES = (
    *("succeeded", "failed", "unknown", "deferred"),
    *("reconciled", "resolved", "withdrawn", "deduplicated"),
)


def timeline(events: Sequence[Event], run: Snapshot) -> Timeline:
    if not events:
        return Timeline(0, 0, run.seq, None, [], [])
    sketch = _Sketch(events[0], run.step if events[-1].seq >= run.seq else "")
    for event in events:
        sketch.take(event)
    marks = [Mark(e.kind, e.seq, e.at, _detail(e)) for e in events if e.kind in _MARKS]
    last = events[-1]
    until = last.at if last.seq < run.seq or run.status.ended else None
    return Timeline(events[0].seq, last.seq, max(run.seq, last.seq), until, sketch.spans, marks)


class _Sketch:
    """What was under way before the first event is drawn from that event on."""

    def __init__(self, first: Event, last_step: str) -> None:
        self.spans: list[Span] = []
        self._open: dict[str, Span] = {}
        self._seen: set[str] = set()
        self._names: dict[str, str] = {}
        self._queue = ""
        """The row of the latest wait for a place in a queue."""
        self._dawn = first
        self._visit = self._begin(f"visit-{first.seq}", "step", first.data.get("step") or last_step, first)

    def take(self, event: Event) -> None:
        kind, data = event.kind, event.data
        if kind in _VISIT_ENDS:
            self._visit.name = data["step"]
            self._end_all(event, "abandoned" if kind != "step.completed" else "completed")
            if data.get("next"):
                self._visit = self._begin(f"visit-{event.seq}.next", "step", data["next"], event)
        elif kind in ("run.started", "run.migrated"):
            self._visit.name = data["step"]
        elif kind in ("run.completed", "run.failed", "run.cancelled"):
            self._end(self._visit.row, event, kind.removeprefix("run."))
        elif kind in ("run.redriven", "rollback.started") and self._visit.end:
            self._visit = self._begin(f"visit-{event.seq}.next", "step", self._visit.name, event)
        elif kind == "permit.asked":
            row = data["purpose"] or f"queue-{event.seq}"
            self._queue = self._queue if data["purpose"] else row
            if row not in self._open:
                self._begin(
                    row, "wait", self._names.get(row, "queue"), event
                ).detail = f"for the limit {data['limit']}"
        elif kind in ("permit.granted", "permit.used", "permit.released"):
            span = self._open.get(data["purpose"] or self._queue)
            if span and span.kind == "wait" and span.detail:
                self._end(span.row, event, "waited")
        elif "id" in data and "name" in data:
            self._names[data["id"]] = data["name"]
            self._take_operation(event, data["id"], _NAMES.get(kind.partition(".")[0], data["name"]))

    def _take_operation(self, event: Event, row: str, name: str) -> None:
        subject, _, verb = event.kind.partition(".")
        if event.kind == "request.opened" or (verb == "opened" and subject in _WAITS):
            self._begin(row, "wait", name, event)
        elif event.kind == "request.closed":
            self._presume(row, "wait", name)
            if row not in self._open:  # A second decision, which takes an approval back.
                self._begin(row, "wait", name, event)
            self._end(row, event, event.data["decision"]["verdict"])
        elif event.kind == "effect.started":
            waiting = row in self._open and self._open[row].kind == "wait"
            self._end(row, event, "waited" if waiting else "repeated")
            self._begin(row, "call", name, event)
        elif event.kind in ("effect.reused", "child.spawned"):
            self._begin(row, "call", name, event)
            self._end(row, event, verb)
        elif event.kind == "effect.reopened" and not event.data.get("doubt"):
            self._end(row, event, "resolved")
        elif verb in _OUTCOMES and (subject == "effect" or subject in _WAITS):
            settles = verb in ("reconciled", "resolved")
            self._presume(row, "wait" if subject in _WAITS else "doubt" if settles else "call", name)
            if verb == "deduplicated" and row not in self._open:
                self._begin(row, "wait", name, event)
            self._end(row, event, verb)
            if verb == "unknown":
                self._begin(row, "doubt", name, event)
        elif verb == "opened":
            self._seen.add(row)

    def _presume(self, row: str, kind: Kind, name: str) -> None:
        if row not in self._seen:
            self._begin(row, kind, name, self._dawn)

    def _begin(self, row: str, kind: Kind, name: str, event: Event) -> Span:
        span = self._open[row] = Span(row, kind, name, event.seq, event.at)
        self._seen.add(row)
        self.spans.append(span)
        return span

    def _end(self, row: str, event: Event, outcome: str) -> None:
        if span := self._open.pop(row, None):
            span.end, span.outcome, span.detail = event.at, outcome, _detail(event) or span.detail

    def _end_all(self, event: Event, outcome: str) -> None:
        self._end(self._visit.row, event, outcome)
        for row in list(self._open):
            self._end(row, event, "withdrawn")


def _detail(event: Event) -> str | None:
    data = event.data
    decision = data.get("decision", {})
    if by := data.get("by") or decision.get("by"):
        edited = decision.get("verdict") == "approved" and "value" in decision
        return f"by {by}" + ", with edits" * edited + (f": {note}" if (note := decision.get("note")) else "")
    if error := data.get("error"):
        return error if isinstance(error, str) else f"{error['type']}: {error['message']}"
    message: str | None = data.get("reason", {}).get("message")
    return message
