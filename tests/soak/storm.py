"""The parent of the workers and the operator. It releases jobs, kills workers and replaces them.

Jobs are released in step with the kills, and the kills wait for the jobs, so the last meets as much work as
the first.
"""

import asyncio
import os
import random
import shutil
import signal
import sys
import time
from dataclasses import dataclass
from multiprocessing import Process

from perdure import Runtime
from soak import operators, programs, remains, worker
from soak.audit import Audit
from soak.fork_server import ForkServer
from soak.rotation import Rotation
from soak.setting import PATIENCE_SECONDS, forking

FUNERAL_SECONDS = 10
"""How long a dead worker may be listed: a child that it has just forked needs a moment to let go."""
BACKLOG_JOBS = 10
"""With more unfinished jobs than this, the next kill waits."""
AIMED_SHARE, AIM_SECONDS = 0.6, 0.05
"""That share of the kills waits that long for a worker to be in a call."""
FRAMEWORK_SHARE = 0.4
"""The share of the kills that may hit the frameworks' worker, which needs longest to get back to work."""
REKEY_KILLS = 3
"""How often a rekey is cut short before it is left to finish."""


class Stopped(Exception):
    """The audit has found a fault."""


@dataclass
class Worker:
    process: Process
    keys: list[str]
    with_child: bool


class Storm:
    def __init__(self, setting, name):
        self._setting, self._journal, self._name = setting, setting.journal, name
        self._audit, self._rotation = Audit(), Rotation(setting)
        self._workers, self._operator = {}, None
        self._fork_server = ForkServer(setting)
        self._backlog = []
        self._launcher = os.getppid()

    def run(self, kills, jobs):
        """Returns the audit. The first fault stops it."""
        setting, audit = self._setting, self._audit
        try:
            self._begin()
            began = time.monotonic()
            for kill in range(kills):
                self._release(2 * -(-jobs * (kill + 1) // (2 * kills)))
                self._rotation.advance(kill / kills, [each.keys for each in self._workers.values()])
                self._strike(kill)
                if (kill + 1) % 250 == 0:
                    done = f"{kill + 1} kills and {audit.counts['writes']} writes"
                    print(f"{self._name}: {done} in {time.monotonic() - began:.0f} s", file=sys.stderr)
            setting.calm.value = True
            self._wait(
                lambda: not (self._operator.is_alive() or setting.rekey_due.value), 2 * PATIENCE_SECONDS
            )
            if self._operator.is_alive() or setting.rekey_due.value:
                audit.problems.append("The operator or a rekey did not finish.")
            self._rotation.drop_old_key()
        except Stopped:
            return audit
        finally:
            self._end_processes()
        audit.read(self._journal.news())
        audit.conclude(setting.released.value)
        audit.problems += asyncio.run(remains.damage(setting.database, self._rotation.keys))
        audit.problems += remains.leaks(setting, setting.released.value)
        return audit

    def _begin(self):
        for slot in reversed(range(self._setting.workers)):  # The frameworks take seconds to import.
            self._hire(slot)
        self._operator = forking.Process(target=lambda: asyncio.run(operators.operate(self._setting)))
        self._operator.start()
        self._wait(lambda: len(self._audit.ready) > self._setting.workers, PATIENCE_SECONDS)

    def _end_processes(self):
        self._setting.unburied[:] = [0] * self._setting.workers
        workers = [each.process for each in self._workers.values()]
        for process in filter(None, [self._operator, *workers, self._fork_server.process]):
            self._journal.note("killing", process.pid)
            process.kill()
            process.join()

    def _release(self, jobs):
        self._backlog += range(self._setting.released.value, jobs)
        self._setting.released.value = jobs

    def _keeping_up(self):
        self._backlog = list(filter(self._audit.is_behind, self._backlog))
        return len(self._backlog) <= BACKLOG_JOBS

    def _strike(self, kill):
        setting, audit = self._setting, self._audit
        self._wait(lambda: len(audit.ready) >= setting.workers, PATIENCE_SECONDS)  # The operator is one.
        self._wait(self._keeping_up, 5)
        if setting.file and kill % 3 == 2:
            shutil.rmtree(f"{setting.file}-owners", ignore_errors=True)
            audit.counts["cleanings"] += 1
        time.sleep(random.uniform(0, 0.03))
        slot = self._victim()
        dead = self._kill(slot)
        audit.counts["kills of the frameworks"] += slot == self._setting.framework_slot
        if dead.with_child:
            asyncio.run(self._replace_from_client(slot, dead.process.pid))
        else:
            self._hire(slot)

    def _victim(self):
        """Often a worker that is in a call. Otherwise any, even one that is still opening the database."""
        slots = self._candidates()

        def busy():
            return [slot for slot in slots if self._audit.doing.get(self._workers[slot].process.pid)]

        if random.random() < AIMED_SHARE:
            self._wait(busy, AIM_SECONDS)
            slots = busy() or slots
        return random.choice(slots)

    def _candidates(self):
        """A rekey waits for the workers that lack the new key, and in the end must be left to finish."""
        if stale := [slot for slot, each in self._workers.items() if each.keys[0] != self._rotation.keys[0]]:
            return stale
        spared = [] if random.random() < FRAMEWORK_SHARE else [self._setting.framework_slot]
        enough = self._audit.counts["kills in a rekey"] >= REKEY_KILLS * (self._rotation.finished + 1)
        if enough and self._setting.rekey_due.value:
            spared.append(worker.REKEYING_SLOT)
        return [slot for slot in self._workers if slot not in spared] or [self._setting.framework_slot]

    def _kill(self, slot):
        victim = self._workers.pop(slot)
        self._journal.note("killing", victim.process.pid)
        victim.process.kill()
        victim.process.join()
        self._journal.note("killed", victim.process.pid)
        if victim.process.exitcode != -signal.SIGKILL:
            self._journal.note(
                "problem", f"A worker ended by itself, with the code {victim.process.exitcode}."
            )
        return victim

    def _hire(self, slot):
        setting, keys, with_child = self._setting, self._rotation.keys, random.random() < 0.05
        setting.unburied[slot] = 0
        if slot == self._setting.framework_slot:
            process = self._fork_server.start(slot, keys, with_child)
        else:
            process = worker.start(setting, programs.AGENTS, slot, keys, with_child)
        self._workers[slot] = Worker(process, keys, with_child)

    async def _replace_from_client(self, slot, dead):
        """The dead worker's child lives on meanwhile. Its successor inherits this client's connections."""
        async with Runtime(self._setting.database, keys=self._setting.keys) as client:
            deadline = time.monotonic() + FUNERAL_SECONDS
            while dead in [each.pid for each in await client.workers()]:
                if time.monotonic() > deadline:
                    self._journal.note("problem", f"The dead worker {dead} is taken for alive.")
                    break
                await asyncio.sleep(0.005)
            self._hire(slot)
            # So that we close after it has opened.
            self._wait(lambda: self._workers[slot].process.pid in self._audit.ready, 0.5)

    def _wait(self, condition, seconds):
        deadline = time.monotonic() + seconds
        self._catch_up()
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.02)
            self._catch_up()

    def _catch_up(self):
        if os.getppid() != self._launcher:
            raise SystemExit
        self._audit.read(self._journal.news())
        if self._operator.exitcode:
            self._audit.problems.append(f"The operator ended with the code {self._operator.exitcode}.")
        for each in self._workers.values():
            if (code := each.process.exitcode) is not None:
                self._audit.problems.append(f"A worker ended by itself, with the code {code}.")
        if self._audit.faults:
            raise Stopped
