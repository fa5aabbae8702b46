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
import time
from collections.abc import AsyncIterator, Awaitable, Coroutine
from typing import Any, Self, TypeVar

import anyio

from perdure.agents.policies import Limit
from perdure.agents.roster import Roster
from perdure.core import events as e
from perdure.core.decide import MAX_INNOCENT_DEATHS
from perdure.core.messages import Late
from perdure.core.operations import CLIENT, ClockMark
from perdure.core.state import RunState
from perdure.core.status import CODE_REASONS, Status
from perdure.engine import clockwatch
from perdure.engine.actor import RunActor
from perdure.engine.feed import Feed
from perdure.engine.gate import Gate
from perdure.engine.inbound import LETTERS
from perdure.engine.lookout import Lookout
from perdure.engine.scheduler import Scheduler
from perdure.engine.tasks import Tasks, failure
from perdure.engine.tenancy import patiently
from perdure.values import blobs
from perdure.working.draft import Draft
from perdure_actors import Clock, Restart, Supervisor, for_durations
from perdure_storage.errors import StorageError
from perdure_storage.records import Commit, NewRun, Post, Stored
from perdure_storage.store import Store

T = TypeVar("T")

_log = logging.getLogger("perdure.storage")

_DEFAULT_RESTART = Restart()
HALT_SECONDS = 5.0
"""How long cancelled calls get to unwind and be recorded, once the grace period is over."""


