"""Users and operators. They work through any live process, and say everything again when in doubt."""

import asyncio
import contextlib
from collections import defaultdict

import msgspec

from perdure import Budget, Conflict, NotAllowed, NotFound, RequestClosed, RunEnded, StorageError
from perdure.core.status import parked
from simulation.programs import CHANNELS, ROLE, herald, interpreter, random_family, random_program
from simulation.world import receipt

OUTSIDER = "an outsider"
_TO_RESOLVE = {"unknown_outcome", "owner_may_live"}
_TO_REDRIVE = {"attempts_exhausted", "reconcile_failed", "kills_process", "rollback_failed"}


class People:
    def __init__(self, sim):
        self._sim, self._random, self._audit = sim, sim.random, sim.audit
        self.busy = {}
        """What is being done for each run. One thing at a time, so that its order is known."""
        self.started, self.cancelled, self.refused = set(), set(), set()
        self.sent = defaultdict(list)
        """Those four hold what was acknowledged, and the next two what was attempted."""
        self.approved, self.disliked = set(), set()
        self._forked, self._rolled_back, self._retried = set(), set(), set()
        self._stale = []
        """Commands that were right when they were thought of, and have not been sent yet."""

    def start(self, run_id):
        if self._random.random() < self._sim.weather.deep_families:
            program = random_family(self._random, run_id, generations=self._random.randint(3, 5))
        else:
            program = random_program(self._random, run_id, service=self._sim.service)
        budget = Budget(tool_calls=self._random.randint(1, 6)) if self._random.random() < 0.15 else None

        async def start():
            await self._insist(
                lambda runtime: runtime.start(interpreter, program, run_id=run_id, budget=budget)
            )
            self.started.add(run_id)

        self._begin(run_id, start())

    def keep_schedule(self, storm_over):
        self._begin("the schedule", self._sim.timetable.keep(self._insist, storm_over))

    def attend(self):
        """Give some of the runs what they are waiting for."""
        for stale in self._stale:
            op, attempts, send = stale
            asked_again = op.attempts > attempts and op.stuck  # When it would do most harm.
            if asked_again or self._random.random() < 0.01:
                self._stale.remove(stale)
                self._begin(send, send())
                return  # So that it arrives before a fresh one.
        for run_id, run in self._audit.runs.items():
            row = self._audit.rows[run_id]
            free = run_id not in self.busy and row["posted"] == row["read"]
            if free and self._random.random() < 0.5 and (remedy := self._remedy(run)):
                self._begin(run_id, remedy)

    def meddle(self):
        """Do to some run what it is not waiting for."""
        runs = [run.id for run in self._audit.runs.values() if run.agent != herald.name]
        if free := [run_id for run_id in runs if run_id not in self.busy]:
            run = self._audit.runs[self._random.choice(free)]
            whim = getattr(self, f"_{self._random.choice(self._sim.weather.whims)}")
            self._begin(run.id, whim(run))

    def _remedy(self, run):
        unfinished = run.unfinished()
        if stuck := [op for op in unfinished if op.stuck and op.stuck.code in _TO_RESOLVE]:
            return self._resolve(run, stuck[0])
        if run.ended:
            if doubtful := [op for op in unfinished if op.stuck]:
                return self._resolve(run, doubtful[0])
            crashed = run.outcome.reason.code == "crashed"
            return self._command(run, "redrive") if crashed and self._may_redrive(run) else None
        if reason := parked(run):
            return self._unpark(run, reason)
        if run.paused and not run.rollback:
            return self._command(run, "resume")
        for op in self._random.sample(unfinished, len(unfinished)):
            if op.undecided:
                return self._decide(run, op)
            if op.intent.kind == "receive":
                return self._signal(run, op.intent.accepts[0])
        return None

    def _may_redrive(self, run):
        """An original that goes on may repeat what its fork has written meanwhile."""
        return run.id not in self._forked and not self._audit.rows[run.id]["parent"]

    async def _unpark(self, run, reason):
        if reason.code == "budget_exceeded":
            root = run
            while parent := self._audit.rows[root.id]["parent"]:
                root = self._audit.runs[parent]
            if root.budget:
                await self._command(root, "set_budget", None)
        elif reason.code == "diverged" and (
            run.origin or any(write.strict or write.partial for write in run.inherited)
        ):
            originals = [self._audit.runs[run_id] for run_id in self._audit.lineage(run.id)[1:]]
            if all(original.ended and not original.open for original in originals):
                await self._command(run, "redrive", accept_divergence=run.id in self._retried)
                self._retried.add(run.id)
        else:
            self._sim.require(reason.code in _TO_REDRIVE, run.id, f"it has parked: {reason}")
            await self._command(run, "redrive")

    async def _resolve(self, run, op):
        world = self._sim.world
        if world.callers(op.id) or self._sim.since(self._sim.last_cut) < 2:
            return  # The worker that sent it may still be at it.
        world.land(op.id)
        landed = world.landed.get(op.id)
        verdict = {"result": receipt(landed[1])} if landed else {"applied": False}
        verdict |= {"attempt": op.attempts, "by": f"a judge of attempt {op.attempts}"}

        async def resolve():
            with contextlib.suppress(NotFound):  # Its visit has ended.
                await self._command(run, "resolve", op.id, **verdict)

        self._perhaps_again(op, resolve)
        await resolve()

    def _perhaps_again(self, op, send):
        if self._random.random() < self._sim.weather.stale_commands:
            self._stale.append((op, op.attempts, send))

    async def _decide(self, run, op):
        request = op.request.id
        if self._sim.service and self._random.random() < 0.5:
            verdict = ("answer", request, "") if op.intent.kind == "question" else ("approve", request)
            with contextlib.suppress(NotAllowed):
                await self._command(run, *verdict, by=OUTSIDER, roles=self._random.choice([[], ["sales"]]))
        if op.intent.kind == "question":
            question = msgspec.json.decode(op.intent.arguments)["question"]
            await self._command(run, "answer", request, question, roles=[ROLE])
            return
        verdicts = self._random.choice([["approve"]] * 4 + [["deny"], ["approve", "revoke"]])
        for verdict in verdicts:
            if verdict == "approve":
                self.approved.add(request)
            if await self._command(run, verdict, request, roles=[ROLE]) and verdict != "approve":
                self.refused.add(request)
        if "approve" in verdicts:
            self._perhaps_again(op, lambda: self._command(run, "approve", request, roles=[ROLE]))

    # Whims

    async def _signal(self, run, channel=None):
        channel = channel or self._random.choice(CHANNELS)
        sent = self.sent[run.id, channel]
        word = f"{run.id}+{channel}+{len(sent)}"
        if self._random.random() < 0.4:
            await self._request(run, channel, word)
        if await self._command(run, "send", channel, word, message_id=word):
            sent.append(word)
            if self._random.random() < self._sim.weather.duplicates:
                old = self._random.choice(sent)
                await self._command(run, "send", channel, old, message_id=old)

    async def _request(self, run, channel, word):
        with contextlib.suppress(StorageError, RunEnded, TimeoutError):
            handle = await (await self._runtime()).get(run.id)
            reply = await handle.request(channel, word, message_id=word, timeout=0.5)
            # A reply to a plain signal goes to the latest request that has none.
            signals = [event for _, kind, event in self._audit.events[run.id] if kind == "signal.received"]
            plain = {signal.message_id for signal in signals if not signal.wants_reply}
            self._sim.require(reply in {word, *plain}, run.id, f"the request {word} got the reply {reply}")

    async def _pause(self, run):
        await self._command(run, "pause")

    async def _crash(self, run):
        await self._command(run, "crash")

    async def _interrupt(self, run):
        await self._command(run, "interrupt")

    async def _cancel(self, run):
        self.disliked.add(run.id)
        await self._command(run, "cancel")
        self._audit.stopped.update(self._descendants(run.id))
        if not run.outcome:
            self.cancelled.add(run.id)

    def _descendants(self, run_id):
        """Those that are attached. A rollback gives a run a new life, so the line ends at one."""
        for child, row in self._audit.rows.items() if run_id not in self._rolled_back else ():
            if row["parent"] == run_id and row["attached"] and child not in self._rolled_back:
                yield from (child, *self._descendants(child))

    async def _fork(self, run):
        if run.id in self._rolled_back or self._audit.rows[run.id]["parent"]:
            return
        self._forked.add(run.id)
        marks = [seq for seq, _, event in self._audit.events[run.id] if hasattr(event, "base")]
        run_id = f"fork{len(self._audit.runs)}-of-{run.id}"
        if await self._command(run, "fork", self._random.choice(marks), run_id=run_id):
            self.started.add(run_id)

    async def _rollback(self, run):
        if run.id not in self._forked and not run.origin and (run.ended or run.paused):
            self._rolled_back.add(run.id)
            self._audit.stopped.discard(run.id)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._command(run, "rollback")

    # Getting through

    def _begin(self, run_id, work):
        self.busy[run_id] = self._sim.spawn(work)
        self.busy[run_id].add_done_callback(lambda _: self.busy.pop(run_id))

    async def _command(self, run, verb, *arguments, **options):
        """Whether it was acknowledged, rather than refused."""

        async def command(runtime):
            await getattr(await runtime.get(run.id), verb)(*arguments, **options)

        self._sim.note("command", f"{run.id} {verb} {arguments}")
        try:
            await self._insist(command)
        except (Conflict, RequestClosed, RunEnded):
            return False
        return True

    async def _insist(self, command):
        while True:
            with contextlib.suppress(StorageError):
                await command(await self._runtime())
                if self._random.random() >= self._sim.weather.duplicates:
                    return
            await asyncio.sleep(self._random.uniform(0, 0.1))

    async def _runtime(self):
        while not (runtimes := [process.runtime for process in self._sim.processes if process.runtime]):
            await asyncio.sleep(0.1)
        return self._random.choice(runtimes)
