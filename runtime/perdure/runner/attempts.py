"""Keeps a run's tasks in step with its journal: starts what was dispatched, and stops what nobody wants."""

import asyncio
import contextlib
import contextvars
from collections.abc import Callable

from perdure.agents.call import Call
from perdure.agents.policies import quota
from perdure.agents.toolbox import ToolCode
from perdure.core import calls, timing
from perdure.core.failures import failure
from perdure.core.messages import Late
from perdure.core.operations import Operation, Reason
from perdure.core.reports import TICK, Attempted, EditedKey, Equipped, ReconcileReport, Report
from perdure.core.state import RunState
from perdure.core.status import CODE_REASONS
from perdure.runner.attempt import Attempt
from perdure.runner.limiter import Limiter, Limiters
from perdure.runner.messages import Sender
from perdure.runner.record import RunRecord
from perdure.runner.tasks import Tasks
from perdure.services import Services
from perdure.steps import finding
from perdure.steps.visit import enter
from perdure.stored.reading import Damaged, unpack
from perdure.stored.retry import patiently


class Attempts:
    """A run's attempts. They outlive a restart of its actor, so that a late result is still recorded."""

    def __init__(
        self, services: Services, tasks: Tasks, limiters: Limiters, record: RunRecord, send: Sender
    ) -> None:
        self._services, self._record, self._send = services, record, send
        self._tasks, self._limiters = tasks, limiters
        self._live = record.live
        self._tools: dict[str, tuple[ToolCode, contextvars.Context]] = {}
        self._running: dict[str, Attempt] = {}
        self._untidy: list[Attempt] = []
        self._searches: dict[str, asyncio.Task[None]] = {}
        """The writes of unknown outcome whose tool is being looked for."""
        self._sought: dict[str, int] = {}
        """The writes already searched for, with their `changed` then, so that no search is repeated."""
        self._rekeyed: set[tuple[str, int]] = set()
        """The edited calls, with their `changed`, whose business key has been asked for."""
        self._tickets: dict[str, tuple[asyncio.Task[None], Limiter]] = {}

    def equip(self, id_: str, tool: ToolCode, context: contextvars.Context) -> None:
        """Say which tool makes a call, and in which context variables."""
        self._tools[id_] = tool, context
        self._live.equipped[id_] = tool.limit is not None and not tool.limit.shared
        if tool.limit and tool.limit.shared:
            self._live.quotas[id_] = quota(tool.limit, "calls")

    def forget(self) -> None:
        """The visit has ended."""
        self._tools.clear()
        self._sought.clear()
        self._live.equipped.clear()
        self._live.quotas.clear()
        self._rekeyed.clear()

    def note(self, report: Report) -> None:
        if isinstance(report, ReconcileReport) or (isinstance(report, Attempted) and report.how != "overdue"):
            self._live.running.discard(report.id)
            attempt = self._running.pop(report.id, None)
            if attempt and attempt.tidies:
                self._untidy.append(attempt)
        elif isinstance(report, Equipped) and report.id in self._searches:
            del self._searches[report.id]
            self._live.running.discard(report.id)

    def follow(self, run: RunState, now: float) -> None:
        """After a commit: start dispatched calls, reconcile unknown ones, and cut unwanted ones."""
        live = self._live
        for op in run.unfinished():
            if op.id in live.running:
                continue
            if op.status == "started":
                self._launch(op, now)
            elif op.status == "unknown" and live.admitted and not live.stopping:
                self._settle(run, op, now)
            elif op.intent.once and not op.business_key and op.id in self._tools:
                self._rekey(op)
        entry = live.current(run)
        asked = entry.asks if entry and not entry.ending else ()
        for id_, attempt in list(self._running.items()):
            self._review(run, id_, attempt, id_ in asked)
        if live.queued or any(map(live.equipped.get, run.open)):
            self._queue({op.id for op in calls.startable(run, live, now) if live.equipped[op.id]})

    def committed(self) -> None:
        """The noted reports are now on disk, so run their tools' `after_recorded` hooks."""
        while self._untidy:
            self._untidy.pop().tidy()

    def cut_all(self) -> None:
        for attempt in self._running.values():
            attempt.cut()
        for search in self._searches.values():
            search.cancel()

    def only_threads(self) -> bool:
        """Whether all that still runs is writes in threads, which cannot be stopped."""
        return bool(self._running) and all(a.in_thread and not a.harmless for a in self._running.values())

    def close(self, tell_successor: Callable[[Late], None] | None) -> None:
        for attempt in self._running.values():
            attempt.abandon(tell_successor)
        for search in self._searches.values():
            search.cancel()
        self._queue(set())

    def _review(self, run: RunState, id_: str, attempt: Attempt, asked: bool) -> None:
        """Stop an attempt that is no longer wanted, and forget one whose outcome a person has given."""
        op = run.journal.get(id_)
        if attempt.reconciling:
            wanted = op is not None and op.status == "unknown" and not run.cancelling
        else:
            wanted = asked or not attempt.harmless
        if self._live.halted or not wanted:
            attempt.cut()
        elif op and op.final:
            del self._running[id_]
            self._live.running.discard(id_)
            self._send(TICK)

    def _launch(self, op: Operation, now: float) -> None:
        tool, context = self._tools[op.id]
        if op.status == "started" and op.id in self._tickets:
            del self._tickets[op.id], self._live.queued[op.id]
        limiter = (
            self._limiters.of(tool.limit, self._live.tags) if tool.limit and not tool.limit.shared else None
        )
        self._live.running.add(op.id)
        self._running[op.id] = Attempt(
            self._services, self._tasks, self._record, self._send, op, tool, context.copy(), limiter, now
        )

    def _settle(self, run: RunState, op: Operation, now: float) -> None:
        """For an unknown outcome: find its tool, then reconcile it, or report why that cannot be done."""
        if op.stuck and not (op.stuck.code in CODE_REASONS and timing.refit_due(run, self._live)):
            return
        if op.id not in self._tools and _worth_finding(op):
            if tool := finding.certain(self._services, run, op):
                self.equip(op.id, tool, contextvars.Context())
                self._send(TICK)
            elif self._sought.get(op.id) != op.changed:
                self._sought[op.id] = op.changed
                self._live.running.add(op.id)
                self._searches[op.id] = search = self._tasks.start(self._search(run, op))
                search.add_done_callback(lambda _: self._end_search(search, op))
                return
        if calls.repeatable(run, op) and not op.stuck:
            return
        if (lack := self._lack(run, op)) or op.stuck:
            self._send(Equipped(op.id, lack))
        elif (op.check_at or 0) <= now:
            self._launch(op, now)

    def _rekey(self, op: Operation) -> None:
        """Work out the business key of the arguments as an approver has edited them."""
        tool, context = self._tools[op.id]

        async def work() -> None:
            try:
                large, store = self._record.blobs, self._services.store
                arguments = tool.inputs(await patiently(lambda: unpack(store, op.arguments, large)))[0]
                about = Call(
                    idempotency_key=op.id, attempt=0, run_id=self._record.run_id, deps=self._services.deps
                )
                hash_ = tool.business_key(arguments, about) if tool.once else op.intent.once
                self._send(EditedKey(op.id, (hash_ or "", tool.signature.store(arguments, {})[1].digest)))
            except Exception as error:
                self._send(EditedKey(op.id, error=failure(error)))

        if (op.id, op.changed) not in self._rekeyed:
            self._rekeyed.add((op.id, op.changed))
            self._tasks.start(work(), context.copy())

    def _lack(self, run: RunState, op: Operation) -> Reason | None:
        """Why this process cannot settle an unknown outcome."""
        if op.id not in self._tools and _worth_finding(op):
            return calls.unsettled(op, *finding.lack(op))
        if op.id in self._tools and (calls.repeatable(run, op) or self._tools[op.id][0].reconcile):
            return None
        exhausted = op.intent.effect == "idempotent" and op.exhausted
        why = f"its {op.intent.attempts} attempts are used up" if exhausted else "it has no reconcile"
        return calls.unsettled(op, "unknown_outcome", why)

    async def _search(self, run: RunState, op: Operation) -> None:
        with contextlib.suppress(Damaged):
            tool = await finding.in_this_visit(self._services, enter, run, op)
            if tool and op.id not in self._tools:  # Meanwhile the step may have given it, with its context.
                self.equip(op.id, tool, contextvars.Context())

    def _end_search(self, search: asyncio.Task[None], op: Operation) -> None:
        run = self._record.run
        if search.cancelled():
            self._sought.pop(op.id, None)
        left_to_step = calls.repeatable(run, op) and not op.stuck
        self._send(Equipped(op.id, op.stuck if search.cancelled() or left_to_step else self._lack(run, op)))

    def _queue(self, wanted: set[str]) -> None:
        """Hold a place in the limit's queue for exactly these calls."""
        queued = self._live.queued
        for id_ in queued.keys() - wanted:
            ticket, limiter = self._tickets.pop(id_)
            ticket.cancel()
            if queued.pop(id_):
                limiter.leave(begun=False)
        for id_ in [id_ for id_ in self._record.run.open if id_ not in queued] if wanted else ():
            if id_ in wanted and (limit := self._tools[id_][0].limit):
                limiter = self._limiters.of(limit, self._live.tags)
                queued[id_] = False
                self._tickets[id_] = self._tasks.start(self._wait(id_, limiter)), limiter

    async def _wait(self, id_: str, limiter: Limiter) -> None:
        await limiter.enter(self._record.run.agent, self._live.tags)
        self._live.queued[id_] = True
        self._send(TICK)


def _worth_finding(op: Operation) -> bool:
    """An idempotent call that only its step can make is left to the step."""
    return op.intent.findable and not (op.intent.step_only and op.intent.effect == "idempotent")
