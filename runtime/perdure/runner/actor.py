"""The one owner of a run: receive, decide, commit, then act on what was committed."""

import asyncio
import functools
import logging
import time
from collections.abc import Mapping
from typing import Protocol

from perdure.core import calls, timing
from perdure.core.decide import MAX_INNOCENT_DEATHS, advance, decide, read
from perdure.core.live import Live, Moved
from perdure.core.messages import Late
from perdure.core.reports import TICK, Attempted, Loaded, Report
from perdure.core.state import Outcome, RunState
from perdure.core.turn import Turn
from perdure.runner import clockwatch
from perdure.runner.attempts import Attempts
from perdure.runner.limiter import Limiters
from perdure.runner.messages import INBOX, Message
from perdure.runner.record import Disowned, RunRecord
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
    """Raised once a step's crash is on disk, so that the supervisor restarts the actor."""


class Host(Protocol):
    """What an actor tells the process that it lives in."""

    def committed(self, actor: "RunActor", commit: Commit, seconds: float) -> None: ...

    def at_checkpoint(self, actor: "RunActor") -> None:
        """The host may take the actor's slot here, with `dismiss`."""

    def acquit(self, actor: "RunActor") -> None:
        """The run was a suspect, and has made progress."""

    def report_late(self, run_id: str, news: Late, large: dict[str, bytes]) -> None:
        """Post news of a write that this process was making to a run that now has another owner."""

    async def set_aside(self, actor: "RunActor", error: Exception) -> None: ...

    def left(self, actor: "RunActor", *, released: bool, unread: bool) -> None:
        """The actor has stopped.

        `released`: its last commit gave up ownership. `unread`: it may have missed a command, so the host
        must check whether the run is still ours and needs a new actor.
        """


