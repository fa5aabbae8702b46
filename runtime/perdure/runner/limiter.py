"""Queueing for a tool's `Limit`, in one process. Agents take turns, or the values of `fair_by`."""

import asyncio
import weakref
from collections import deque
from collections.abc import Mapping

from perdure.agents.policies import Limit
from perdure_actors import Clock, seconds


class Limiter:
    """`enter` reserves a place, `begin` counts the call against the rate, and `leave` frees the place.

    A call is counted when it really begins, since a commit lies between that and its reservation.
    """

    def __init__(self, limit: Limit, clock: Clock) -> None:
        self._calls = limit.calls or float("inf")
        self._concurrent = limit.concurrent or float("inf")
        self._per = seconds(limit.per) if limit.calls else 0.0
        self._clock = clock
        self._fair_by = limit.fair_by
        self._lanes: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._queue = asyncio.Lock()
        self._changed = asyncio.Event()
        self._inside = 0
        self._reserved = 0
        self._begun: deque[float] = deque()

    @property
    def idle(self) -> bool:
        recent = self._begun and self._begun[-1] + self._per > self._clock.now()
        return not (self._inside or self._lanes or recent)

    async def enter(self, agent: str, tags: Mapping[str, str]) -> None:
        lane = self._lanes.setdefault(tags.get(self._fair_by, "") if self._fair_by else agent, asyncio.Lock())
        async with lane, self._queue:
            while True:
                while self._begun and self._begun[0] + self._per <= self._clock.now():
                    self._begun.popleft()
                if self._inside >= self._concurrent or self._reserved >= self._calls:
                    self._changed.clear()
                    await self._changed.wait()
                elif len(self._begun) + self._reserved >= self._calls:
                    await self._clock.sleep_until(self._begun[0] + self._per)
                else:
                    break
            self._inside += 1
            self._reserved += 1

    def begin(self) -> None:
        self._reserved -= 1
        self._begun.append(self._clock.now())
        self._changed.set()

    def leave(self, *, begun: bool) -> None:
        self._inside -= 1
        self._reserved -= not begun
        self._changed.set()


class Limiters:
    """The queues of the limits that this process counts for itself, shared by all of its runs."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._limiters: dict[tuple[Limit, str], Limiter] = {}
        self._sweep_at = 1000

    def of(self, limit: Limit, tags: Mapping[str, str]) -> Limiter:
        """With `each`, there is one for every value of that tag. Those that count nothing are let go."""
        key = limit, tags.get(limit.each or "", "")
        if key not in self._limiters:
            if len(self._limiters) >= self._sweep_at:
                self._limiters = {key: each for key, each in self._limiters.items() if not each.idle}
                self._sweep_at = max(1000, 2 * len(self._limiters))
            self._limiters[key] = Limiter(limit, self._clock)
        return self._limiters[key]
