"""A worker's part in limits that are counted in the database: granting their permits when they are due."""

import asyncio
import functools

from perdure.core import events as e
from perdure.core.messages import Grant
from perdure.engine.wakeup import Wakeup
from perdure.runner.tasks import Alarm
from perdure.services import Services

RETRY_SECONDS = 0.01


class Permits:
    """Only workers grant, so that a client's clock decides no rate."""

    def __init__(self, services: Services, wakeup: Wakeup) -> None:
        self._store, self._clock = services.store, services.clock
        self._agents = list(services.registry.newest)
        self._look = functools.partial(wakeup.wake, inbox=True)
        self._alarm = Alarm(services.clock, self._look)

    async def grant(self) -> None:
        """Grant what is due. That puts commands in inboxes, so it comes before the search for those."""
        due, now = await self._store.permits_due(), self._clock.now()
        if due is None or due > now:
            self._alarm.set(due)
        elif await self._store.grant(now, _news):
            self._look()
        else:  # Another transaction is in the way. That takes real time, whatever the clock says.
            asyncio.get_running_loop().call_later(RETRY_SECONDS, self._look)

    async def reassign(self) -> None:
        if await self._store.reassign_permits(self._agents, self._clock.now(), _news):
            self._look()

    def close(self) -> None:
        self._alarm.set(None)


def _news(purpose: str, granted: bool) -> bytes:
    return e.encode(Grant(purpose, granted))
