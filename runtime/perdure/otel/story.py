"""From a run's events to its spans, with no I/O.

A span, its id included, is a function of the events. So a process can name as a parent a span
that another process will send, and can end a span that a dead one began. Each span is due at one
event, and whoever commits that event sends it. A client such as the command line commits events
too, and has no telemetry, so what those events end is due at the next event that a worker commits.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from perdure import Event
from perdure.otel import conventions
from perdure.otel.conventions import Attributes

ENDS = frozenset({"run.completed", "run.failed", "run.cancelled"})
_VISIT_ENDS = frozenset({"step.completed", "step.abandoned", "rollback.completed"})
ROOT = "run"

_RESTS = ENDS | {"run.suspended", "run.parked", "effect.stuck"}
_WORK = _VISIT_ENDS | {"run.started", "actor.crashed", "actor.restarted", "child.spawned"}
_WORK |= {f"effect.{what}" for what in ("opened", "started", "succeeded", "checked", "reconciled", "reused")}
DUE = _RESTS | _WORK
"""The kinds at which spans are due."""

_WAITS = {"timer": "timer", "question": "question", "receive": "signal", "join": "child", "gather": "child"}
_MOMENTS = {"actor.crashed", "actor.restarted", "child.spawned", "signal.rejected", "budget.set"}
_MOMENTS |= {f"effect.{what}" for what in ("reconciled", "resolved", "reused", "stuck")}
_MOMENTS |= {f"run.{what}" for what in ("recovered", "parked", "paused", "resumed", "redriven")}
_MOMENTS |= {"run.interrupted", "run.migrated"}


@dataclass(slots=True)
class Span:
    trace: str
    key: str
    parent: str | None
    """`trace`, `key` and `parent` are what the ids are derived from."""
    role: Literal["run", "step", "call", "wait", "moment"]
    """What it spans. A "moment" is a single event, such as a crash, and has no length."""
    name: str
    start: datetime
    end: datetime
    attributes: Attributes = field(default_factory=dict)
    problem: str | None = None
    """The description of an error. Its type is among the attributes."""


class Story:
    """Turns one run's events into spans, and holds those that are open.

    It can start at the run's first event, or skip to the end of any step.
    """

    def __init__(self, created: Event, payloads: bool) -> None:
        data = created.data
        self.seq = 1
        self.whole = True
        """Whether it has seen every event, and so knows if the run has ended before."""
        self.resting = True
        self._payloads, self._step = payloads, data.get("step", "")
        # A child is in its root's trace, under the span of its spawning, so its keys need a prefix.
        self._trace, self._prefix, self._above = data["uid"], "", None
        if root := data.get("root"):
            self._trace, self._prefix, self._above = root, f"{data['uid']} ", _spawn_key(data["parent"][1])
        self._common = {"perdure.run.id": created.run_id, "gen_ai.agent.name": data["agent"]}
        self._about = conventions.of_run(created, payloads)
        self._due: list[Span] = []
        self._open: dict[str, Span] = {}
        self._calls: dict[str, Attributes] = {}
        self._visit: Span | None = None
        self._life: Span | None = self._begin_life(created)
        self._begin_visit(created)

    def skip_to(self, visit_end: Event) -> None:
        self.seq, self.whole, self._step = visit_end.seq, False, _next_step(visit_end)
        self._begin_visit(visit_end)

    def take(self, event: Event) -> list[Span]:
        """The spans that are due at this event."""
        self.seq, (subject, _, what) = event.seq, event.kind.partition(".")
        if subject in ("run", "step", "rollback"):
            self._follow_run(event)
        elif subject == "effect":
            self._follow_call(event, what)
        elif subject == "request" and event.data["id"] in self._calls:
            self._follow_approval(event, what)
        elif subject in _WAITS and what == "opened":
            self._begin_wait(event, _WAITS[subject])
        elif subject in _WAITS and (wait := self._open.pop(event.data["id"], None)):
            self._end(wait, event, what)
        if event.kind in _MOMENTS:
            moment = self._begin(event, "moment", event.kind, conventions.of_moment(event))
            moment.key = _spawn_key(event.data["id"]) if event.kind == "child.spawned" else moment.key
            self._end(moment, event)
        if event.kind not in DUE:
            self.resting |= event.kind == "run.paused"
            return []
        self.resting = event.kind in _RESTS
        due, self._due = self._due, []
        return due

    def _follow_run(self, event: Event) -> None:
        kind, data = event.kind, event.data
        if kind in ("run.started", "run.migrated"):
            self._step, self._about["gen_ai.agent.version"] = data["step"], str(data["version"])
            if self._visit:
                self._visit.name, self._visit.attributes["perdure.step"] = f"step {self._step}", self._step
                self._visit.start = event.at if kind == "run.started" else self._visit.start
        elif kind in _VISIT_ENDS:
            self._end_visit(event, kind.partition(".")[2])
            self._step = _next_step(event)
            self._begin_visit(event)
        elif kind == "rollback.started":
            self._end_visit(event, "abandoned")
            self._visit = self._begin(event, "step", "rollback", {})
        elif kind == "run.redriven" and not self._life:
            self._life = self._begin_life(event)
            self._begin_visit(event)
        elif kind in ENDS and self._life:
            self._end_visit(event, kind.partition(".")[2])
            self._life.attributes |= self._about
            self._end(self._life, event, kind.partition(".")[2])
            self._life = None

    def _follow_call(self, event: Event, what: str) -> None:
        id_, data = event.data["id"], event.data
        if what == "opened":
            self._calls[id_] = conventions.of_call(data["intent"], self._payloads)
        elif what == "started":
            about = {**self._calls.get(id_, {}), "perdure.attempt": data["attempt"]}
            self._open[id_] = self._begin(event, "call", f"execute_tool {data['name']}", about)
        elif (attempt := self._open.get(id_)) and attempt.role == "call":
            if what == "noted":
                attempt.name = conventions.note(attempt.attributes, data) or attempt.name
            elif what in ("succeeded", "failed", "deferred", "unknown"):
                self._end(self._open.pop(id_), event, what)

    def _follow_approval(self, event: Event, what: str) -> None:
        id_ = event.data["id"]
        if what == "opened":
            self._begin_wait(event, "approval")
        elif (wait := self._open.get(id_)) and wait.role == "wait":
            decision = event.data["decision"]
            self._end(self._open.pop(id_), event, decision["verdict"])
            if "value" in decision:
                self._calls[id_] |= conventions.of_arguments(decision["value"], self._payloads)

    def _begin_life(self, event: Event) -> Span:
        """A run that is redriven after it failed lives again, under the root that has been sent."""
        life = self._begin(event, "run", f"invoke_agent {self._common['gen_ai.agent.name']}", {})
        root = self._prefix + ROOT
        life.key, life.parent = (root, self._above) if event.seq == 1 else (life.key, root)
        return life

    def _begin_visit(self, event: Event) -> None:
        self._visit = None
        if self._life:
            self._visit = self._begin(event, "step", f"step {self._step}", {"perdure.step": self._step})

    def _end_visit(self, event: Event, outcome: str) -> None:
        visit, self._visit = self._visit, None
        for span in self._open.values():
            self._end(span, event, "withdrawn")
        self._open, self._calls = {}, {}
        # The visit that begins when the last one ends has no span, unless something happened in it.
        just_begun = f"{self._prefix}step {event.seq - 1}"
        if visit and self._step and (event.kind in _VISIT_ENDS or visit.key != just_begun):
            self._end(visit, event, outcome)

    def _begin_wait(self, event: Event, kind: str) -> None:
        about = {"perdure.operation": event.data["name"]}
        self._open[event.data["id"]] = self._begin(event, "wait", f"wait {kind}", about)

    def _begin(self, event: Event, role: Any, name: str, about: Attributes) -> Span:
        parent = self._visit.key if self._visit and self._step else self._prefix + ROOT
        key = f"{self._prefix}{role} {event.seq}"
        return Span(self._trace, key, parent, role, name, event.at, event.at, self._common | about)

    def _end(self, span: Span, event: Event, outcome: str | None = None) -> None:
        span.end = max(event.at, span.start)  # Two machines' clocks may differ.
        if outcome:
            span.attributes["perdure.outcome"] = outcome
        if outcome != "withdrawn":
            span.problem = conventions.conclude(span.attributes, span.role, event, self._payloads)
        self._due.append(span)


def _spawn_key(operation_id: str) -> str:
    return f"spawn {operation_id}"


def _next_step(visit_end: Event) -> str:
    step: str = visit_end.data.get("next") or visit_end.data["step"]
    return step
