"""The one owner of a run: receive, decide, commit, then act on what was committed."""

import asyncio
import logging
import time
from typing import Protocol

from perdure.core import calls, pace
from perdure.core.decide import MAX_INNOCENT_DEATHS, advance, decide, read
from perdure.core.live import Live, Moved
from perdure.core.messages import TICK, Late, Loaded, Report
from perdure.core.state import Outcome, RunState
from perdure.core.turn import Turn
from perdure.runner import clockwatch
from perdure.runner.attempts import Attempts
from perdure.runner.limiter import Gates
from perdure.runner.messages import LETTERS, Message
from perdure.runner.record import Disowned, Tenancy
from perdure.runner.stepper import Stepper
from perdure.runner.tasks import Alarm, Tasks
from perdure.services import Services
from perdure.steps.port import FromStep
from perdure.working.draft import Draft
from perdure_actors import Actor, Restart
from perdure_storage.errors import Exists, Forgotten
from perdure_storage.records import Commit, Stored

_log = logging.getLogger("perdure.actors")


class Crashed(Exception):
    """The run's own crash, already on disk, on its way to the supervisor."""


class Host(Protocol):
    """What an actor tells the process that it lives in."""

    def committed(self, actor: "RunActor", commit: Commit, seconds: float) -> None: ...

    def at_checkpoint(self, actor: "RunActor") -> None:
        """The host may take the actor's slot here, with `dismiss`."""

    def acquit(self, actor: "RunActor") -> None:
        """The run was a suspect, and has made progress."""

    def report_late(self, run_id: str, news: Late, large: dict[str, bytes]) -> None:
        """Tell a run that now has another owner of a write that this process was making."""

    async def set_aside(self, actor: "RunActor", error: Exception) -> None: ...

    def left(self, actor: "RunActor", *, released: bool, unread: bool) -> None:
        """`released`: it gave the run up with a commit. `unread`: the run may still be ours."""


