"""Statuses and stored values, in words that can be read at a glance."""

from datetime import datetime
from typing import Any

import msgspec

from perdure.core.operations import Intent
from perdure.values import blobs, notes

MAX_CHARACTERS = 200
_STANDINGS = {
    "created": "is queued",
    "waiting_for_human": "is waiting for a person",
    "waiting_for_external_event": "is waiting",
    "needs_attention": "needs attention",
    "completed": "has completed",
    "failed": "has failed",
    "cancelled": "has been cancelled",
}


def standing(status: str) -> str:
    """A run's status, as it goes after "the run" in a sentence."""
    return _STANDINGS.get(status, f"is {status}")


def brief(text: str, limit: int = MAX_CHARACTERS) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."


def shown(value: Any, limit: int = MAX_CHARACTERS) -> str:
    return brief(msgspec.json.format(msgspec.json.encode(value), indent=0).decode(), limit)


def called(tool: str, arguments: dict[str, Any]) -> str:
    """Each argument is cut by itself, so that a long one cannot hide the rest."""
    return f"{tool}({', '.join(f'{name}={shown(value, 80)}' for name, value in arguments.items())})"


def described(intent: Intent) -> str:
    """What a step asked for, without fetching large arguments."""
    stored = bytes(intent.arguments)
    arguments = notes.read(stored) if stored and not blobs.refers(stored) else None
    match intent.kind:
        case "effect":
            return f"{intent.name}(...)" if arguments is None else called(intent.name, arguments)
        case "question":
            return f"an answer to {shown(arguments['question'])}" if arguments else "an answer"
        case "receive":
            return f"the signal {' or '.join(intent.accepts)}"
        case "spawn":
            return f"a child of agent {intent.name}" + (f" with {shown(arguments)}" if arguments else "")
        case "join":
            return f"the run {intent.name}"
        case "value":
            return intent.name
    return f"a {intent.kind}"


def when(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"
