"""One run of a tool or of its reconcile, from its stored arguments to its report."""

import asyncio
import contextvars
import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any

from msgspec import Raw

from perdure.agents.call import Call, attach_store
from perdure.agents.policies import Retry, retries, retry_delay
from perdure.agents.running import calling
from perdure.agents.signature import Function
from perdure.agents.toolbox import ToolCode
from perdure.core.failures import failure
from perdure.core.messages import Late
from perdure.core.operations import ABSENT, Failure, Operation
from perdure.core.reports import Attempted, Begun, ReconcileReport
from perdure.errors import NeverApplied, NotApplied
from perdure.runner.limiter import Limiter
from perdure.runner.messages import Message, Sender
from perdure.runner.record import RunRecord
from perdure.runner.reporter import ToolReporter
from perdure.runner.tasks import Alarm, Tasks
from perdure.runner.threads import awaits_thread
from perdure.services import Services
from perdure.stored.reading import unpack
from perdure.stored.retry import patiently
from perdure.values import blobs

_log = logging.getLogger("perdure.actors")

UNWIND_SECONDS = 10.0
"""How long a call that has been cut may go on, as by catching its cancellation, before it is reported."""

_DEFAULT_RETRY = Retry()
_CUT = Failure("Interrupted", "the call was stopped before it returned")