class RunActor(Actor[Message]):
    """Lives while its run has something to do. Unless admitted, it only reads the inbox."""

    def __init__(
        self,
        host: Host,
        services: Services,
        tasks: Tasks,
        gates: Gates,
        run_id: str,
        agent: str,
        restart: Restart,
        stored: Stored | None,
        *,
        admitted: bool,
    ) -> None:
        super().__init__(restart)
        self.run_id, self.agent = run_id, agent
        self.over: asyncio.Future[Outcome | None] = asyncio.get_running_loop().create_future()
        """Set when the run has ended or the actor has gone, to the outcome if the run completed."""
        self._host, self._services, self._tasks = host, services, tasks
        self._live = Live(max_restarts=restart.max_restarts, admitted=admitted)
        self._tenancy = Tenancy(services.store, services.clock, run_id, self._live)
        self._attempts = Attempts(services, tasks, gates, self._tenancy, self.mailbox.send)
        self._stepper = Stepper(services, tasks, self._tenancy, self.mailbox.send, self._attempts)
        self._alarm = Alarm(services.clock, self.look_again)
        self._stored = stored
        self._working = True
        self._disowned = False

    def __repr__(self) -> str:
        return f"<the actor of run {self.run_id!r}>"

    # For the host

    @property
    def admitted(self) -> bool:
        """Whether it has a slot, and so may run the agent's code."""
        return self._live.admitted

    @property
    def deaths(self) -> int:
        """How often the run's process has died since the run last made progress."""
        return self._tenancy.run.deaths

    def dismiss(self) -> None:
        """Its slot has been taken away."""
        self._live.admitted = False

    def seed(self, run: RunState, key: int, draft: Draft) -> None:
        """Begin with a run that was created a moment ago, and need not be read back."""
        self._tenancy.seed(run, key)
        self._stepper.draft = draft

    def notify(self) -> None:
        """The run's inbox may have something new."""
        self.mailbox.send(LETTERS)

    def look_again(self) -> None:
        self.mailbox.send(TICK)

    def has_read(self, position: int) -> bool:
        return self._tenancy.read >= position

    def still_owns(self, owner: int, *, newly_claimed: bool) -> bool:
        """An actor that is releasing its run may yet keep it. Only a new claim proves that it has not."""
        return self._tenancy.owner == owner and not (self._tenancy.releasing and newly_claimed)

    def waits_for_clock(self, now: float) -> bool:
        """Whether it only waits for a retry, a reconcile, a restart or a rate limit, and runs no tool."""
        run = getattr(self._tenancy, "run", None)
        return run is not None and pace.waits_for_clock(run, self._live, now)

    # Receive, decide, commit, act

    async def start(self) -> None:
        tenancy, (stored, self._stored) = self._tenancy, (self._stored, None)
        try:
            if stored:
                tenancy.accept(stored)
            elif tenancy.outdated:
                await tenancy.load()
            running = frozenset(self._tasks.writing.intersection(tenancy.run.open))
            await self._turn([Loaded(tenancy.deaths, self._services.store.death_is_certain, running)])
        except Disowned:
            self._working, self._disowned = False, True
        if not self._working:
            self.mailbox.send(TICK)

    async def handle(self, messages: list[Message]) -> bool:
        if self._working:
            try:
                await self._turn(self._note(messages))
            except Disowned:
                self._working, self._disowned = False, True
        elif LETTERS in messages:
            self.mailbox.send(LETTERS)  # For the engine to find.
        return self._working

    def _note(self, messages: list[Message]) -> list[Report]:
        """Take in what the messages say of things in memory, and return what they say of the run."""
        reports: list[Report] = []
        for message in messages:
            if type(message) is FromStep:
                reports += self._stepper.note(message)
            elif message is LETTERS:
                self._tenancy.outdated = True
            elif not isinstance(message, str | FromStep):
                self._attempts.note(message)
                reports.append(message)
        return reports

    async def _turn(self, reports: list[Report]) -> None:
        tenancy = self._tenancy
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
                self._stepper.refuse_spawn(taken.run_id)
                await tenancy.load()
            except Forgotten as gone:
                self._stepper.refuse(gone.operation, gone)
                await tenancy.load()
            again = True
        if commit:
            self._host.committed(self, commit, time.perf_counter() - began)
        if commit and reports:
            self._attempts.committed()
        if again:
            self.mailbox.send(TICK)
        self._react(turn.now)

    def _decide(self, reports: list[Report], again: bool) -> tuple[Turn, Commit | None]:
        tenancy, live = self._tenancy, self._live
        run, now = tenancy.run, tenancy.as_of if again else self._services.clock.now()
        turn, visit = Turn(run, now, tenancy.blobs), run.visit
        if run.open:
            live.clock = clockwatch.mark(self._services)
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
        if moved:
            self._host.at_checkpoint(self)
        # A retried commit ignores new signals, so keep the run for one more turn to read them, unless we
        # are shutting down.
        tenancy.releasing = pace.may_rest(run, live, now) and (live.stopping or not again)
        wake_at = pace.wake_at(run, live, now) if tenancy.releasing else None
        return turn, tenancy.prepare(turn, moved, wake_at, again)

    def _react(self, now: float) -> None:
        run, live = self._tenancy.run, self._live
        if run.crash:
            raise Crashed
        if run.outcome and run.ended and not self.over.done():
            self.over.set_result(run.outcome if run.outcome.status == "completed" else None)
        if run.open or live.flying or live.queued:
            self._attempts.follow(run, now)
        if run.open or self._alarm.armed:
            self._alarm.set(pace.alarm(run, live, now))
        self._stepper.follow(run, now)
        if live.admitted and (run.hold or run.open) and pace.refit_due(run, live):
            live.refitted = True
            self.mailbox.send(TICK)
        if self._tenancy.deaths > MAX_INNOCENT_DEATHS >= run.deaths:
            self._tenancy.deaths = run.deaths
            self._host.acquit(self)
        # A thread cannot be stopped, so its run stays ours, and the store stays alive until it returns.
        self._working = not (self._tenancy.releasing or (live.halted and self._attempts.only_threads()))

    # Stopping

    def stop(self) -> None:
        self._live.stopping = True
        self.mailbox.send(TICK)

    def halt(self) -> None:
        """The grace period is over."""
        self._live.halted = True
        self._attempts.cut_all()
        self.mailbox.send(TICK)

    def evict(self) -> None:
        """Another actor has the run now."""
        self._tenancy.evicted = True
        self.mailbox.send(LETTERS)

    def crashed(self, error: Exception) -> None:
        if isinstance(error, Crashed):
            self.crashes = min(self._tenancy.run.crashes, self.restart.max_restarts)
            self._attempts.cut_all()
        else:
            _log.error("%r met an error of its own", self, exc_info=error)
            self.crashes += 1
        self._stepper.close()
        self._tenancy.outdated, self._tenancy.releasing = True, False

    async def give_up(self, error: Exception) -> None:
        await self._host.set_aside(self, error)

    def stopped(self) -> None:
        self._stepper.close()
        self._attempts.close(self._tell_successor if self._disowned else None)
        self._alarm.set(None)
        if not self.over.done():
            self.over.set_result(None)
        released = self._tenancy.releasing and not self._disowned
        self._host.left(self, released=released, unread=self._disowned or LETTERS in self.mailbox)

    def _tell_successor(self, news: Late) -> None:
        self._host.report_late(self.run_id, news, self._tenancy.blobs)