class Engine:
    def __init__(
        self, store: Store, roster: Roster, deps: Any, clock: Clock, feed: Feed, max_active: int
    ) -> None:
        self.store, self.roster, self.deps, self.clock, self.feed = store, roster, deps, clock, feed
        self.loop = asyncio.get_running_loop()
        self.tasks = Tasks()
        self.stopwatch = for_durations(clock)
        """What to measure durations by."""
        self.supervisor = Supervisor(self.stopwatch)
        self._process = os.getpid()
        self.lookout = Lookout(self)
        self.look = self.lookout.look
        self.scheduler = Scheduler(self, max_active)
        self.actors: dict[str, RunActor] = {}
        self.closed = False
        """Whether it takes no more writes."""
        self.gone = False
        self._late = asyncio.Lock()
        self._gates: dict[Limit, Gate] = {}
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
        await self.store.open(list(self.roster.newest))
        try:
            if self.roster.newest:
                await self.store.reap()
                await self.store.wake(self.roster.wants, Status.NEEDS_ATTENTION, CODE_REASONS)
            async with _until_given_up() as deadline, self.supervisor:
                async with self.lookout:
                    opened.set_result(None)
                    grace_seconds = await self._closing
                    # A claim under way, callers' writes and halted calls may each need that long.
                    deadline.reschedule(self.loop.time() + grace_seconds + 3 * HALT_SECONDS)
                    for actor in self.actors.values():
                        actor.stop()
                await self._stop(grace_seconds)
        finally:
            self.closed = self.gone = True
            self.scheduler.alarm.set(None)
            self.feed.nudge()
            writes = list(self.tasks.unstoppable)
            try:
                await self.tasks.close(patience=1.0)
            finally:
                await self.store.close((lambda: _outlast(writes)) if writes else None)

    async def _stop(self, grace_seconds: float) -> None:
        if not await self.supervisor.stop(grace_seconds):
            for actor in self.actors.values():
                actor.halt()
        self.closed = True
        if self._writes:
            await asyncio.wait(self._writes)
        await self.supervisor.stop(HALT_SECONDS)

    @property
    def inherited(self) -> bool:
        """Whether this is a copy that a fork has made, whose threads and connections are another's."""
        return os.getpid() != self._process

    def here(self) -> Self:
        """The engine, unless a caller would wait for ever on it."""
        if self.inherited:
            raise RuntimeError("A runtime does not survive a fork. Open one in each process, after the fork.")
        return self

    def clock_mark(self) -> ClockMark | None:
        if not self.roster.newest:
            return CLIENT
        return None if self.stopwatch is self.clock else clockwatch.mark()

    def shielded(self, write: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """Finish a write, and whatever must follow it, even if the caller is cancelled."""
        if self.closed:
            write.close()
            raise StorageError("The runtime is closed.")
        if asyncio.get_running_loop() is not self.loop:
            write.close()
            raise RuntimeError(
                "A Runtime works only on the loop that opened it. From other threads, use a SyncRuntime."
            )
        task = self.loop.create_task(write, context=contextvars.Context())
        self._writes.add(task)
        task.add_done_callback(self._written)
        return asyncio.shield(task)

    def _written(self, task: asyncio.Task[Any]) -> None:
        self._writes.discard(task)
        if not task.cancelled() and isinstance(task.exception(), StorageError):
            self.look(strays=True)

    def adopt(
        self, run_id: str, agent: str, version: int, *, admitted: bool, stored: Stored | None = None
    ) -> RunActor:
        """See that a run which we own has an actor. If `admitted`, a slot has been reserved for it."""
        if old := self.actors.get(run_id):
            released = old.tenancy.releasing and (stored or admitted)  # Only a new claim proves that.
            if not released and old.tenancy.owner == self.store.owner:
                self.scheduler.give_back(agent, admitted)
                old.mailbox.send(LETTERS)
                self.supervisor.hurry(old)
                return old
            old.evict()
        code = self.roster.code_for(agent, version)
        actor = RunActor(self, run_id, agent, code.restart if code else _DEFAULT_RESTART, stored)
        actor.live.admitted = admitted
        self.actors[run_id] = actor
        self.supervisor.spawn(actor)
        return actor

    async def create(self, new: NewRun, run: RunState, draft: Draft | None) -> None:
        """Store a new run. With a draft, it has a slot and is ours, and starts without being read back."""
        began = time.perf_counter()
        try:
            key = await self.store.create(new)
        except BaseException:
            self.scheduler.give_back(new.agent, draft is not None)
            raise
        self.feed.publish(new.id, new.commit, time.perf_counter() - began)
        if draft is None:
            self.look()
            return
        found = self.actors.get(new.id)
        actor = self.adopt(new.id, new.agent, run.version, admitted=True)
        if found is None:
            actor.tenancy.seed(run, key)
            actor.stepper.draft = draft

    def committed(self, actor: RunActor, commit: Commit, seconds: float) -> None:
        self.feed.publish(actor.tenancy.run_id, commit, seconds)
        if extras := commit.extras:
            for child in extras.children:
                self.feed.publish(child.id, child.commit, seconds)
            if extras.release and actor.tenancy.run.deaths > MAX_INNOCENT_DEATHS:
                self.scheduler.expect_suspects()
            if extras.letters or extras.broadcasts or extras.cancellations:
                self.look(letters=True)
            elif extras.children or extras.wake_at is not None:
                self.look()

    def left(self, actor: RunActor) -> None:
        run_id = actor.tenancy.run_id
        if self.actors.get(run_id) is actor:
            del self.actors[run_id]
        self.scheduler.dismiss(actor)
        self.feed.nudge(run_id, news=not actor.tenancy.releasing or actor.disowned)
        if actor.disowned or LETTERS in actor.mailbox:
            self.look(strays=True)

    async def set_aside(self, actor: RunActor, error: Exception) -> None:
        """Park a run whose own record cannot be read or extended, so that it troubles no other."""
        why = failure(error)
        message = (
            f"The run's record cannot be used ({why.type}: {why.message}). Restore a backup, or delete it."
        )
        run_id = actor.tenancy.run_id
        await patiently(lambda: self.store.set_aside(run_id, Status.NEEDS_ATTENTION, "damaged", message))

    def report_late(self, run_id: str, news: Late, large: dict[str, bytes]) -> None:
        """Tell a run that we have lost, through its inbox, of a write that our thread was making."""
        body = e.encode(news)
        links = {sha256: large.get(sha256) for sha256 in blobs.references(body)}

        async def post() -> None:
            async with self._late:  # In order, so that "still running" never follows the outcome.
                await patiently(
                    lambda: self.store.post(Post(run_id, news.at, body, None, links), lambda _: True)
                )
            self.look(letters=True, strays=True)

        if not self.closed:
            self.tasks.start(post())

    def gate(self, limit: Limit) -> Gate:
        if limit not in self._gates:
            self._gates[limit] = Gate(limit, self.stopwatch)
        return self._gates[limit]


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