class RunActor(Actor[Message]):
    """Lives while its run has something to do. Unless admitted, it only reads the inbox."""

    def __init__(
        self,
        host: Host,
        services: Services,
        tasks: Tasks,
        limiters: Limiters,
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
        if code := services.registry.newest.get(agent):
            self._live.queue = code.queue
        self._record = RunRecord(services.store, services.clock, run_id, self._live, tasks.writing)
        self._attempts = Attempts(services, tasks, limiters, self._record, self.mailbox.send)
        self._stepper = Stepper(services, tasks, self._record, self.mailbox.send, self._attempts)
        self._alarm = Alarm(services.clock, functools.partial(self.mailbox.send, TICK))
        self._stored = stored
        self._working = True
        self._times_calls = False
        """Whether a call may have a retry or a reconcile to time. Until then the clock is not watched."""
        self._disowned = False

    def __repr__(self) -> str:
        return f"<the actor of run {self.run_id!r}>"

    # For the host

    @property
    def admitted(self) -> bool:
        """Whether it has a slot, and so may run the agent's code."""
        return self._live.admitted

    @property
    def tags(self) -> Mapping[str, str]:
        return self._live.tags

    @property
    def deaths(self) -> int:
        """How often the run's process has died since the run last made progress."""
        return self._record.run.deaths

    def dismiss(self) -> None:
        """Its slot has been taken away."""
        self._live.admitted = False

    def seed(self, run: RunState, key: int, draft: Draft, tags: Mapping[str, str]) -> None:
        """Begin with a run that was created a moment ago, and need not be read back."""
        self._record.seed(run, key, tags)
        self._stepper.draft = draft

    def notify(self) -> None:
        """The run's inbox may have something new."""
        self.mailbox.send(INBOX)

    def look_again(self) -> None:
        self.mailbox.send(TICK)

    def has_read(self, position: int) -> bool:
        return self._record.read >= position

    def still_owns(self, owner: int, *, newly_claimed: bool) -> bool:
        """Whether this actor can go on with the run, or must be replaced.

        A commit that releases the run can be refused, so an actor that is releasing counts as the owner
        unless the run has been claimed anew.
        """
        return self._record.owner == owner and not (self._record.releasing and newly_claimed)

    def waits_for_clock(self, now: float) -> bool:
        """Whether it only waits for a retry, a reconcile, a restart or a rate limit, and runs no tool."""
        run = getattr(self._record, "run", None)
        return run is not None and timing.waits_for_clock(run, self._live, now)

    # Receive, decide, commit, act

    async def start(self) -> None:
        record, (stored, self._stored) = self._record, (self._stored, None)
        try:
            if stored:
                record.accept(stored)
            elif record.outdated:
                await record.load()
            self._times_calls |= bool(record.run.open)
            running = frozenset(self._tasks.writing.keys() & record.run.open)
            await self._turn([Loaded(record.deaths, self._services.store.death_is_certain, running)])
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
        elif INBOX in messages:
            self.mailbox.send(INBOX)  # Leave it in the mailbox, so that `stopped` reports it as unread.
        return self._working

    def _note(self, messages: list[Message]) -> list[Report]:
        """Update what is only in memory, and return the reports that the rules must decide on."""
        reports: list[Report] = []
        for message in messages:
            if type(message) is FromStep:
                reports += self._stepper.note(message)
            elif message is INBOX:
                self._record.has_mail = True
            elif not isinstance(message, str | FromStep):
                self._attempts.note(message)
                self._times_calls |= type(message) is Attempted and message.how != "returned"
                reports.append(message)
        return reports

    async def _turn(self, reports: list[Report]) -> None:
        """Decide, commit, then act. If the commit is refused, decide again on the reloaded run."""
        record = self._record
        if record.outdated or record.has_mail:
            await record.load()
        again = False
        while True:
            now = record.as_of if again else self._services.clock.now()
            commit = self._decide(reports, now, again)
            began = time.perf_counter()
            try:
                if commit is None or await record.commit(commit):
                    break
            except Exists as taken:
                await record.load()  # First, or the step would find in the journal what was refused.
                self._stepper.refuse_spawn(taken.run_id)
            except Forgotten as gone:
                await record.load()
                self._stepper.refuse(gone.operation, gone)
            again = True
        if commit:
            self._host.committed(self, commit, time.perf_counter() - began)
        if commit and reports:
            self._attempts.committed()
        if again:
            self.mailbox.send(TICK)
        if commit and commit.extras and commit.extras.keys:  # The answer is in the inbox already.
            self.notify()
        self._react(now)

    def _decide(self, reports: list[Report], now: float, again: bool) -> Commit | None:
        record, live, run = self._record, self._live, self._record.run
        turn, visit = Turn(run, now, record.blobs), run.visit
        if run.open and self._times_calls:
            live.clock = clockwatch.mark(self._services)
            turn.take(calls.retime(run, live, now))
        loaded = bool(reports) and type(reports[0]) is Loaded
        if loaded:  # It comes alone, and before the commands: they may be about what it finds lost.
            turn.take(decide(run, live, reports[0], now))
        for unread in record.unread:
            turn.take(read(run, unread))
        for report in () if loaded else reports:
            turn.take(decide(run, live, report, now))
        turn.take(advance(run, live, now))
        ending = live.entry and live.entry.ending
        moved = ending if run.visit != visit and isinstance(ending, Moved) else None
        if moved:
            self._host.at_checkpoint(self)
        # A retried commit ignores new signals, so keep the run for one more turn to read them, unless we
        # are shutting down.
        record.releasing = timing.may_rest(run, live, now) and (live.stopping or not again)
        wake_at = timing.wake_at(run, live, now) if record.releasing else None
        return record.prepare(turn, moved, wake_at, again)

    def _react(self, now: float) -> None:
        """Act on what is now on disk: start tools, set the alarm, and answer or enter the step."""
        run, live = self._record.run, self._live
        if run.crash:
            raise Crashed
        if run.outcome and run.ended and not self.over.done():
            self.over.set_result(run.outcome if run.outcome.status == "completed" else None)
        if run.open or live.running or live.queued:
            self._attempts.follow(run, now)
        all_running = len(run.open) <= len(live.running) and live.running.issuperset(run.open)
        if self._alarm.armed or not all_running:
            self._alarm.set(timing.alarm(run, live, now))
        self._stepper.follow(run, now)
        if live.admitted and (run.hold or not all_running) and timing.refit_due(run, live):
            live.refitted = True
            self.mailbox.send(TICK)
        if self._record.deaths > MAX_INNOCENT_DEATHS >= run.deaths:
            self._record.deaths = run.deaths
            self._host.acquit(self)
        # At shutdown, leave without releasing a run whose write is still in a thread. We keep the store's
        # lock until the thread returns, so no other worker reconciles the write while it runs.
        self._working = not (self._record.releasing or (live.halted and self._attempts.only_threads()))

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
        self._record.evicted = True
        self.mailbox.send(INBOX)

    def crashed(self, error: Exception) -> None:
        if isinstance(error, Crashed):
            self.crashes = min(self._record.run.crashes, self.restart.max_restarts)
            self._attempts.cut_all()
        else:
            _log.error("%r failed in Perdure's own code", self, exc_info=error)
            self.crashes += 1
        self._stepper.close()
        self._record.outdated, self._record.releasing = True, False

    async def give_up(self, error: Exception) -> None:
        await self._host.set_aside(self, error)

    def stopped(self) -> None:
        self._stepper.close()
        self._attempts.close(self._tell_successor if self._disowned else None)
        self._alarm.set(None)
        if not self.over.done():
            self.over.set_result(None)
        released = self._record.releasing and not self._disowned
        self._host.left(self, released=released, unread=self._disowned or INBOX in self.mailbox)

    def _tell_successor(self, news: Late) -> None:
        self._host.report_late(self.run_id, news, self._record.blobs)
