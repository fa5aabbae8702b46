"""Several workers on one database. Each starts its runs at once, and awaits them all."""

import asyncio
import contextlib
import os

import probe

from loads.process import beside, command, cpu_seconds, now, ready, server_pids


async def work(system, kind, runs, steps):
    await system.open()
    await system.run(kind, f"warm-up-{os.getpid()}", 2)
    await ready()
    results = await asyncio.gather(*(system.run(kind, f"run-{os.getpid()}-{n}", steps) for n in range(runs)))
    assert results == [steps] * runs
    await ready("done")


async def together(system, workers, kind, runs, steps):
    """From the common start until the last worker has finished, and the CPU of a step on each side."""
    async with contextlib.AsyncExitStack() as stack:
        processes = []
        for _ in range(workers):
            process, _ = await stack.enter_async_context(beside(*command("work", kind, runs, steps)))
            processes.append(process)
        sides = {
            "worker_us": [process.pid for process in processes],
            "server_us": server_pids(probe.DATABASE),
        }
        before, began = {pid: cpu_seconds(pid) for pids in sides.values() for pid in pids}, now()
        for process in processes:
            process.stdin.write(b"go\n")
        for process in processes:
            assert await process.stdout.readline() == b"done\n"
        seconds, total = now() - began, workers * runs * steps
        sides["server_us"] = server_pids(probe.DATABASE)  # A worker may have connected again.
        used = {side: sum(cpu_seconds(pid) - before.get(pid, 0) for pid in sides[side]) for side in sides}
    return {"steps_per_s": total / seconds} | {side: cpu / total * 1e6 for side, cpu in used.items()}
