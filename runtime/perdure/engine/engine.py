"""Holds a runtime's parts together, from opening its store to closing it.

It all runs in a task of its own. So the host's exceptions pass by untouched, the block may
be left from another task, and nothing that happens to a run can cancel the host.
"""

import asyncio
import contextlib
import contextvars
import logging
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Coroutine
from typing import Any, Self, TypeVar

import anyio

from perdure.core.state import RunState
from perdure.core.status import CODE_REASONS, Status
from perdure.engine.feed import Feed
from perdure.engine.owned import OwnedRuns
from perdure.engine.poller import Poller
from perdure.engine.scheduler import Scheduler
from perdure.engine.together import together
from perdure.engine.wakeup import Wakeup
from perdure.errors import Conflict
from perdure.runner.tasks import Tasks
from perdure.services import Services
from perdure.stored.creation import same_start
from perdure.working.draft import Draft
from perdure_actors import Supervisor
from perdure_storage.errors import FORKED, WRONG_LOOP, Exists, StorageError
from perdure_storage.records import NewRun

T = TypeVar("T")

_log = logging.getLogger("perdure.storage")

HALT_SECONDS = 5.0
"""How long cancelled calls get to unwind and be recorded, once the grace period is over."""


class Engine:
    def __init__(self, services: Services, feed: Feed, max_active: int) -> None:
        self.services, self.feed = services, feed
        self.store, self.clock, self.registry = services.store, services.clock, services.registry
        self.wakeup = wakeup = Wakeup()
        self._tasks = Tasks()
        self.supervisor = Supervisor(services.stopwatch)
        self.scheduler = Scheduler(services, wakeup, max_active)
        self.owned = OwnedRuns(services, self._tasks, self.supervisor, self.scheduler, feed, wakeup)
        self._poller = Poller(services, wakeup, self.scheduler, self.owned, feed)

        self.loop = asyncio.get_running_loop()
        self._process = os.getpid()
        self.closed = False
        """Whether it takes no more writes."""
        self.gone = False
        self._writes: set[asyncio.Task[Any]] = set()
        self._closing: asyncio.Future[float] = self.loop.create_future()

    async def open(self) -> None:
        opened = self.loop.create_future()
        self._main = self.loop.create_task(self._run(opened), context=contextvars.Context())
        try:
            await asyncio.wait([opened, self._main], return_when=asyncio.FIRST_COMPLETED)
        except BaseException:
            self._main.cancel()
            raise
        if self._main.done():
            self._main.result()

    async def close(self, grace_seconds: float) -> None:
        if not self._closing.done():
            self._closing.set_result(grace_seconds)
        with anyio.CancelScope(shield=True):  # The host may be leaving because it has been cancelled.
            await asyncio.wait([self._main])
        if not self._main.cancelled():
            self._main.result()

    async def kill(self) -> None:
        """Stop as a process dies, with nothing more committed."""
        self._main.cancel()
        await asyncio.wait([self._main])

    async def _run(self, opened: asyncio.Future[None]) -> None:
        await self.store.open(list(self.registry.newest))
        try:
            if self.registry.newest:
                await together(
                    self.store.declare(self.registry.rows),
                    self.store.reap(),
                    self.store.wake(self.registry.wants, Status.NEEDS_ATTENTION, CODE_REASONS),
                )
            async with _until_given_up() as deadline, self.supervisor:
                async with self._poller:
                    opened.set_result(None)
                    grace_seconds = await self._closing
                    # Beyond the grace period, allow `HALT_SECONDS` each for a claim that is under way, for
                    # callers' writes and for halted calls.
                    deadline.reschedule(self.loop.time() + grace_seconds + 3 * HALT_SECONDS)
                    for actor in self.owned.actors.values():
                        actor.stop()
                await self._stop(grace_seconds)
        finally:
            self.closed = self.gone = True
            self.scheduler.alarm.set(None)
            self.feed.nudge()
            writes = list(self._tasks.unstoppable)
            try:
                await self._tasks.close(patience=1.0)
            finally:
                await self.store.close((lambda: _outlast(writes)) if writes else None)

    async def _stop(self, grace_seconds: float) -> None:
        if not await self.supervisor.stop(grace_seconds):
            for actor in self.owned.actors.values():
                actor.halt()
        self.closed = True
        if self._writes:
            await asyncio.wait(self._writes)
        await self.supervisor.stop(HALT_SECONDS)
        if self.registry.newest:
            await self.owned.hand_over()

    @property
    def closing(self) -> bool:
        """Whether it has been told to stop, or has stopped."""
        return self.closed or self._closing.done()

    @property
    def fault(self) -> str | None:
        """Why it cannot look for work, while that lasts."""
        return self._poller.fault

    @property
    def inherited(self) -> bool:
        """Whether we are in a forked child, where the parent's threads and connections cannot be used."""
        return os.getpid() != self._process

    def here(self) -> Self:
        """The engine. In a forked child this raises, since a call there would hang."""
        if self.inherited:
            raise RuntimeError(FORKED)
        return self

    def require_own_loop(self) -> None:
        """Nothing would wake a caller that waited on another."""
        if asyncio.get_running_loop() is not self.here().loop:
            raise RuntimeError(WRONG_LOOP)

    def shielded(self, write: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """Finish a write, and whatever must follow it, even if the caller is cancelled."""
        if self.closed:
            write.close()
            raise StorageError("The runtime is closed. Use it inside its `async with` block.")
        if asyncio.get_running_loop() is not self.loop:
            write.close()
            raise RuntimeError(WRONG_LOOP)
        task = self.loop.create_task(write, context=contextvars.Context())
        self._writes.add(task)
        task.add_done_callback(self._written)
        return asyncio.shield(task)

    def _written(self, task: asyncio.Task[Any]) -> None:
        self._writes.discard(task)
        if not task.cancelled() and isinstance(task.exception(), StorageError):
            self.wakeup.wake(strays=True)

    async def create(self, new: NewRun, run: RunState, draft: Draft | None, *, reuse: bool) -> None:
        """Store a new run, unless an equal one exists.

        Give a `draft` if a slot is reserved for the run. It then starts in this process without being read
        back.
        """
        try:
            await self.shielded(self.owned.create(new, run, draft))
        except Exists as taken:
            same = not taken.fingerprint or same_start(taken.fingerprint, new.fingerprint)
            if not (reuse or same):
                raise Conflict(
                    f"Run {new.id!r} exists, with other input. Use another id,"
                    ' or if_exists="reuse" to get that run as it is.'
                ) from None


@contextlib.asynccontextmanager
async def _until_given_up() -> AsyncIterator[asyncio.Timeout]:
    """A deadline for shutdown. Past it we stop as a process dies, which loses nothing that is committed."""
    try:
        async with asyncio.timeout(None) as deadline:
            yield deadline
    except TimeoutError:
        if not deadline.expired():
            raise
        _log.warning("The database does not answer. Closing without it; active runs will be recovered.")


def _outlast(writes: list[threading.Event]) -> None:
    for returned in writes:
        returned.wait()
