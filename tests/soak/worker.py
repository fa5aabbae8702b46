"""A worker process. Besides executing runs it starts jobs, rekeys, forks, and reads the database's folder."""

import asyncio
import contextlib
import os
import random
import threading
import time

from soak import service
from soak.jobs import job
from soak.setting import forking

REKEYING_SLOT = 0
COUNTED_EVENTS = {
    "run.recovered",
    "effect.reconciled",
    "effect.deduplicated",
    "run.interrupted",
    "permit.granted",
}


def start(*arguments):
    process = forking.Process(target=lambda: asyncio.run(_work(*arguments)))
    process.start()
    return process


async def _work(setting, agents, slot, keys, with_child):
    journal, me = setting.journal, os.getpid()
    runtime = service.worker_runtime(setting.database, agents, journal, keys)
    runtime.listen(lambda events, _: _count(journal, events))
    async with runtime:
        if with_child:
            setting.unburied[slot] = me
            _fork(journal, stays=lambda: setting.unburied[slot] == me and os.kill(setting.parent, 0) is None)
        if setting.file and random.random() < 0.5:
            threading.Thread(target=_keep_reading, args=[setting], daemon=True).start()
        journal.note("ready")
        while not setting.orphaned():
            await _start_jobs(setting, agents, slot, runtime)
            if slot == REKEYING_SLOT and setting.rekey_due.value:
                await _rekey(setting, runtime)
            await asyncio.sleep(0.1)
            if random.random() < 0.005:
                await asyncio.to_thread(os.waitpid, _fork(journal, stays=lambda: False), 0)


def _count(journal, events):
    for event in events:
        if event.kind in COUNTED_EVENTS:
            journal.note("counted", event.kind)
        elif event.kind == "actor.crashed":
            journal.note("problem", f"A step of {event.run_id} raised: {event.data}")


async def _start_jobs(setting, agents, slot, runtime):
    """A start that a kill cuts short is repeated by the next worker in the slot."""
    while (number := setting.next_job[slot]) < setting.released.value:
        ours = slot in (setting.framework_slot, number % (setting.workers - 1))
        # The operator starts those for which it has an errand.
        if ours and job(number).agent in [agent.name for agent in agents] and not job(number).errand:
            await service.start(runtime, job(number))
        setting.next_job[slot] += 1


async def _rekey(setting, runtime):
    with setting.journal.during("rekey"):
        report = await runtime.rekey()
    if report.damaged:
        setting.journal.note("problem", f"A rekey found {report.damaged} damaged values.")
    setting.rekey_due.value = False


def _fork(journal, stays):
    """A child that calls no `exec`, as a pool's worker, and lives for as long as `stays()`."""
    if child := os.fork():
        journal.note("counted", "process forks")
        return child
    try:
        while stays():
            time.sleep(0.05)
    finally:
        os._exit(0)


def _keep_reading(setting):
    """As a search or a backup tool would. Closing a file drops the process's POSIX locks on it."""
    while True:
        with contextlib.suppress(FileNotFoundError):
            for path in setting.file.parent.glob(f"{setting.file.name}*"):
                for each in path.iterdir() if path.is_dir() else [path]:
                    with each.open("rb") as file:
                        file.read(4096)
        setting.journal.note("counted", "readings")
        time.sleep(random.uniform(0, 0.5))
