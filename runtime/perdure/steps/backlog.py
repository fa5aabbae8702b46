"""Holds back a step's calls when far more are asked for at once than their `Limit` can let through.

Each turn of the actor looks over all the calls that are open. So only a window of them is opened,
and the rest wait here, in order, at no cost to a turn. Nothing is recorded of a call until then.
"""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from perdure.agents.policies import Limit
from perdure.core.state import RunState

MIN_WINDOW = 32


@dataclass
class _Line:
    size: int
    opened: set[str] = field(default_factory=set)
    """The calls that have been let in, and have had no attempt yet."""
    waiting: deque[tuple[str, asyncio.Future[None]]] = field(default_factory=deque)


class Backlog:
    def __init__(self) -> None:
        self._lines: dict[Limit, _Line] = {}

    def join(self, id_: str, limit: Limit) -> asyncio.Future[None] | None:
        """What the call must wait for before it is asked for, if anything."""
        if (line := self._lines.get(limit)) is None:
            # Enough that the limit never stands idle for want of a call.
            at_once = min(count for count in (limit.calls, limit.concurrent) if count)
            line = self._lines[limit] = _Line(max(MIN_WINDOW, at_once))
        if len(line.opened) < line.size and not line.waiting:
            line.opened.add(id_)
            return None
        line.waiting.append((id_, turn := asyncio.get_running_loop().create_future()))
        return turn

    def leave(self, id_: str, limit: Limit) -> None:
        """The call has ended, or the step has stopped waiting for it."""
        (line := self._lines[limit]).opened.discard(id_)
        _fill(line)

    def let_in(self, run: RunState) -> None:
        """After a commit: a call that has had an attempt makes room, even if it must be tried again."""
        for line in self._lines.values():
            if line.waiting:
                line.opened -= {id_ for id_ in line.opened if (op := run.journal.get(id_)) and op.attempts}
                _fill(line)

    def close(self) -> None:
        for line in self._lines.values():
            while line.waiting:
                line.waiting.pop()[1].cancel()


def _fill(line: _Line) -> None:
    while line.waiting and len(line.opened) < line.size:
        id_, turn = line.waiting.popleft()
        if not turn.done():
            line.opened.add(id_)
            turn.set_result(None)
