"""One seed: a storm in which safety is checked throughout, then a calm in which every run must end."""

import asyncio
import logging
import math
import random
import tempfile
import traceback
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from simulation.audit import Audit
from simulation.machines import Process
from simulation.people import People
from simulation.programs import DELEGATES, QUEUED_DELEGATES, WEEK
from simulation.timetable import Timetable
from simulation.virtual import Spinning, VirtualLoop, repeatable
from simulation.world import World

TICK = 0.1
STORM_TICKS = 60
STALL_TICKS = 300
"""In the calm, this long with no new event means that a run is stuck."""
CALM_TICKS = 5000
WHIMS = ("signal", "pause", "crash", "interrupt", "cancel", "fork", "rollback")


@dataclass(frozen=True)
class Weather:
    """The odds of each kind of trouble. The first group is for each operation, the second for each tick."""

    latency: float = 0.001
    stalls: float = 0
    deaths: float = 0
    failed_commits: float = 0
    failed_reads: float = 0
    flaky_tools: float = 0
    duplicates: float = 0
    cuts: float = 0

    kills: float = 0
    shutdowns: float = 0
    outages: float = 0
    jumps: float = 0
    meddling: float = 0
    whims: tuple[str, ...] = WHIMS
    deploys: float = 0
    clock_steps: float = 0

    deep_families: float = 0
    """For each run that is started."""
    stale_commands: float = 0
    """For each verdict and approval: that a second person gives it too, much later."""
    client_clock_error: float = 0
    """In seconds, for a process that executes no agents."""
    scheduled: bool = False
    """Whether a schedule ticks."""
    service: bool = False
    """Whether there are shared limits, a queue, business keys, notices, and people who lack a role."""

    @classmethod
    def drawn(cls, random):
        def odds(most):
            return random.choice([0, most / 4, most])

        return cls(
            random.choice([0.0002, 0.002, 0.01]),
            *map(odds, (0.004, 0.03, 0.1, 0.03, 0.25, 0.4)),
            random.choice([0, 0, 0, 0, 0.01, 0.2]),
            *map(odds, (0.06, 0.08, 0.03, 0.06, 0.8)),
            tuple(random.sample(WHIMS, random.randint(1, len(WHIMS)))),
            *map(odds, (0.08, 0.2, 0.8, 1)),
            random.choice([0, -3600, 3600]),
            scheduled=(kind := random.random()) < 0.25,
            service=0.125 < kind < 0.625,
        )


class Violation(AssertionError):
    """Its message shows the end of one run's history, and its `log` holds all that happened."""

    def __init__(self, sim):
        super().__init__(sim.report())
        self.log = sim.log


