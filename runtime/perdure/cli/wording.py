"""What the runtime says, put for someone at a shell."""

import re
from datetime import UTC, datetime
from typing import Any

from perdure import Explanation, HumanRequest, NotAllowed, PerdureError, Usage
from perdure.cli.output import as_json, count, on_terminal

_SPELLINGS = {
    r"resolve\([^()]+, result=\.\.\.\) or resolve\([^()]+, applied=False\)": "use `perdure resolve`",
    r"(?<=Give its result with )resolve\([^()]+\)": "`perdure resolve`",
    r"(?<=See )(pending|effects|checkpoints)\(\)(?= for )": r"`perdure \1`",
    r"(?<=a question: use )answer\(\)": "`perdure answer`",
    r"(?<=an approval: use )approve\(\) or deny\(\)": "`perdure approve` or `perdure deny`",
    r"(?<=Use )revoke\(\)(?= to take that back)": "`perdure revoke`",
    r"(?<=Change it with )set_budget\(\)": "`perdure budget`",
    r"\bredrive\(accept_divergence=True\)": "`perdure redrive --accept-divergence`",
    r'\bif_exists="reuse"': "leave out --input",
}
"""A message may quote the user's error, so a name that their code could have needs the words around it."""
_SUBJECTS = {
    r"^cursor= ": "--cursor ",
    r"^attempt= ": "--attempt ",
    r"^after= ": "--after ",
    r"^version= ": "--version ",
    r"^arguments ": "--arguments ",
    r"^state ": "The state ",
    r"^steer\(\) ": "`perdure steer` ",
}
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def reworded(message: str) -> str:
    """`message` with commands in place of the Python calls that it recommends."""
    for call, replacement in _SPELLINGS.items():
        message = re.sub(call, replacement, message)
    return message


def complaint(error: PerdureError) -> str:
    """An error's message, naming the option where it names a parameter."""
    message = reworded(str(error))
    for parameter, option in _SUBJECTS.items():
        message = re.sub(parameter, option, message)
    return message + " If you have it, say so with --role." * isinstance(error, NotAllowed)


def explained(explanation: Explanation) -> dict[str, list[str]]:
    """The lines that an explanation prints as, by their labels."""
    parts, label = dict[str, list[str]](), ""
    for line in str(explanation).split("\n"):
        head, _, rest = line.partition("  ")
        label, rest = head or label, rest.lstrip()
        parts.setdefault(label, []).append(reworded(rest) if label in ("Because", "Next") else rest)
    return parts


def asked(request: HumanRequest) -> str:
    if request.kind != "question":
        return called(request.tool, request.arguments)
    return (request.question or "") + ("" if request.details is None else f" {as_json(request.details)}")


def addressed(request: HumanRequest) -> str:
    """What is asked, and of whom."""
    return asked(request) + (f", for the role {request.approvers}" if request.approvers else "")


def called(tool: str | None, arguments: dict[str, Any] | None) -> str:
    return f"{tool}({', '.join(f'{name}={as_json(value)}' for name, value in (arguments or {}).items())})"


def spent(usage: Usage) -> str:
    parts = [count(usage.steps, "step"), count(usage.tool_calls, "call")]
    parts += [count(usage.tokens, "token")] if usage.tokens else []
    parts += [f"${usage.cost_usd:.4f}"] if usage.cost_usd else []
    parts += [count(usage.unpriced, "unpriced charge")] if usage.unpriced else []
    return ", ".join(parts)


def when(moment: datetime | None) -> datetime | str | None:
    """For a table: a person reads "5m ago", and a program the time itself."""
    if moment is None or not on_terminal():
        return moment
    ahead = (moment - datetime.now(UTC)).total_seconds()
    return "now" if abs(ahead) < 1 else f"in {span(ahead)}" if ahead > 0 else f"{span(-ahead)} ago"


def span(seconds: float) -> str:
    """In the largest unit that it holds twice, so that rounding never hides much."""
    for unit, length in _UNITS.items():
        if seconds >= 2 * length:
            return f"{seconds / length:.0f}{unit}"
    return f"{max(seconds, 0):.1f}s"
