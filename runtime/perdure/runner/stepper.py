"""The actor's side of the step's task: opens entries, answers them, and closes them."""

import asyncio

from perdure.core import matcher, timing
from perdure.core.live import Ask, Entry, Incompatible, Moved, Raised
from perdure.core.operations import REPEATED
from perdure.core.reports import Dropped, Report
from perdure.core.state import RunState
from perdure.errors import Conflict
from perdure.runner.attempts import Attempts
from perdure.runner.messages import Sender
from perdure.runner.record import RunRecord
from perdure.runner.tasks import Tasks
from perdure.services import Services
from perdure.steps.port import TOLD, FromStep, Port, Quiet
from perdure.steps.visit import work
from perdure.working.draft import Draft


class Stepper:
    def __init__(
        self, services: Services, tasks: Tasks, record: RunRecord, send: Sender, attempts: Attempts
    ) -> None:
        self.draft: Draft | None = None
        """The draft of a run that was created a moment ago, which need not be read back."""
        self._services, self._record, self._send, self._attempts = services, record, send, attempts
        self._tasks = tasks
        self._live = record.live
        self._port: Port | None = None
        self._task: asyncio.Task[None] | None = None
        self._told = False
        self._watcher: asyncio.Task[None] | None = None
        self._watching: tuple[int, float] | None = None

    def note(self, message: FromStep) -> tuple[Report, ...]:
        """Record in the entry what the step has sent, and return any report that the rules must see."""
        port, content = message.port, message.content
        if port is not self._port:
            return ()
        entry = port.entry
        entry.saw_news |= port.ran_on_resume
        if type(content) is Moved or type(content) is Raised or type(content) is Incompatible:
            entry.ending = content
            entry.in_step |= port.scope in REPEATED
        elif type(content) is Ask:
            id_ = content.intent.id
            entry.asks[id_] = content
            entry.in_step |= content.intent.scope in REPEATED
            entry.saw_news |= content.fresh != "no"
            entry.claimed.add(id_)
            entry.owed.discard(id_)
            if equipment := port.tools.pop(id_, None):
                self._attempts.equip(id_, *equipment)
        elif isinstance(content, Quiet):
            entry.quiet, self._watching = content.activity == port.activity, None
        elif isinstance(content, Dropped):
            if ask := entry.asks.pop(content.id, None):
                content.name = ask.intent.name
            entry.claimed.discard(content.id)
            return (content,)
        else:
            self._told = True
            return (content,)
        return ()

    def follow(self, run: RunState, now: float) -> None:
        """After a commit: answer the open entry, or else begin the next one if the run may go on."""
        port, live = self._port, self._live
        if port and live.current(run):
            self._answer(run, port)
            self._watch(port, None if port.busy else timing.patience(run, live, port.entry, now))
            return
        moved_on = port is not None and run.visit != port.visit
        if moved_on:
            self._record.blobs.clear()
            if live.equipped:
                self._attempts.forget()
        if not timing.may_enter(run, live):
            self.close()
        elif port and moved_on and port.following and not port.following.done():
            # The same task takes the next step, with the draft that it has just committed.
            if self._watching:
                self._watch(port, None)
            port.following.set_result(self._open(run))
        else:
            draft, self.draft = port.draft if port and moved_on else self.draft, None
            self.close()
            port = self._open(run)
            port.recent, self._record.recent = self._record.recent, ()
            self._task = self._tasks.start(work(port, draft))

    def refuse_spawn(self, child_id: str) -> None:
        assert self._port
        asks = self._port.entry.asks
        id_ = next(id_ for id_, ask in asks.items() if any(child.id == child_id for child in ask.children))
        advice = "Give another run_id=, or leave it out."
        self.refuse(id_, Conflict(f"Cannot spawn a run with the id {child_id!r}: it is taken. {advice}"))

    def refuse(self, id_: str, why: Exception) -> None:
        """The store will not commit what the step has asked for."""
        assert self._port
        del self._port.entry.asks[id_]
        self._port.answer(id_, why)

    def close(self) -> None:
        if port := self._port:
            self._watch(port, None)
            port.close()
        if port and port.following and not port.following.done():
            port.following.set_result(None)
        elif self._task:
            self._task.cancel()
        self._port = self._task = self._live.entry = None
        self._told = False

    def _open(self, run: RunState) -> Port:
        entry = self._live.entry = Entry(run.seq)
        if run.journal:
            entry.owed = matcher.owed(run)
        self._port = Port(self._services, self._record, self._send, entry, self._tasks.loop)
        return self._port

    def _answer(self, run: RunState, port: Port) -> None:
        entry = port.entry
        entry.quiet = False
        if self._told:
            self._told = False
            port.answer(TOLD, None)
        ready = [op for id_ in entry.asks if (op := run.journal.get(id_)) and id_ not in run.open]
        if len(ready) > 1:  # In the order in which they ended, so that a re-entered step sees the same.
            ready.sort(key=lambda op: op.changed)
        for op in ready:
            id_ = op.intent.id
            if id_ not in run.dropped and not matcher.outdated(run, entry, entry.asks[id_], op):
                del entry.asks[id_]
                port.answer(id_, op)
        if port.backlog:
            port.backlog.let_in(run)

    def _watch(self, port: Port, patience: float | None) -> None:
        watching = None if patience is None else (port.activity, patience)
        if watching != self._watching:
            if self._watcher:
                self._watcher.cancel()
            self._watching = watching
            self._watcher = watching and asyncio.create_task(self._wait_for_quiet(port, *watching))

    async def _wait_for_quiet(self, port: Port, activity: int, patience: float) -> None:
        # In real time, even under a manual clock, since we are waiting for the step's code to run.
        await asyncio.sleep(patience)
        for _ in range(timing.SETTLING_SPINS):
            await asyncio.sleep(0)
        self._send(FromStep(port, Quiet(activity)))
