"""Notices what a runtime should act on: other processes' writes, dead owners, and runs that are due."""

import asyncio
import functools
import logging
import time
from collections.abc import Awaitable, Callable

from perdure.core.status import Status
from perdure.engine import deadlocks
from perdure.engine.feed import Feed
from perdure.engine.owned import OwnedRuns
from perdure.engine.permits import Permits
from perdure.engine.scheduler import Scheduler
from perdure.engine.ticks import Ticks
from perdure.engine.wakeup import Wakeup
from perdure.runner import clockwatch
from perdure.services import Services
from perdure_storage.errors import StorageError

_log = logging.getLogger("perdure.storage")

REAP_SECONDS = 0.25
REASSIGN_SECONDS = 1.0
FAULT_SECONDS = 0.25
EAGER_SECONDS = 1.0
"""How long after a run last needed this process it still expects more from other processes."""


class Poller:
    """Its background tasks read only indexes, so waiting runs cost it nothing, however many they are."""

    def __init__(
        self, services: Services, wakeup: Wakeup, scheduler: Scheduler, owned: OwnedRuns, feed: Feed
    ) -> None:
        self._services, self._store, self._registry = services, services.store, services.registry
        self._wakeup, self._scheduler, self._owned, self._feed = wakeup, scheduler, owned, feed
        self._permits = Permits(services, wakeup)
        self._ticks = Ticks(services, wakeup, feed)
        self._leaving = False
        self.fault: str | None = None
        """Why the latest search for work failed, if it did."""

    async def __aenter__(self) -> None:
        self._owner, self._clock_mark = self._store.owner, clockwatch.mark(self._services)
        duties: list[Callable[[], Awaitable[None]]] = [
            self._follow_changes,
            *([self._reap, self._reassign_permits, self._ticks.fire] if self._registry.newest else []),
        ]
        if queued := [name for name, code in self._registry.newest.items() if code.queue]:
            duties.append(functools.partial(deadlocks.watch, self._services, self._wakeup, queued))
        self._duties = [asyncio.create_task(self._keep(duty)) for duty in duties]
        self._claimer = asyncio.create_task(self._keep(self._find_work))
        self._wakeup.wake(inbox=True)

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._leaving = True
        for task in self._duties:
            task.cancel()
        if error_type:
            self._claimer.cancel()
        # Wake it rather than cancel it: a claim under way must finish, or its runs would stay owned.
        self._wakeup.wake()
        try:
            await asyncio.wait([*self._duties, self._claimer])
        finally:
            self._permits.close()
            self._ticks.close()

    async def _keep(self, duty: Callable[[], Awaitable[None]]) -> None:
        """Repeat a duty until the runtime closes, whatever it raises."""
        while not self._leaving:
            try:
                await duty()
            except Exception as error:
                _log.warning("Cannot look for work: %s", error, exc_info=not isinstance(error, StorageError))
                if duty == self._find_work:
                    self.fault = str(error) or repr(error)
                await asyncio.sleep(FAULT_SECONDS)
                self._scheduler.expect_suspects()
                self._wakeup.wake(inbox=True, strays=True)  # A claim that failed may have gone through.

    async def _find_work(self) -> None:
        inbox, strays = await self._wakeup.wait()
        if self._leaving:
            return
        if self._registry.newest:
            if inbox:
                await self._permits.grant()
            await self._scheduler.claim(self._owned.adopt)
        if strays:
            for run_id, agent in await self._store.owned(with_unread=False):
                if run_id not in self._owned.actors:
                    self._owned.adopt(run_id, agent, 0, admitted=False)
        if inbox and self._owned.actors:
            for run_id, agent in await self._store.owned(with_unread=True):
                self._owned.adopt(run_id, agent, 0, admitted=False)
        self.fault = None

    async def _follow_changes(self) -> None:
        at_work = time.monotonic() < self._owned.last_needed + EAGER_SECONDS
        await self._store.changed(eager=at_work or self._feed.is_watched)
        self._scheduler.expect_suspects()
        self._wakeup.wake(inbox=True)
        self._wakeup.schedules.set()
        began = time.monotonic()
        await self._feed.catch_up(self._store, self._owned.actors)
        # Rest for as long as that took, so that watchers never take more than half of the loop's time.
        await asyncio.sleep(time.monotonic() - began)

    async def _reap(self) -> None:
        await asyncio.sleep(REAP_SECONDS)
        await self._owned.hand_over()
        if await self._store.reap():
            self._scheduler.expect_suspects()
            self._wakeup.wake()
        if self._store.owner != self._owner:  # The session was lost, and with it every run that we had.
            self._owner = self._store.owner
            for actor in self._owned.actors.values():
                actor.notify()
        await self._follow_clock()

    async def _reassign_permits(self) -> None:
        await self._permits.reassign()
        await asyncio.sleep(REASSIGN_SECONDS)

    async def _follow_clock(self) -> None:
        """If the system clock has jumped back, wake the runs whose retries or reconciles would be late."""
        then, now = self._clock_mark, clockwatch.mark(self._services)
        if then and now and now.offset < then.offset:
            for actor in self._owned.actors.values():
                actor.look_again()
            await self._store.wake(self._registry.wants, Status.RUNNING, None)
            await self._store.wake(self._registry.wants, Status.WAITING_FOR_EXTERNAL_EVENT, ["retry"])
            self._wakeup.wake()
        self._clock_mark = now
