"""What a command came to, read from the run's record.

A run accepts some commands that change nothing, such as cancelling it when it has just completed. So a
command counts as done only if it has left its event.
"""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from perdure import Event, Run, Snapshot
from perdure.frontend import standing


class Outcome(Struct, frozen=True):
    """`pending` is a command that was accepted, but has not had its effect so far."""

    kind: Literal["done", "pending", "no_effect"]
    message: str


UNSEEN = Outcome("pending", "The run has not acted on the command so far. Look at it before you count on it.")


class Record(Struct, frozen=True):
    """A run just after a command from `by`, and its `events` since just before."""

    run: Run[Any]
    by: str
    now: Snapshot
    events: list[Event]

    def of(self, kind: str) -> Iterator[dict[str, Any]]:
        return (event.data for event in self.events if event.kind == kind)

    def left(self, kind: str, **fields: object) -> Event | None:
        """The event of that kind that the command has left, if it has."""
        for event in self.events:
            by = event.data.get("decision", event.data).get("by")
            if (
                event.kind == kind
                and by == self.by
                and all(event.data.get(n) == v for n, v in fields.items())
            ):
                return event
        return None

    @property
    def standing(self) -> str:
        return standing(self.now.status)

    @property
    def reason(self) -> str:
        return self.now.reason.message if self.now.reason else ""

    def unless_stopped(self, message: str) -> Outcome:
        """For a command that is meant to get the run going."""
        if self.now.status in ("paused", "needs_attention", "failed"):
            return Outcome("pending", f"{message} But the run {self.standing}, so it does not go on yet.")
        return Outcome("done", message)

    async def decision(self, request_id: str, verdict: str) -> Outcome:
        if (event := self.left("request.closed", request=request_id)) and (
            event.data["decision"]["verdict"] == verdict
        ):
            subject = "" if verdict == "answered" else f" {event.data['name']}"
            if verdict in ("denied", "revoked"):
                return Outcome("done", f"{verdict.capitalize()}{subject}. The call will not go out.")
            return self.unless_stopped(f"{verdict.capitalize()}{subject}.")
        closings = [each.data async for each in self.run.events() if each.kind == "request.closed"]
        earlier = [each["decision"] for each in closings if each["request"] == request_id]
        if not earlier or (verdict == "revoked" and earlier[-1]["verdict"] == "approved"):
            return UNSEEN
        already = f"{earlier[-1]['verdict']} by {earlier[-1].get('by') or 'someone'}"
        return Outcome(
            "no_effect", f"It was already {already}. Your decision and its note were not recorded."
        )

    def signal(self, name: str) -> Outcome:
        if not (received := self.left("signal.received", name=name)):
            return Outcome(
                "pending", "The run has not read the signal so far, or has had this very one before."
            )
        for rejection in self.of("signal.rejected"):
            if rejection["signal"] == received.seq:
                return Outcome("no_effect", f"The run rejected the signal. {rejection['error']}")
        if any([name, received.seq] in each.get("signals", ()) for each in self.of("receive.succeeded")):
            return self.unless_stopped(f"The run has received the signal {name}.")
        kept = f"No step has received the signal {name}, so the run keeps it. {self.reason}"
        return Outcome("pending", kept.strip())