class Simulation:
    def __init__(self, seed, path, loop, weather):
        self.seed, self.path, self.loop = seed, path, loop
        self.random = random.Random(seed)
        self.weather = replace(Weather.drawn(self.random), **weather)
        self.death_is_certain = not self.weather.cuts
        """If not, the runtimes take the care that they take on PostgreSQL."""
        self.service = self.weather.service
        self.delegates = QUEUED_DELEGATES if self.service else DELEGATES
        self.outage_ends = 0.0
        self.last_cut = self.last_jump = -math.inf
        self.version = 1
        """Of the children's agent, in each process that starts from now on."""
        self.processes = []
        self.log = []
        self.tally = Counter()
        self.violation = None
        self.audit, self.world = Audit(self), World(self)
        self.people, self.timetable = People(self), Timetable(self)
        self._over = False

    def note(self, kind, text):
        self.tally[kind] += 1
        self.log.append(f"{self.loop.time():9.4f} {kind:8} {text}")

    def require(self, holds, run_id, problem):
        """Keep the first violation. Raising here would only look like a fault to the code under test."""
        if not holds and not self.violation:
            self.note("VIOLATED", f"{run_id} {problem}")
            self.violation = run_id, problem, len(self.log)

    def since(self, moment):
        return self.loop.time() - moment

    def spawn(self, work):
        def ended(task):
            if not task.cancelled() and (error := task.exception()):
                self.require(False, None, "".join(traceback.format_exception(error)))

        task = self.loop.create_task(work)
        task.add_done_callback(ended)
        return task

    async def run(self):
        roles = ["worker", *self.random.choice([[], ["worker"], ["client"], ["worker", "client"]])]
        hosts = [self.spawn(self._host(letter, role)) for letter, role in zip("ABC", roles, strict=False)]
        storm_over = asyncio.Event()
        if self.weather.scheduled:
            self.people.keep_schedule(storm_over)
        await self._storm()
        storm_over.set()
        self.note("calm", "")
        self.weather, self.outage_ends = Weather(self.weather.latency), 0.0
        await self._calm()
        if not self.violation:
            await self.audit.finish(next(p.runtime for p in self.processes if p.runtime and p.agents))
        self._over = True
        for task in self.people.busy.values():
            task.cancel()
        for process in self.processes:
            process.kill("at the end") if self.violation else process.stop()
        _, left = await asyncio.wait(hosts, timeout=60)
        self.require(not left, None, "a runtime does not close")

    async def _host(self, letter, role):
        """Keep a process up."""
        while not self._over:
            self.tally[letter] += 1
            self.processes.append(process := Process(self, f"{letter}{self.tally[letter]}", role))
            await process.live()
            self.processes.remove(process)
            await asyncio.sleep(self.random.choice([0, 0.01, 0.3]))

    async def _storm(self):
        random, weather = self.random, self.weather
        starts = Counter(random.randrange(STORM_TICKS // 2) for _ in range(random.randint(1, 4)))
        for tick in range(STORM_TICKS):
            await asyncio.sleep(random.uniform(0, 2 * TICK))
            if self.violation:
                return
            for n in range(starts[tick]):
                self.people.start(f"run{tick}{'abcd'[n]}")
            self.people.attend()
            if random.random() < weather.meddling:
                self.people.meddle()
            if up := [process for process in self.processes if process.runtime]:
                if random.random() < weather.kills:
                    random.choice(up).kill("at random")
                elif random.random() < weather.shutdowns:
                    random.choice(up).stop()
                elif random.random() < weather.cuts / 2:
                    random.choice(up).cut_off()
            if random.random() < weather.outages:
                self.outage_ends = self.loop.time() + random.uniform(0, 1)
            if random.random() < weather.jumps:
                self._jump(random.choice([-3600, -1, 1, 3600, WEEK]))
            if random.random() < weather.clock_steps and self.death_is_certain:  # Or clocks must be steady.
                self._step_clock(random.choice([-3600, -1, 1, 3600]))
            if random.random() < weather.deploys:
                self._deploy()

    async def _calm(self):
        """No process is restarted from here on, so a run that a live one has dropped stays dropped."""
        events, idle = 0, 0
        for _ in range(CALM_TICKS):
            await asyncio.sleep(TICK)
            unsettled = self._unsettled()
            ready = any(process.runtime and process.agents for process in self.processes)
            if self.violation or (ready and not unsettled and not self.people.busy):
                return
            self.people.attend()
            events, idle = self.tally["event"], idle + 1 if events == self.tally["event"] else 0
            if idle == STALL_TICKS:
                break
            if idle % 10 == 5:
                self.audit.at_rest()
                self._jump(WEEK)
        run_id = next(iter(unsettled or self.people.busy), None)
        rows = {
            id_: tuple(self.audit.rows[id_][c] for c in ("status", "reason", "owner")) for id_ in unsettled
        }
        self.require(False, run_id, f"it never settles: {rows}")

    def _unsettled(self):
        """Newest first, since a parent is mostly stuck on its child."""
        runs = self.audit.runs
        return [
            run_id
            for run_id, row in reversed(self.audit.rows.items())
            if not runs[run_id].ended or runs[run_id].open or row["owner"] or row["posted"] > row["read"]
        ]

    def _deploy(self):
        if self.version + 1 in DELEGATES:
            self.version += 1
            self.note("deploy", self.version)
            for process in self.processes:
                process.kill("in a deploy") if self.random.random() < 0.3 else process.stop()

    def step_clock_while_settling(self, process):
        """Chance alone seldom puts a step there, and still more seldom a change of owner too."""
        if self.random.random() < self.weather.clock_steps and self.death_is_certain:
            self._step_clock(3600)
            if self.random.random() < self.weather.kills * 5:
                process.kill("after a step of the clock")

    def _jump(self, seconds):
        """Time passes at once, for the world too."""
        if self._step_clock(seconds):
            self.world.land_all()

    def _step_clock(self, seconds):
        """Whether it was done. Near a lost session only a timeout stops the old owner, so it is not."""
        if self.since(self.last_cut) < 5:
            return False
        self.last_jump = self.loop.time()
        self.note("clock", seconds)
        self.loop.offset += seconds
        return True

    def report(self):
        run_id, problem, end = self.violation
        general = ("death", "shutdown", "cut", "clock", "deploy", "calm", "fault", "VIOLATED")
        lines = [line for line in self.log[:end] if f" {run_id} " in line or line.split()[1] in general]
        return "\n".join(
            [
                f"Seed {self.seed}, run {run_id}: {problem}",
                f"Rerun it with: PERDURE_SEEDS={self.seed} pytest tests/simulation -k test_a_seed",
                *(lines if run_id else self.log[:end])[-60:],
            ]
        )


def simulate(seed, **weather):
    """The finished simulation, or `Violation`. The seed draws whatever weather is not given."""
    loop = VirtualLoop()
    errors = logging.Handler(logging.ERROR)
    errors.emit = lambda record: sim.require(False, None, logging.Formatter().format(record))
    logger = logging.getLogger("perdure")
    level = logger.level
    with tempfile.TemporaryDirectory() as folder, repeatable(loop, random.Random(f"ids {seed}")):
        sim = Simulation(seed, Path(folder, "runs.db"), loop, weather)
        loop.set_exception_handler(lambda _, context: sim.require(False, None, _shown(context)))
        logger.addHandler(errors)
        logger.setLevel(logging.ERROR)
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(sim.run())
        except Spinning:
            sim.require(False, None, "the event loop spins")
        finally:
            logger.removeHandler(errors)
            logger.setLevel(level)
            sim.audit.close()
    if sim.violation:
        raise Violation(sim)
    return sim


def _shown(context):
    error = context.get("exception")
    return "".join([context["message"], "\n", *(traceback.format_exception(error) if error else ())])
