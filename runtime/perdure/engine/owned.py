"""Keeps one actor for each run that this process owns."""

import asyncio
import contextlib
import time

from perdure.core import events as e
from perdure.core.decide import MAX_INNOCENT_DEATHS
from perdure.core.failures import failure
from perdure.core.messages import Late
from perdure.core.state import RunState
from perdure.core.status import Status
from perdure.engine.feed import Feed
from perdure.engine.scheduler import Scheduler
from perdure.engine.wakeup import Wakeup
from perdure.runner.actor import RunActor
from perdure.runner.limiter import Limiters
from perdure.runner.tasks import Tasks
from perdure.scheduling.runs import TAG as SCHEDULE_TAG
from perdure.services import Services
from perdure.stored.notices import Announcement
from perdure.stored.retry import patiently
from perdure.values import blobs
from perdure.working.draft import Draft
from perdure_actors import Restart, Supervisor
from perdure_storage.errors import StorageError
from perdure_storage.records import Commit, NewRun, Post, Stored

_DEFAULT_RESTART = Restart()


class OwnedRuns:
    """Starts and replaces actors. As their `Host`, it passes their news to the scheduler and the feed."""

    def __init__(
        self,
        services: Services,
        tasks: Tasks,
        supervisor: Supervisor,
        scheduler: Scheduler,
        feed: Feed,
        wakeup: Wakeup,
    ) -> None:
        self.actors: dict[str, RunActor] = {}
        self.last_needed = time.monotonic()
        """When a run was last given an actor, or its actor a command from elsewhere."""
        self._services, self._store = services, services.store
        self._tasks, self._supervisor = tasks, supervisor
        self._scheduler, self._feed, self._wakeup = scheduler, feed, wakeup
        self._limiters = Limiters(services.stopwatch)
        self._late = asyncio.Lock()
        self._kept: set[str] | None = None
        """The runs that the last `hand_over` could not free, or None if we may have taken others since."""

    def adopt(
        self, run_id: str, agent: str, version: int, *, admitted: bool, stored: Stored | None = None
    ) -> RunActor:
        """See that a run which we own has an actor. If `admitted`, a slot has been reserved for it."""
        self._kept, self.last_needed = None, time.monotonic()
        if old := self.actors.get(run_id):
            if old.still_owns(self._store.owner, newly_claimed=bool(stored or admitted)):
                self._scheduler.give_back(agent, admitted)
                old.notify()
                self._supervisor.hurry(old)
                return old
            old.evict()
        code = self._services.registry.code_for(agent, version)
        restart = code.restart if code else _DEFAULT_RESTART
        actor = RunActor(
            self,
            self._services,
            self._tasks,
            self._limiters,
            run_id,
            agent,
            restart,
            stored,
            admitted=admitted,
        )
        self.actors[run_id] = actor
        self._supervisor.spawn(actor)
        return actor

    async def create(self, new: NewRun, run: RunState, draft: Draft | None) -> None:
        """Store a new run. With a `draft` it has a slot, and starts here without being read back."""
        began = time.perf_counter()
        try:
            key = await self._store.create(new)
        except BaseException:
            self._scheduler.give_back(new.agent, draft is not None)
            raise
        if draft is None:
            self._wakeup.wake(inbox=True)  # It may have joined a queue.
        else:
            found = self.actors.get(new.id)
            actor = self.adopt(new.id, new.agent, run.version, admitted=True)
            if found is None:
                actor.seed(run, key, draft, new.tags)
        # Last, so that a log handler that raises cannot leave the run with no actor.
        self._feed.publish(new.id, new.commit, time.perf_counter() - began)

    async def hand_over(self) -> None:
        """If this process has come to lack the database's key, free its runs for workers that have it.

        Call it again and again. A run is freed only once its actor has gone and its writes have ended,
        because its next owner takes it that no attempt is still under way.
        """
        if not self._store.locked_out:
            return
        for actor in self.actors.values():
            actor.notify()  # It fails to read its inbox, and so stops.
            self._supervisor.hurry(actor)
        if (busy := {*self.actors, *self._tasks.writing.values()}) != self._kept:
            with contextlib.suppress(StorageError):
                await self._store.release(busy)
                self._kept = busy

    # What actors report

    def committed(self, actor: RunActor, commit: Commit, seconds: float) -> None:
        self._feed.publish(actor.run_id, commit, seconds)
        if extras := commit.extras:
            notices = extras.notices.made if isinstance(extras.notices, Announcement) else []
            for child in (*extras.children, *notices):
                self._feed.publish(child.id, child.commit, seconds)
            if extras.release:
                self._wakeup.changed.set()
            if extras.release and actor.deaths > MAX_INNOCENT_DEATHS:
                self._scheduler.expect_suspects()
            if SCHEDULE_TAG in actor.tags and extras.status_row and extras.status_row.ended:
                self._wakeup.schedules.set()  # A missed tick may have been waiting for this.
            if extras.reach_other_runs or notices:
                self._wakeup.wake(inbox=True)
            elif extras.wake_at is not None:
                self._wakeup.wake()

    def at_checkpoint(self, actor: RunActor) -> None:
        if self._scheduler.should_yield(actor):
            self._scheduler.dismiss(actor)

    def acquit(self, actor: RunActor) -> None:
        self._scheduler.acquit(actor)

    def left(self, actor: RunActor, *, released: bool, unread: bool) -> None:
        run_id = actor.run_id
        if self.actors.get(run_id) is actor:
            del self.actors[run_id]
        self._scheduler.dismiss(actor)
        self._feed.nudge(run_id, news=not released)
        if unread:
            self._wakeup.wake(strays=True)

    async def set_aside(self, actor: RunActor, error: Exception) -> None:
        """Park a run whose own record cannot be read or extended, so that it troubles no other."""
        why = failure(error)
        message = (
            f"The run's record cannot be used ({why.type}: {why.message}). Restore a backup, or delete it."
        )
        run_id = actor.run_id
        tags = (await patiently(lambda: self._store.tags([run_id])))[run_id]
        told = Announcement(run_id, actor.agent, tags, self._services.clock.now(), ("parked", message))
        await patiently(
            lambda: self._store.set_aside(run_id, Status.NEEDS_ATTENTION, "damaged", message, told)
        )
        self._wakeup.wake(inbox=True)

    def report_late(self, run_id: str, news: Late, large: dict[str, bytes]) -> None:
        """Post news of a write that this process was making to a run that now has another owner."""
        body = e.encode(news)
        links = blobs.links(body, large)

        async def post() -> None:
            async with self._late:  # In order, so that "still running" never follows the outcome.
                await patiently(
                    lambda: self._store.post(Post(run_id, news.at, body, None, links), lambda _: True)
                )
            self._wakeup.wake(inbox=True, strays=True)

        if not self._tasks.closed:
            self._tasks.start(post())
