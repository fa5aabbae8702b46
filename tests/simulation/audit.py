"""What must always hold, checked against the file after every transaction and once more at the end."""

import sqlite3
from collections import Counter, defaultdict

import msgspec

from perdure.core import events as e
from perdure.core import fold
from perdure.core.state import RunState
from perdure.core.status import status_row
from perdure.values import notes
from perdure.values.document import split
from simulation.people import OUTSIDER
from simulation.programs import CHANNELS, ONCE, QUEUE, WRITES, Program, herald

_EXPECTED_CRASHES = {"Stumble", "ActorKilled"}
_LONGEST_DELAY = 1000
"""Seconds. More than any retry waits, and less than the clock's larger steps."""


class Audit:
    def __init__(self, sim):
        self._sim = sim
        self._db = sqlite3.connect(sim.path, isolation_level=None)
        self._db.row_factory = sqlite3.Row
        self.rows = {}
        self.runs = {}
        """Each run, folded from its first event with no help from its head."""
        self.events = defaultdict(list)
        self.stopped = set()
        """The runs that had an ancestor for which `cancel()` has returned."""
        self._last_letter = {}
        """The latest time on a run's letters. Each is read as of its own time, not the reader's."""
        self._timed_by = {}
        """The process that set each call's next retry or reconcile."""
        self._began = {}
        """When each call's latest attempt was recorded, by the clock that nobody can set."""
        self._unannounced = Counter()
        """By run and request, or "failed": how many more times it has happened than it has been announced."""

    def close(self):
        self._db.close()

    def lineage(self, run_id):
        origin = self.rows[run_id]["origin"]
        return [run_id, *(self.lineage(origin) if origin else ())]

    def count(self, run_id, *kinds):
        return sum(kind in kinds for _, kind, _ in self.events[run_id])

    def transaction(self, process):
        if not self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs'").fetchone():
            return
        for row in self._db.execute("SELECT * FROM runs").fetchall():
            if (before := self.rows.get(row["id"])) != row:
                self.rows[row["id"]] = row
                self._check_owner(process, before, row)
                self._check_history(process, row)
                self._check_due(process, row)
        self._sim.timetable.check(self._db, self.rows)
        if self._sim.service:
            self._check_queue()
            self._check_notices()

    def _check_notices(self):
        for (run_id, what), count in self._unannounced.items():
            self._sim.require(not count, run_id, f"{what} has {1 - count} notices")

    def _check_queue(self):
        """Each run under way takes a place, unless it has lent that to a child. Later lives are left out."""
        ready = [run for run in self.runs.values() if run.agent == "delegate" and run.started]
        under_way = {run.id for run in ready if not run.ended and not run.waits_for_limit("")}
        under_way -= {
            run_id for run_id in under_way if self.count(run_id, "rollback.started", "run.redriven")
        }
        lenders = {self.rows[run_id]["parent"] for run_id in under_way if self.rows[run_id]["attached"]}
        places = len(under_way - lenders)
        self._sim.require(
            places <= QUEUE.concurrent, None, f"the limit is exceeded: {places} places are held"
        )

    def at_rest(self):
        """Nothing has happened for a while. No wait that a lone worker has timed may have grown."""
        sim = self._sim
        workers = [process for process in sim.processes if process.agents]
        for run_id, run in self.runs.items() if len(workers) == 1 else ():
            if self.rows[run_id]["status"] == "running" or self.rows[run_id]["reason"] == "retry":
                for op in run.unfinished():
                    wait = (op.check_at if op.status == "unknown" else op.due) or 0
                    late = self._timed_by.get(op.id) in workers and wait - sim.loop.wall() > _LONGEST_DELAY
                    sim.require(not late, run_id, f"a wait for {op.intent} has grown with the clock's error")

    def published(self, events):
        for event in events:
            stored = self.events[event.run_id][event.seq - 1 : event.seq]
            there = bool(stored) and stored[0][1] == event.kind
            self._sim.require(there, event.run_id, f"event {event.seq} was published, but is not on disk")

    def sending(self, call):
        """A write is about to go out. A process that is taken for dead may not know it yet."""
        require, run_id = self._sim.require, call.run_id
        if call.deps.doubted:
            return
        owns = self.rows[run_id]["owner"] == call.deps.store.owner
        require(owns, run_id, f"{call.deps} sends a write for a run that it does not own")
        op = self.runs[run_id].journal.get(call.idempotency_key)
        recorded = op and op.status == "started" and op.attempts == call.attempt
        require(recorded, run_id, "a write goes out before its intent is on disk")
        if recorded and op.intent.name in (WRITES["gated"].name, ONCE["gated_once"].name):
            approved = op.request and op.request.id in self._sim.people.approved
            require(approved, run_id, "a gated write goes out with no approval")
            require(op.request.id not in self._sim.people.refused, run_id, "a refused write goes out")

    def _check_owner(self, process, before, row):
        if before is None:
            return
        sim, old, mine = self._sim, before["owner"], process.store.owner
        if old not in (None, mine) and (row["owner"] != old or row["seq"] != before["seq"]):
            robbed = any(
                other.alive and other.store.owner == old and not other.store.lost for other in sim.processes
            )
            sim.require(not robbed, row["id"], f"{process} took or changed a run whose owner is alive")

    def _check_due(self, process, row):
        if not process.agents and not row["owner"] and (row["posted"] > row["read"] or row["seq"] == 1):
            due = row["wake_at"] is not None and row["wake_at"] <= self._sim.loop.wall()
            self._sim.require(due, row["id"], f"{process} has hidden it from the workers")

    def _check_history(self, process, row):
        sim, run_id = self._sim, row["id"]
        run = self.runs.setdefault(run_id, RunState(run_id))
        sql = "SELECT seq, at, kind, body FROM events WHERE run = ? AND seq > ? ORDER BY seq"
        for seq, at, kind, body in self._db.execute(sql, (row["key"], run.seq)):
            sim.require(seq == run.seq + 1, run_id, f"event {run.seq + 1} is missing")
            event = e.decode(kind, body)
            self._check_event(run, kind, event, at)
            fold.apply(run, event, at)
            if isinstance(event, e.Unknown | e.Deferred) and (event.error or event.due is None):
                self._timed_by[event.id] = process
            self.events[run_id].append((seq, kind, event))
            sim.note("event", f"{run_id} {seq} {kind} by {process} {body.decode():.230}")
        for (at,) in self._db.execute("SELECT at FROM inbox WHERE run = ?", (row["key"],)):
            self._last_letter[run_id] = max(at, self._last_letter.get(run_id, 0))
        listed = row["seq"], row["status"], row["step"]
        folded = run.seq, status_row(run).status, run.step
        sim.require(listed == folded, run_id, f"its row says {listed}, but its events give {folded}")

    def _check_event(self, run, kind, event, at):
        sim, require = self._sim, self._sim.require
        if kind == "run.created" and event.agent == herald.name:
            notice = notes.read(split(bytes(event.draft))["state"])
            if notice["kind"] != "parked":
                self._unannounced[notice["run_id"], (notice["request"] or {"id": "failed"})["id"]] -= 1
        elif isinstance(event, e.Requested):
            self._unannounced[run.id, event.request] += 1
        elif isinstance(event, e.Decided):
            require(event.decision.by != OUTSIDER, run.id, "it was decided without the role")
        elif kind == "run.created":
            require(self.rows[run.id]["parent"] not in self.stopped, run.id, "it was spawned after cancel()")
        elif kind == "actor.crashed":
            require(event.error.type in _EXPECTED_CRASHES, run.id, f"its step raised {event.error}")
        elif kind == "timer.succeeded":
            due = max(at, self._last_letter.get(run.id, 0)) >= run.journal[event.id].due
            require(due, run.id, "a timer fired early")
        elif kind == "effect.started":
            require(not (run.ended or run.cancelling), run.id, "a call began after the run was stopped")
            require(run.rollback or not run.paused, run.id, "a call began while the run was paused")
            require(run.id not in self.stopped, run.id, "a call began after cancel() of an ancestor")
            self._began[event.id] = sim.loop.time()
        elif isinstance(event, e.Resolved | e.Reopened) and event.by:
            attempt = run.journal[event.id].attempts
            require(event.by.endswith(f" {attempt}"), run.id, f"{event.by} has settled attempt {attempt}")
        elif isinstance(event, e.Deferred) and run.journal[event.id].status == "unknown":
            settled = sim.loop.time() >= sim.world.settles_at.get(event.id, 0)
            require(settled, run.id, "a reconcile was believed too soon")
        elif isinstance(event, e.Unknown | e.Deferred | e.Failed) and event.error and sim.death_is_certain:
            if "took longer" in event.error.message:
                early = sim.since(self._began[event.id]) < run.journal[event.id].intent.timeout
                require(not early, run.id, "a call timed out early")
        elif isinstance(event, e.RunEnd):
            require(not run.ended, run.id, "it ended twice")
            self._unannounced[run.id, "failed"] += kind == "run.failed"

    async def finish(self, runtime):
        """Compare what each run believes with what the world and the people know."""
        sim = self._sim
        for problem in (await runtime.doctor()).problems:
            sim.require(False, problem.run_id, problem.message)
        for run_id in sim.people.started:
            sim.require(run_id in self.rows, run_id, "its start was acknowledged, and then lost")
        sim.require(not await runtime.pending(), None, "a request has outlived its run")
        for table in ("permits", "once_waiters"):
            for row in self._db.execute(f"SELECT id FROM runs WHERE key IN (SELECT run FROM {table})"):
                sim.require(False, row["id"], f"it has ended, and is still in {table}")
        spawns = Counter()
        for run_id, row in self.rows.items():
            if row["agent"] == herald.name:
                sim.require(row["status"] == "completed", run_id, "a notice was not delivered")
                continue
            run = await runtime.get(run_id)
            snapshot = await run.snapshot()
            program = _program(snapshot.state)
            self._check_outcome(snapshot, program)
            self._check_signals(run_id, program)
            await self._check_writes(run, program)
            last = await run.state_at((await run.checkpoints())[-1].id)
            sim.require(_program(last) == program, run_id, "its state is not that of its last checkpoint")
            spawns[row["parent"], program.label] += 1
        for (parent, label), count in spawns.items():
            allowed = 1 + self.count(parent, "step.abandoned", "rollback.completed") if parent else count
            sim.require(count <= allowed, parent, f"it spawned {label} {count} times")

    def _check_outcome(self, snapshot, program):
        sim, run_id = self._sim, snapshot.id
        if snapshot.status == "cancelled":
            sim.require(snapshot.parent or run_id in sim.people.disliked, run_id, "nobody cancelled it")
        elif snapshot.status == "completed":
            sim.require(snapshot.result == program.label, run_id, f"its result is {snapshot.result}")
        else:
            sim.require(snapshot.reason.code in ("step_failed", "crashed"), run_id, snapshot.reason.message)
        if run_id in sim.people.cancelled:
            heard = self.count(run_id, "run.cancelled")
            sim.require(heard, run_id, "its cancellation was acknowledged, and then lost")

    def _check_signals(self, run_id, program):
        require = self._sim.require
        taken = [
            word
            for kind, _, seen in program.trail
            if kind in ("receive", "drain", "race")
            for word in seen.split()
        ]
        for channel in CHANNELS:
            events = [event for _, kind, event in self.events[run_id] if kind == "signal.received"]
            stored = [event.message_id for event in events if event.name == channel]
            sent = self._sim.people.sent[run_id, channel]
            in_order = stored[: len(sent)] == sent and len(set(stored)) == len(stored)
            require(in_order, run_id, f"it was sent the signals {sent}, but has {stored}")
            mine = [word for word in taken if word.startswith(f"{run_id}+{channel}")]
            if not self.count(run_id, "rollback.completed"):
                require(mine == stored[: len(mine)], run_id, f"of the signals {stored} it took {mine}")

    async def _check_writes(self, run, program):
        require, world = self._sim.require, self._sim.world
        half_undone = self.count(run.id, "rollback.started") > self.count(run.id, "rollback.completed")
        for kind, label, outcome in () if half_undone else program.trail:
            if kind in WRITES and outcome == "yes":
                require(world.times(run.id, label) == 1, run.id, f"it believes in {label}, which is lost")
            elif kind in WRITES:
                require(not world.standing[run.id, label], run.id, f"it has given up {label}, which landed")
        effects = [effect for effect in await run.effects() if effect.effect != "read"]
        confirmed = {effect.id for effect in effects if effect.status in ("succeeded", "compensated")}
        landed = {key for key, (run_id, _) in world.landed.items() if run_id == run.id}
        reused = {effect.id for effect in effects if effect.reused_from}
        require(
            confirmed - reused == landed, run.id, f"the ledger is wrong about {(confirmed - reused) ^ landed}"
        )
        kinds = [kind for _, kind, _ in self.events[run.id] if kind.startswith(("run.", "rollback."))]
        if kinds[-1] == "rollback.completed":
            left = [what for (run_id, what), count in world.standing.items() if run_id == run.id and count]
            require(not left, run.id, f"it was rolled back, but {left} still stand")


def _program(state):
    """A run that ended before a deploy has its state as plain data."""
    return msgspec.convert(state, Program) if isinstance(state, dict) else state
