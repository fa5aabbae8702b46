"""Queueing for a tool's `Limit`, in order within an agent, and by turns between agents."""

import asyncio
from collections import defaultdict, deque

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
        self._lanes: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._queue = asyncio.Lock()
        self._changed = asyncio.Event()
        self._inside = 0
        self._reserved = 0
        self._begun: deque[float] = deque()

    async def enter(self, agent: str) -> None:
        async with self._lanes[agent], self._queue:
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
    """One queue for each `Limit`, shared by all of a runtime's runs."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._limiters: dict[Limit, Limiter] = {}

    def of(self, limit: Limit) -> Limiter:
        if limit not in self._limiters:
            self._limiters[limit] = Limiter(limit, self._clock)
        return self._limiters[limit]
