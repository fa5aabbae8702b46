"""What idle schedules cost a worker, against none: python benchmarks/schedules.py [DATABASE]

DATABASE is an unused postgresql:// schema, or by default a temporary SQLite file. It needs Linux.
"""

import asyncio
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from perdure import Runtime, workflow

SCHEDULES = 10_000
SECONDS = 10


@workflow
async def digest(tenant: str) -> None:
    pass


async def define(database):
    async with Runtime(database, durability="process") as runtime:
        await asyncio.gather(
            *(runtime.schedule(f"digest-{n}", digest.bind(f"{n}"), every=86400) for n in range(SCHEDULES))
        )


async def idle(database):
    async with Runtime(database, agents=[digest]) as runtime:
        await asyncio.sleep(1)
        began = time.process_time()
        await asyncio.sleep(SECONDS)
        core = (time.process_time() - began) / SECONDS
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        began = time.perf_counter()
        assert (await runtime.health()).ok
        took = time.perf_counter() - began
        return f"{resident / 2**20:.1f} MB, {core:.2%} of a core, health() in {took:.3f} s"


def measure(database):
    return asyncio.run(idle(database))


def in_a_new_process(database):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, database).result()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        database = sys.argv[1] if sys.argv[1:] else f"{folder}/runs.db"
        print("No schedules:", in_a_new_process(database))
        asyncio.run(define(database))
        print(f"{SCHEDULES:,} schedules:", in_a_new_process(database))