class Attempt:
    """Runs in a task of its own, so that nothing that happens to the step can cut a write short."""

    def __init__(
        self,
        services: Services,
        tasks: Tasks,
        record: RunRecord,
        send: Sender,
        op: Operation,
        tool: ToolCode,
        context: contextvars.Context,
        limiter: Limiter | None,
        now: float,
    ) -> None:
        """Start the tool, or its reconcile if the operation's outcome is unknown.

        A reconcile queues at `limiter` here. A tool was given its place before it was dispatched.
        """
        self._services, self._record, self._send = services, record, send
        self._tasks = tasks
        self._tool, self._limiter = tool, limiter
        self._intent, self._number = op.intent, op.attempts
        self.reconciling = op.status == "unknown"
        self.harmless = self.reconciling or op.intent.effect == "read"
        """Whether it changes nothing outside, and so can be stopped at any time."""
        self._thread_end: asyncio.Future[Any] | None = None
        settled = op.believe_at is not None and op.believe_at <= now
        self._settled = op.changed if settled else None
        self._in_limiter, self._begun = not self.reconciling, False
        self._stopped_by: Failure | None = None
        self._reporter = ToolReporter(tasks.loop, send, op, record.blobs)
        self._watchdog: Alarm | None = None
        self._reported = False
        self.tidies = False
        """Whether it has succeeded, and its tool has something to do once that is on disk."""
        if not self.harmless:
            self._tasks.writing[op.id] = record.run_id
        self._task = self._tasks.start(self._run(op.arguments, op.started_at), context)

    @property
    def in_thread(self) -> bool:
        return self._thread_end is not None or (self._begun and awaits_thread(self._task))

    def cut(self, why: Failure = _CUT) -> None:
        """Stop it, unless it is a write in a thread: that ends only when its function returns."""
        if self._stopped_by is None and not self._reported and (self.harmless or not self.in_thread):
            self._stopped_by = why
            self._task.cancel()
            self._task.add_done_callback(self._give_up)  # It cannot report if it has not begun.
            self._allow(UNWIND_SECONDS)

    def abandon(self, tell_successor: Callable[[Late], None] | None) -> None:
        """The actor has stopped. Cut the attempt, and tell any new owner of the run how a write ends."""
        self.cut()
        if tell_successor and not self.harmless and not self._reported:
            self._send = functools.partial(self._send_late, tell_successor)
            if self._stopped_by is None:
                self._send(Attempted(self._intent.id, self._number, "overdue"))
        if not self.harmless and self._begun and awaits_thread(self._task):
            self._tasks.spare(self._task)

    def tidy(self) -> None:
        async def work() -> None:
            assert self._tool.after_recorded
            try:
                await self._tool.after_recorded(self._call, self._services.store)
            except Exception as error:
                _log.warning("Could not tidy up after %s: %s", self._tool.name, failure(error).type)

        self._tasks.finishing.add(self._tasks.start(work()))

    async def _run(self, arguments: Raw, started_at: float | None) -> tuple[Any, BaseException | None]:
        services, tool, intent = self._services, self._tool, self._intent
        function = tool.reconcile if self.reconciling else tool.function
        assert function
        outcome: tuple[Any, BaseException | None]
        try:
            if blobs.refers(stored := bytes(arguments)):
                stored = await self._unpack(arguments)
            inputs = tool.inputs(stored)
            if self._limiter and not self._in_limiter:
                await self._limiter.enter(self._record.run.agent, self._record.live.tags)
                self._in_limiter = True
            if (timeout := tool.timeout) is not None:
                # On PostgreSQL another worker may take us for dead. It then counts the timeout from the
                # stored start of the attempt, so we must not run any longer than that.
                if started_at and not (services.store.death_is_certain or self.harmless):
                    timeout -= max(services.clock.now() - started_at, 0)
                    if timeout <= 0:
                        raise TimeoutError(f"{tool.name} timed out before it could begin")
                self._allow(timeout)
            if self._limiter:
                self._limiter.begin()
            self._begun = True
            if tool.limit and tool.limit.shared and tool.limit.calls and not self.reconciling:
                self._send(Begun(intent.id, self._number, services.clock.now()))
            call = Call(
                idempotency_key=intent.id,
                attempt=self._number,
                run_id=self._record.run_id,
                deps=services.deps,
                undoes=intent.undoes,
                reporter=self._reporter,
            )
            attach_store(call, services.store)
            self._call = call
            calling.set(call)
            if function.is_async:
                outcome = await function(call, *inputs), None
            else:
                outcome = await self._in_thread(function, call, inputs)
        except KeyboardInterrupt:
            self._give_up()
            raise
        except BaseException as error:
            outcome = None, error
        self._report(*outcome)
        return outcome

    async def _unpack(self, arguments: Raw) -> bytes:
        return await patiently(lambda: unpack(self._services.store, arguments, self._record.blobs))

    async def _in_thread(
        self, function: Function, call: Call[Any], inputs: Any
    ) -> tuple[Any, BaseException | None]:
        self._thread_end = self._tasks.in_thread(lambda: function(call, *inputs), writing=not self.harmless)
        value, error = await asyncio.shield(self._thread_end)
        self._thread_end = None
        return (await value if inspect.isawaitable(value) else value), error

    def _allow(self, seconds: float) -> None:
        stopwatch = self._services.stopwatch
        self._watchdog = self._watchdog or Alarm(stopwatch, self._time_out)
        self._watchdog.set(stopwatch.now() + seconds)

    def _time_out(self) -> None:
        """The tool's timeout has passed, or the time that it had to unwind after being cut."""
        why = self._stopped_by
        if why is None:
            why = Failure("TimeoutError", f"{self._tool.name} took longer than {self._tool.timeout:g} s")
            self.cut(why)
            if self._stopped_by:
                return
        if self.harmless:  # It has ignored its cancellation, but changes nothing, so stop waiting for it.
            self._give_up()
        else:
            self._send(Attempted(self._intent.id, self._number, "overdue", error=why))

    def _send_late(self, tell: Callable[[Late], None], report: Message) -> None:
        if isinstance(report, Attempted):
            news = Late(report.id, report.attempt, self._services.clock.now(), report.how == "returned")
            if report.how != "overdue":
                news.result, news.error = report.result, report.error
            tell(news)

    def _give_up(self, _: object = None) -> None:
        self._report(None, asyncio.CancelledError())

    def _report(self, value: Any, error: BaseException | None) -> None:
        """Report the outcome to the actor once, even if reading the tool's value or exception raises."""
        if self._reported:
            return
        self._reported = True
        if self._watchdog:
            self._watchdog.set(None)
            self._watchdog = None  # It refers to us, and a cycle would be left to the garbage collector.
        if not self.harmless:
            self._tasks.writing.pop(self._intent.id, None)
        self._reporter.flush()
        # An abandoned thread keeps its place in the limit until it returns.
        if (limiter := self._limiter) and self._thread_end:
            self._thread_end.add_done_callback(lambda _: limiter.leave(begun=True))
        elif limiter and self._in_limiter:
            limiter.leave(begun=self._begun)

        try:
            report = self._outcome(value, error)
        except BaseException as odd:
            report = self._outcome(None, RuntimeError(f"its outcome could not be read: {failure(odd).type}"))
        self._send(report)

    def _outcome(self, value: Any, error: BaseException | None) -> Attempted | ReconcileReport:
        told = (error.__cause__ or error) if isinstance(error, NeverApplied) else error
        result, problem = (
            self._store(value)
            if told is None
            else (ABSENT, self._stopped_by or failure(told, trace=not isinstance(told, NotApplied)))
        )
        id_, number = self._intent.id, self._number
        if self.reconciling:
            nothing = isinstance(error, NotApplied)
            if slip := error is None and problem is not None and (value is None or value is False):
                problem = Failure("TypeError", f"it returned {value}. Raise NotApplied if it finds nothing")
            found = error is None and not slip
            report = ReconcileReport(id_, number, self._settled, found, result, None if nothing else problem)
            report.cut = self._stopped_by is _CUT and not found
            return report
        if error is None:
            self.tidies = self._tool.after_recorded is not None and problem is None
            return Attempted(id_, number, "returned", result, problem)
        return self._verdict(error, problem)

    def _verdict(self, error: BaseException, problem: Failure | None) -> Attempted:
        id_, number, retry = self._intent.id, self._number, self._tool.retry
        proves = self._tool.not_applied
        applied = self._begun and not (isinstance(error, NotApplied) or (proves and proves(error)))
        how: Any = (
            "never_applied" if isinstance(error, NeverApplied) else "raised" if applied else "not_applied"
        )
        if self._stopped_by is _CUT:
            return Attempted(id_, number, "cut" if applied else "not_begun", error=problem)
        error = TimeoutError() if self._stopped_by else error
        backoff = retry_delay(retry or _DEFAULT_RETRY, number, error)
        again = retry is not None and retries(retry, error)
        return Attempted(id_, number, how, ABSENT, problem, backoff, again)

    def _store(self, value: object) -> tuple[Raw, Failure | None]:
        """The result, or why it cannot be kept. Either way the call has happened."""
        try:
            data, _ = self._tool.result.exact(value, f"The result of {self._tool.name}")
        except Exception as error:
            return ABSENT, failure(error)
        return blobs.pack(data, self._record.blobs), None
