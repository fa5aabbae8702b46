"""Kill workers with SIGKILL, again and again, while they write to a world that keeps duplicates.

Work is released in step with the kills, so the last kill meets as much as the first. One run
in ten has a write with no `reconcile`, and parks if a kill leaves that in doubt. After the last
kill the parked runs are counted and settled as an operator would, so that every write is due.

Ordinary accidents happen throughout. Workers fork, and read the database's folder. Their parent
forks them while it has a client open, and then closes that. A cleaner removes the owners' folder.
"""

import argparse
import asyncio
import contextlib
import logging
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from perdure import Agent, Call, Done, NotApplied, Runtime, tool
from support.world import World

WRITES_PER_RUN = 5
PATIENCE_SECONDS = 120
FUNERAL_SECONDS = 10
"""How long a dead worker may be listed: a child that it has just forked needs a moment to let go."""

forking = multiprocessing.get_context("fork")  # A child of a warm parent is at work within milliseconds.


async def write(call: Call["Soak"], what: str) -> None:
    with call.deps.writing(what):
        await asyncio.sleep(random.uniform(0, 0.02))
        call.deps.world.apply(what, call.idempotency_key)
        await asyncio.sleep(random.uniform(0, 0.02))


def landed(world, key):
    return key.encode() in world.path.read_bytes()


findable = tool(name="findable", settle=0.05, timeout=2)(write)
blind = tool(name="blind")(write)


@findable.reconcile
async def find(call: Call["Soak"], what: str) -> None:
    call.deps.require_no_writer(what)
    if not landed(call.deps.world, call.idempotency_key):
        raise NotApplied


@dataclass
class Job:
    number: int


job = Agent("job", Job)


@job.step
async def one_by_one(ctx):
    await ctx.call(findable, f"{ctx.state.number}.0")
    await ctx.call(findable if ctx.state.number % 10 else blind, f"{ctx.state.number}.1")
    return together


@job.step
async def together(ctx):
    await asyncio.gather(*(ctx.call(findable, f"{ctx.state.number}.{n}") for n in range(2, WRITES_PER_RUN)))
    return Done()


def read_folder(database):
    """As a search or a backup tool would. Closing a file drops the process's POSIX locks on it."""
    with contextlib.suppress(FileNotFoundError):
        for path in database.parent.glob(f"{database.name}*"):
            for each in path.iterdir() if path.is_dir() else [path]:
                with each.open("rb") as file:
                    file.read(4096)


def _index(what):
    run, write = what.split(".")
    return int(run) * WRITES_PER_RUN + int(write)


def fork_child(stays):
    """A child that calls no `exec`, as a pool's worker, and lives for as long as `stays()`."""
    if child := os.fork():
        return child
    try:
        while stays():
            time.sleep(0.05)
    finally:
        os._exit(0)


