"""A worker's part in schedules: starting the runs of its own agents' ticks when they are due."""

import asyncio
import functools
import time

from perdure.engine.feed import Feed
from perdure.engine.wakeup import Wakeup
from perdure.runner.tasks import Alarm
from perdure.scheduling import rules
from perdure.services import Services

RETRY_SECONDS = 0.05


class Ticks:
    """It knows only when the next one is due, so idle schedules cost it nothing, however many they are."""

    def __init__(self, services: Services, wakeup: Wakeup, feed: Feed) -> None:
        self._store, self._clock, self._registry = services.store, services.clock, services.registry
        self._wakeup, self._feed = wakeup, feed
        self._agents = list(services.registry.newest)
        self._alarm = Alarm(services.clock, wakeup.schedules.set)
        self._up_since = services.clock.now()

    async def fire(self) -> None:
        """Fire what is due, or else wait until something may be. After a fault, the next call looks again."""
        self._wakeup.schedules.clear()
        due, now = await self._store.schedules_due(self._agents), self._clock.now()
        if due is None or due > now:
            self._alarm.set(due)
            await self._wakeup.schedules.wait()
            return
        tick = functools.partial(rules.tick, registry=self._registry, now=now, up_since=self._up_since)
        began = time.perf_counter()
        if (started := await self._store.fire(self._agents, now, tick)) is None:
            await asyncio.sleep(RETRY_SECONDS)  # Another worker has them, or has had them.
            return
        for run in started:
            self._feed.publish(run.id, run.commit, time.perf_counter() - began)
        self._wakeup.wake(inbox=True)

    def close(self) -> None:
        self._alarm.set(None)
