"""Notices what a runtime should act on: other processes' writes, dead owners, and runs that are due."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from perdure.core.status import Status
from perdure.engine.inbound import LETTERS, TICK
from perdure_storage.errors import StorageError

if TYPE_CHECKING:
    from perdure.engine.engine import Engine

_log = logging.getLogger("perdure.storage")

REAP_SECONDS = 0.25
FAULT_SECONDS = 0.25


class Lookout:
    """While idle it costs the same with a million waiting runs as with none."""

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._wanted = asyncio.Event()
        self._letters = False
        self._strays = False
        self._leaving = False

    def look(self, *, letters: bool = False, strays: bool = False) -> None:
        """Look for due runs soon; and for our runs that have letters, or that have no actor."""
        self._letters |= letters
        self._strays |= strays
        self._wanted.set()

    async def __aenter__(self) -> None:
        engine = self._engine
        self._owner, self._clock_mark = engine.store.owner, engine.clock_mark()
        duties = [self._follow_changes, *([self._reap] if engine.roster.newest else [])]
        self._duties = [asyncio.create_task(self._keep(duty)) for duty in duties]
        self._looker = asyncio.create_task(self._keep(self._look))
        self.look()

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._leaving = True
        for task in self._duties:
            task.cancel()
        if error_type:
            self._looker.cancel()
        self._wanted.set()  # A claim that is under way is finished, or its runs would be left owned.
        await asyncio.wait([*self._duties, self._looker])

    async def _keep(self, duty: Callable[[], Awaitable[None]]) -> None:
        while not self._leaving:
            try:
                await duty()
            except Exception as error:
                _log.warning("Cannot look for work: %s", error, exc_info=not isinstance(error, StorageError))
                await asyncio.sleep(FAULT_SECONDS)
                self._engine.scheduler.expect_suspects()
                self.look(letters=True, strays=True)  # A claim that failed may have gone through.

    async def _look(self) -> None:
        engine = self._engine
        await self._wanted.wait()
        self._wanted.clear()
        if self._leaving:
            return
        letters, strays, self._letters, self._strays = self._letters, self._strays, False, False
        if engine.roster.newest:
            await engine.scheduler.claim()
        if strays:
            for run_id, agent in await engine.store.owned(with_letters=False):
                if run_id not in engine.actors:
                    engine.adopt(run_id, agent, 0, admitted=False)
        if letters and engine.actors:
            for run_id, agent in await engine.store.owned(with_letters=True):
                engine.adopt(run_id, agent, 0, admitted=False)

    async def _follow_changes(self) -> None:
        engine = self._engine
        await engine.store.changed()
        engine.scheduler.expect_suspects()
        self.look(letters=True)
        began = time.monotonic()
        await engine.feed.catch_up(engine.store, engine.actors)
        await asyncio.sleep(time.monotonic() - began)  # However many follow, half the time is left for runs.

    async def _reap(self) -> None:
        engine = self._engine
        await asyncio.sleep(REAP_SECONDS)
        if await engine.store.reap():
            engine.scheduler.expect_suspects()
            self.look()
        if engine.store.owner != self._owner:  # The session was lost, and with it every run that we had.
            self._owner = engine.store.owner
            for actor in engine.actors.values():
                actor.mailbox.send(LETTERS)
        await self._follow_clock()

    async def _follow_clock(self) -> None:
        """After a step back, a retry or a reconcile would be late by the step. Have each run time it anew."""
        engine = self._engine
        then, now = self._clock_mark, engine.clock_mark()
        if then and now and now.offset < then.offset:
            for actor in engine.actors.values():
                actor.mailbox.send(TICK)
            await engine.store.wake(engine.roster.wants, Status.RUNNING, None)
            await engine.store.wake(engine.roster.wants, Status.WAITING_FOR_EXTERNAL_EVENT, ["retry"])
            self.look()
        self._clock_mark = now
