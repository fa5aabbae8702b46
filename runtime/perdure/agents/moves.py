"""What a step may return."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Done:
    """Return it from a step to end the run with a `result`, if the agent's success checks pass."""

    result: Any = None


@dataclass(frozen=True, slots=True)
class Fail:
    """Return it from a step or a workflow to end the run as failed, for this `reason`."""

    reason: str


Step = Callable[[Any], Awaitable[Any]]
Move = Step | str | Done | Fail
"""The next step, as its function or its name, or the end of the run."""
