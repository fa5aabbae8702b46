"""The operator: a client process that decides requests, settles parked runs, prunes and runs errands.

It notes each act in the journal, which is how the audit knows of it. It is never killed.
"""

import asyncio
import contextlib
import time
from datetime import UTC, datetime, timedelta

from perdure import Conflict, NotFound, RequestClosed, Retention, RunEnded, Runtime, Status
from soak import errands, programs
from soak.jobs import job, job_of_write
from soak.setting import PATIENCE_SECONDS
from soak.tools import ROLE

ROUND_SECONDS = 0.4
PRUNE_SECONDS = 5
IN_DOUBT = ("unknown_outcome", "owner_may_live")
KILLED_TOO_OFTEN = ("kills_process", "attempts_exhausted")
UNFINISHED = [status for status in Status if not status.ended]


async def operate(setting):
    async with Runtime(setting.database, keys=setting.keys) as client:
        await Operator(setting, client).work()


def _unless_overtaken():
    """The run may have moved on, or gone, since it was listed. If not, the next round sees it again."""
    return contextlib.suppress(Conflict, NotFound, RequestClosed, RunEnded)


class Operator:
    def __init__(self, setting, client):
        self._setting, self._journal, self._client = setting, setting.journal, client
        self._next_job = 0
        self._errands = {}
        """Each unfinished errand, by its task."""

    async def work(self):
        """Returns once the kills are over and every run has ended."""
        schedule = await self._client.schedule("tick", "tick", {}, every=1, overlap="allow", catch_up=1000)
        self._journal.note("ready")
        async with asyncio.TaskGroup() as self._tasks:
            duties = [self._tasks.create_task(duty()) for duty in (self._keep_attending, self._keep_pruning)]
            while not self._setting.calm.value:
                await asyncio.sleep(ROUND_SECONDS)
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    await self._stop(schedule)
                    while await self._unfinished():
                        await asyncio.sleep(ROUND_SECONDS)
            except TimeoutError:
                self._journal.note("problem", f"These never finished: {await self._unfinished()}")
            for task in [*duties, *self._errands]:
                task.cancel()
        await self._prune()

    async def _stop(self, schedule):
        """Every tick so far is due. Deleting the schedule would skip those that it has yet to catch up on."""
        due, moment = set(), schedule.next_at
        while moment < datetime.now(UTC):
            due.add(programs.tick_write(moment))
            self._journal.note("due", programs.tick_write(moment))
            moment += timedelta(seconds=1)
        while due := due - {entry.subject for entry in self._journal.news() if entry.kind == "wrote"}:
            await asyncio.sleep(ROUND_SECONDS)
        await schedule.delete()

    async def _unfinished(self):
        released = self._setting.released.value
        unstarted = range(min(self._next_job, *self._setting.next_job), released)
        unfinished = [errand.job.run_id for errand in self._errands.values()]
        runs = [*await self._client.list(status=UNFINISHED), *await self._client.list(in_doubt=True)]
        return [*unstarted, *unfinished, *((run.id, run.status, run.reason) for run in runs)]

    async def _keep_attending(self):
        while not self._setting.orphaned():
            self._begin_errands()
            await self._decide_requests()
            await self._see_to_stuck_runs()
            await asyncio.sleep(ROUND_SECONDS)
        raise SystemExit

    def _begin_errands(self):
        while self._next_job < self._setting.released.value:
            if job(self._next_job).errand:
                errand = errands.Errand(self._client, self._journal, job(self._next_job))
                task = self._tasks.create_task(errand.run())
                self._errands[task] = errand
                task.add_done_callback(self._errands.pop)
            self._next_job += 1

    async def _decide_requests(self):
        held = {errand.job for errand in self._errands.values() if errand.holds_approval}
        for request in await self._client.pending(approvers=ROLE):
            what = request.arguments["what"]
            self._journal.note("saw", what, f"notice request {request.run_id} {request.id}")
            if (owner := job_of_write(what)) in held:
                continue
            with _unless_overtaken():
                run = await self._client.get(request.run_id)
                if not owner.denied:
                    self._journal.note("approving", what)
                await (run.deny if owner.denied else run.approve)(request.id, roles=[ROLE])
                self._journal.note("counted", "denials" if owner.denied else "approvals")

    async def _see_to_stuck_runs(self):
        parked = await self._client.list(status=["needs_attention", "failed"])
        cancelled = await self._client.list(status="cancelled", in_doubt=True)
        for listed in [*parked, *cancelled]:
            with _unless_overtaken():
                run = await self._client.get(listed.id)
                if listed.status == "cancelled" or listed.reason.code in IN_DOUBT:
                    await self._resolve(run)
                elif listed.reason.code in KILLED_TOO_OFTEN:
                    await run.redrive()
                    self._journal.note("counted", "redrives")
                else:
                    self._journal.note("problem", f"{listed.id} is {listed.status}: {listed.reason}")

    async def _resolve(self, run):
        for effect in await run.effects():
            if effect.status == "unknown":
                found = self._journal.find(effect.id)
                verdict = {"result": found} if found else {"applied": False}
                await run.resolve(effect.id, attempt=effect.attempts, **verdict)
                self._journal.note("counted", "resolves")

    async def _keep_pruning(self):
        while True:
            await asyncio.sleep(PRUNE_SECONDS)
            await self._prune()

    async def _prune(self):
        """It spares whatever has ended since the oldest errand began, which that errand may need."""
        for problem in (await self._client.doctor()).problems:  # Before the evidence goes.
            if "rekey has not finished" not in str(problem):  # That is a fault only once the soak is over.
                self._journal.note("problem", f"The doctor says: {problem}")
        now = time.monotonic()
        age = now - min((errand.began for errand in self._errands.values()), default=now) + 1
        report = await self._client.prune(Retention(payloads=age, runs=age + 1))
        for _ in range(report.runs):
            self._journal.note("counted", "pruned runs")
