"""The one owner of a run: receive, decide, commit, then act on what was committed."""

import asyncio
import functools
import logging
import time
from typing import TYPE_CHECKING

from perdure.core import calls, pace
from perdure.core.decide import MAX_INNOCENT_DEATHS, advance, decide, read
from perdure.core.live import Live, Moved
from perdure.core.messages import Loaded, Report
from perdure.core.state import Outcome
from perdure.engine.attempts import Attempts
from perdure.engine.inbound import LETTERS, TICK, FromStep, Message
from perdure.engine.stepper import Stepper
from perdure.engine.tasks import Alarm
from perdure.engine.tenancy import Disowned, Tenancy
from perdure.engine.turn import Turn
from perdure_actors import Actor, Restart
from perdure_storage.errors import Exists, Forgotten
from perdure_storage.records import Commit, Stored

if TYPE_CHECKING:
    from perdure.engine.engine import Engine

_log = logging.getLogger("perdure.actors")


class Crashed(Exception):
    """The run's own crash, already on disk, on its way to the supervisor."""


class RunActor(Actor[Message]):
    """Lives while its run has something to do. Unless admitted, it only reads the inbox."""

    def __init__(
        self, engine: "Engine", run_id: str, agent: str, restart: Restart, stored: Stored | None
    ) -> None:
        super().__init__(restart)
        self.engine = engine
        self.agent = agent
        self.live = Live(max_restarts=restart.max_restarts)
        self.tenancy = Tenancy(engine.store, engine.clock, run_id, self.live)
        self.attempts = Attempts(engine, self.tenancy, self.mailbox.send)
        self.stepper = Stepper(engine, self.tenancy, self.mailbox.send, self.attempts)
        self.over: asyncio.Future[Outcome | None] = engine.loop.create_future()
        """Set when the run has ended or the actor has gone, to the outcome if the run completed."""
        self._alarm = Alarm(engine.clock, functools.partial(self.mailbox.send, TICK))
        self._stored = stored
        self._working = True
        self.disowned = False

    def __repr__(self) -> str:
        return f"<the actor of run {self.tenancy.run_id!r}>"

    async def start(self) -> None:
        tenancy, (stored, self._stored) = self.tenancy, (self._stored, None)
        try:
            if stored:
                tenancy.accept(stored)
            elif tenancy.outdated:
                await tenancy.load()
            running = frozenset(self.engine.tasks.writing.intersection(tenancy.run.open))
            await self._turn([Loaded(tenancy.deaths, self.engine.store.death_is_certain, running)])
        except Disowned:
            self._working, self.disowned = False, True
        if not self._working:
            self.mailbox.send(TICK)

    async def handle(self, messages: list[Message]) -> bool:
        if self._working:
            try:
                await self._turn(self._note(messages))
            except Disowned:
                self._working, self.disowned = False, True
        elif LETTERS in messages:
            self.mailbox.send(LETTERS)  # For the engine to find.
        return self._working

    def _note(self, messages: list[Message]) -> list[Report]:
        """Take in what the messages say of things in memory, and return what they say of the run."""
        reports: list[Report] = []
        for message in messages:
            if type(message) is FromStep:
                reports += self.stepper.note(message)
            elif message is LETTERS:
                self.tenancy.outdated = True
            elif not isinstance(message, str | FromStep):
                self.attempts.note(message)
                reports.append(message)
        return reports

    async def _turn(self, reports: list[Report]) -> None:
        tenancy = self.tenancy
        if tenancy.outdated:
            await tenancy.load()
        again = False
        while True:
            turn, commit = self._decide(reports, again)
            began = time.perf_counter()
            try:
                if commit is None or await tenancy.commit(commit):
                    break
            except Exists as taken:
                self.stepper.refuse_spawn(taken.run_id)
                await tenancy.load()
            except Forgotten as gone:
                self.stepper.refuse(gone.operation, gone)
                await tenancy.load()
            again = True
        if commit:
            self.engine.committed(self, commit, time.perf_counter() - began)
        if again:
            self.mailbox.send(TICK)
        self._react(turn.now)

    def _decide(self, reports: list[Report], again: bool) -> tuple[Turn, Commit | None]:
        tenancy, live = self.tenancy, self.live
        run, now = tenancy.run, tenancy.as_of if again else self.engine.clock.now()
        turn, visit = Turn(run, now, tenancy.blobs), run.visit
        if run.open:
            live.clock = self.engine.clock_mark()
            turn.take(calls.retime(run, live, now))
        for report in reports:
            if type(report) is Loaded:
                turn.take(decide(run, live, report, now))
        for letter in tenancy.letters:
            turn.take(read(run, letter))
        for report in reports:
            if type(report) is not Loaded:
                turn.take(decide(run, live, report, now))
        turn.take(advance(run, live, now))
        ending = live.entry and live.entry.ending
        moved = ending if run.visit != visit and isinstance(ending, Moved) else None
        if moved and self.engine.scheduler.should_yield(self):
            self.engine.scheduler.dismiss(self)
        # A second try may pass over signals. It leaves the release to the next turn, unless time is short.
        tenancy.releasing = pace.may_rest(run, live, now) and (live.stopping or not again)
        wake_at = pace.wake_at(run, live, now) if tenancy.releasing else None
        return turn, tenancy.prepare(turn, moved, wake_at, again)

    def _react(self, now: float) -> None:
        run, live = self.tenancy.run, self.live
        if run.crash:
            raise Crashed
        if run.outcome and run.ended and not self.over.done():
            self.over.set_result(run.outcome if run.outcome.status == "completed" else None)
        if run.open or live.flying or live.queued:
            self.attempts.follow(run, now)
        if run.open or self._alarm.armed:
            self._alarm.set(pace.alarm(run, live, now))
        self.stepper.follow(run, now)
        if live.admitted and (run.hold or run.open) and pace.refit_due(run, live):
            live.refitted = True
            self.mailbox.send(TICK)
        if self.tenancy.deaths > MAX_INNOCENT_DEATHS >= run.deaths:
            self.tenancy.deaths = run.deaths
            self.engine.scheduler.acquit(self)
        # A thread cannot be stopped, so its run stays ours, and the store stays alive until it returns.
        self._working = not (self.tenancy.releasing or (live.halted and self.attempts.only_threads()))

    def stop(self) -> None:
        self.live.stopping = True
        self.mailbox.send(TICK)

    def halt(self) -> None:
        """The grace period is over."""
        self.live.halted = True
        self.attempts.cut_all()
        self.mailbox.send(TICK)

    def evict(self) -> None:
        """Another actor has the run now."""
        self.tenancy.evicted = True
        self.mailbox.send(LETTERS)

    def crashed(self, error: Exception) -> None:
        if isinstance(error, Crashed):
            self.crashes = min(self.tenancy.run.crashes, self.restart.max_restarts)
            self.attempts.cut_all()
        else:
            _log.error("%r met an error of its own", self, exc_info=error)
            self.crashes += 1
        self.stepper.close()
        self.tenancy.outdated, self.tenancy.releasing = True, False

    async def give_up(self, error: Exception) -> None:
        await self.engine.set_aside(self, error)

    def stopped(self) -> None:
        self.stepper.close()
        self.attempts.close(disowned=self.disowned)
        self._alarm.set(None)
        if not self.over.done():
            self.over.set_result(None)
        self.engine.left(self)
