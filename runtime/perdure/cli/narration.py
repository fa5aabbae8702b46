"""A run's events, as lines for a person."""

import sys
from typing import Any, TextIO

from perdure import Event
from perdure.cli import output, wording

_BULK = frozenset(
    {"id", "name", "uid", "draft", "delta", "base", "logs", "schema", "consumed", "escaped", "awaited"}
    | {"brood", "spawn", "signals", "carried", "clock", "excused"}
)
_TIMES = frozenset({"due", "expires_at", "believe_at", "check_at"})
_STYLES = {
    "green": ("completed",),
    "red": ("failed", "crashed", "unknown", "stuck", "parked", "rejected"),
    "yellow": ("recovered", "restarted", "deferred", "cancelled", "paused", "interrupted"),
}
_ROUTINE = (".noted", ".recorded", ".suspended", ".woken", ".superseded", "run.started", "gather.opened")


def gist(event: Event) -> str:
    """What an event says beyond its kind. Its JSON has the rest."""
    details = {name: value for name, value in event.data.items() if name not in _BULK}
    words = [event.data.get("name", "")]
    if (intent := details.pop("intent", None)) and isinstance(intent.get("arguments"), dict):
        words = [wording.called(intent["name"], intent["arguments"])]
    if event.kind == "step.emitted":
        return output.as_json(details["result"]) if "result" in details else ""
    if event.kind.startswith("step."):
        words = [" -> ".join(filter(None, [details.pop("step"), details.pop("next", None)]))]
    reason, error = details.pop("reason", None), details.pop("error", None)
    details |= details.pop("decision", {})
    if reason:
        words.append(wording.reworded(reason["message"]))
    elif error:
        words.append(f"{error['type']}: {error.get('message', '')}" if isinstance(error, dict) else error)
    words += [f"{name}={_value(event, name, value)}" for name, value in details.items()]
    return " ".join(filter(None, words))


def _value(event: Event, name: str, value: Any) -> str:
    return f"+{wording.span(value - event.at.timestamp())}" if name in _TIMES else output.as_json(value)


def tell(event: Event, stream: TextIO) -> None:
    """One line, no wider than the terminal."""
    head, kind = f"{event.seq:>4}  {event.at.astimezone():%H:%M:%S}  ", f"{event.kind:<18} "
    style = next((style for style, ends in _STYLES.items() if event.kind.endswith(ends)), "")
    rest = output.brief(output.text(gist(event)[:1000]), max(output.width() - len(head + kind), 40))
    output.write(stream, (head, "dim"), (kind if rest else event.kind, style), (rest, ""))


class Progress:
    """Tells on stderr what is worth a line, and streamed text as it comes."""

    def __init__(self) -> None:
        self._mid_line = False

    def tell(self, event: Event) -> None:
        first_attempt = event.kind == "effect.started" and event.data["attempt"] == 1
        if event.kind == "effect.streamed":
            self._stream("".join(chunk for chunk in event.data["chunks"] if isinstance(chunk, str)))
        elif event.kind == "step.emitted" and isinstance(text := event.data.get("result"), str):
            self._stream(text)
        elif not (first_attempt or event.kind.endswith(_ROUTINE)):
            self.finish_line()
            tell(event, sys.stderr)

    def finish_line(self) -> None:
        if self._mid_line:
            self._stream("\n")

    def _stream(self, text: str) -> None:
        *whole, partial = text.split("\n")
        for line in whole:
            output.remark(line, "dim")
        output.write(sys.stderr, (partial, "dim"), end="")
        self._mid_line = bool(partial) or (self._mid_line and not whole)