class Soak:
    def __init__(self, database, world, runs, workers):
        self.database, self.world, self.runs = database, world, runs
        self.name = uuid.uuid4().hex[:8]
        self.kills = 0
        self.released = forking.RawValue("i", 0)
        self.errors = forking.RawValue("i", 0)
        self.next_run = forking.RawArray("i", range(workers))
        """For each worker, the first of its runs whose start has not been acknowledged."""
        self.ready = forking.RawArray("b", workers)
        self.living = forking.RawArray("i", workers)
        """Each worker's process id, until just before it is killed."""
        self.unburied = forking.RawArray("i", workers)
        """The same, until its death has been seen. Its child outlives it by that much."""
        self.writers = forking.RawArray("i", runs * WRITES_PER_RUN)
        """For each write, the process that is making it now."""
        self.forks, self.readings = (forking.RawArray("i", workers) for _ in range(2))
        self.cleanings = 0
        self._file = None if "://" in str(database) else Path(database).absolute()
        self._supervisor = os.getpid()
        self._workers = []

    def storm(self, kills):
        """It stops at the first error."""
        try:
            self._workers += map(self._fork, range(len(self.ready)))
            for kill in range(kills):
                self.released.value = -(-self.runs * (kill + 1) // kills)
                self._wait(lambda: any(self.ready), PATIENCE_SECONDS)
                self._wait(self._keeping_up, 0.5)
                if self._file and kill % 3 == 2:
                    shutil.rmtree(f"{self._file}-owners", ignore_errors=True)
                    self.cleanings += 1
                time.sleep(random.uniform(0, 0.06))
                dead = self._kill(slot := random.randrange(len(self._workers)))
                if kill % 2:
                    asyncio.run(self._replace_from_client(slot, dead))
                else:
                    self._workers[slot] = self._fork(slot)
                if self.errors.value:
                    return
                if self.kills % 100 == 0:
                    print(f"{self.kills} kills, {len(self.world.records())} writes", file=sys.stderr)
        finally:
            self.living[:] = self.unburied[:] = [0] * len(self.living)
            for worker in self._workers:
                worker.kill()
                worker.join()

    async def _replace_from_client(self, slot, dead):
        async with Runtime(self.database) as client:
            deadline = time.monotonic() + FUNERAL_SECONDS
            while dead in [worker.pid for worker in await client.workers()]:
                if time.monotonic() > deadline:
                    self.complain(f"The dead worker {dead} is taken for alive.")
                    return
                await asyncio.sleep(0.005)
            self._workers[slot] = self._fork(slot)
            self._wait(lambda: self.ready[slot], 0.5)  # So that we close after it has opened.

    @contextlib.contextmanager
    def writing(self, what):
        self.require_no_writer(what)
        self.writers[_index(what)] = os.getpid()
        try:
            yield
        finally:
            self.writers[_index(what)] = 0

    def require_no_writer(self, what):
        if (writer := self.writers[_index(what)]) and writer in self.living:
            self.complain(f"The worker {writer} is taken for dead while it makes the write {what}.")

    def _keeping_up(self):
        """Whether most of what was released a few kills ago has been written. Parked runs hold up some."""
        return self.world.path.read_bytes().count(b"\n") >= 0.95 * WRITES_PER_RUN * (self.released.value - 10)

    def _wait(self, condition, seconds):
        deadline = time.monotonic() + seconds
        while not (condition() or self.errors.value) and time.monotonic() < deadline:
            time.sleep(0.005)

    def _kill(self, slot):
        worker = self._workers[slot]
        self.living[slot] = 0
        worker.kill()
        worker.join()
        self.ready[slot] = False
        if worker.exitcode != -signal.SIGKILL:
            self.complain(f"A worker ended by itself, with the code {worker.exitcode}.")
        self.kills += 1
        return worker.pid

    def _fork(self, slot):
        worker = forking.Process(target=lambda: asyncio.run(self._work(slot)))
        worker.start()
        return worker

    async def _work(self, slot):
        me = self.living[slot] = self.unburied[slot] = os.getpid()
        async with self._runtime() as runtime:
            fork_child(stays=lambda: self.unburied[slot] == me and os.kill(self._supervisor, 0) is None)
            self.forks[slot] += 1
            if self._file:
                threading.Thread(target=self._keep_reading, args=[slot], daemon=True).start()
            self.ready[slot] = True
            while os.getppid() == self._supervisor:
                await self._start_runs(runtime, slot)
                await asyncio.sleep(0.005)
                if random.random() < 0.02:
                    await asyncio.to_thread(os.waitpid, fork_child(stays=lambda: False), 0)
                    self.forks[slot] += 1

    def _keep_reading(self, slot):
        while True:
            read_folder(self._file)
            self.readings[slot] += 1
            time.sleep(random.uniform(0, 0.03))

    async def _start_runs(self, runtime, slot):
        while (number := self.next_run[slot]) < self.released.value:
            await runtime.start(job, Job(number), run_id=f"{self.name}-{number}", tags=[self.name])
            self.next_run[slot] += len(self.next_run)

    def _runtime(self):
        return Runtime(self.database, agents=[job], deps=self)

    def complain(self, problem):
        print(problem, file=sys.stderr, flush=True)
        self.errors.value += 1

    async def settle(self):
        """Finish every run. Returns why runs had parked, how they ended, their events, and any damage."""
        parked, endings, events = Counter(), Counter(), Counter()
        async with self._runtime() as runtime:
            for slot in range(len(self.next_run)):
                await self._start_runs(runtime, slot)
            for listed in await runtime.list(tags=[self.name], limit=self.runs):
                run = await runtime.get(listed.id)
                snapshot = await run.wait_idle(PATIENCE_SECONDS)
                if snapshot.status == "needs_attention":
                    parked[snapshot.reason.code] += 1
                    snapshot = await self._unpark(run)
                endings[str(snapshot.status)] += 1
                events.update([event.kind async for event in run.events()])
            return parked, endings, events, (await runtime.doctor()).problems

    async def _unpark(self, run):
        for effect in await run.effects():
            if effect.status == "unknown":
                await run.resolve(effect.id, applied=landed(self.world, effect.id), attempt=effect.attempts)
        if (await run.wait_idle(PATIENCE_SECONDS)).status == "needs_attention":
            await run.redrive()
        return await run.wait_idle(PATIENCE_SECONDS)


def count(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=count, default=1000)
    parser.add_argument(
        "--writes", type=count, default=10_000, help=f"rounded up to a multiple of {WRITES_PER_RUN}"
    )
    parser.add_argument("--workers", type=count, default=3)
    parser.add_argument("--database", help="a path or a postgresql:// URL; by default a temporary file")
    options = parser.parse_args(argv)
    runs, began = -(-options.writes // WRITES_PER_RUN), time.monotonic()

    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder, "world"))
        world.path.touch()
        soak = Soak(options.database or Path(folder, "runs.db"), world, runs, options.workers)
        errors = logging.Handler(logging.ERROR)
        errors.emit = lambda record: soak.complain(logging.Formatter().format(record))
        logging.getLogger("perdure").addHandler(errors)
        logging.getLogger("perdure").setLevel(logging.ERROR)
        soak.storm(options.kills)
        if soak.errors.value:
            sys.exit(f"It stopped after {soak.kills} kills.")
        under_fire = len(world.records())
        parked, endings, events, damage = asyncio.run(soak.settle())
        counts = world.counts()

    due = {f"{number}.{n}" for number in range(runs) for n in range(WRITES_PER_RUN)}
    duplicates, losses = counts.total() - len(due & counts.keys()), len(due - counts.keys())
    reasons = ", ".join(f"{reason} {times}" for reason, times in parked.most_common())
    figures = {
        "kills": f"{soak.kills} (over {options.workers} processes, in {time.monotonic() - began:.0f} s)",
        "writes": f"{counts.total()} ({under_fire} before the last kill)",
        "duplicates": duplicates,
        "losses": losses,
        "runs": f"{runs} ({endings['completed']} completed, {events['run.recovered']} recoveries)",
        "in doubt": f"{events['effect.unknown']} ({events['effect.reconciled']} found by reconcile)",
        "parked": f"{parked.total()} ({reasons})" if parked else 0,
        "forks": sum(soak.forks),
        "readings": f"{sum(soak.readings)} (of the database's files, from inside a worker)",
        "cleanings": f"{soak.cleanings} (of the owners' folder)",
        "errors": soak.errors.value + len(damage),
    }
    print(*(f"{name:<11}{figure}" for name, figure in figures.items()), *damage, sep="\n")
    return int(bool(duplicates or losses or figures["errors"] or endings["completed"] != runs))


if __name__ == "__main__":
    sys.exit(main())
