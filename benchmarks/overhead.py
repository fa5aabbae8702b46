"""What shared limits, queues, notices and schedules cost an agent that uses none of them.

It counts function calls, Python's and C's on every thread, since a noisy machine cannot time a difference
of a few percent. Each commit that made these is compared with its parent. `service.py` runs it.
"""

import asyncio
import itertools
import os
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

SUBJECTS = ("Add shared limits, queues", "Add schedules, health", "Read an agent's queue as its run")
PACKAGES = ("runtime", "storage", "actors")
WORKLOADS = {"runs of one empty step": (100, 1, False), "runs of 10 writes": (20, 10, True)}
ROOT = Path(__file__).parents[1]


async def count_calls(database):
    from perdure import Agent, Done, Runtime, tool

    @dataclass
    class Count:
        left: int
        writes: bool

    @tool
    async def write(number: int) -> int:
        return number

    agent = Agent("count", Count)

    @agent.step
    async def count(ctx):
        if ctx.state.writes:
            await ctx.call(write, ctx.state.left)
        ctx.state.left -= 1
        return count if ctx.state.left else Done()

    async def run(steps, writes):
        await (await runtime.start(agent, Count(steps, writes))).result()

    def profile(frame, event, argument):
        if event.endswith("call"):
            next(calls)

    calls = itertools.count()
    threading.setprofile(profile)
    async with Runtime(database, agents=[agent], durability="process") as runtime:
        await run(2, True)
        sys.setprofile(profile)
        for runs, steps, writes in WORKLOADS.values():
            before = next(calls)
            await asyncio.gather(*(run(steps, writes) for _ in range(runs)))
            print(next(calls) - before)


def git(*arguments):
    return subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, check=True).stdout


async def calls_at(commit, database):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-xC", folder], input=git("archive", commit, *PACKAGES), check=True)
        path = os.pathsep.join(f"{folder}/{package}" for package in PACKAGES)
        process = await asyncio.create_subprocess_exec(
            sys.executable, __file__, database, env=os.environ | {"PYTHONPATH": path}, stdout=subprocess.PIPE
        )
        return [int(line) for line in (await process.communicate())[0].split()]


async def compare(new_database):
    ratios = [1.0] * len(WORKLOADS)
    for subject in SUBJECTS:
        commit = git("log", "--format=%H", f"--grep=^{subject}").decode().split()[-1]
        counts = await asyncio.gather(*(calls_at(each, new_database()) for each in (f"{commit}^", commit)))
        ratios = [ratio * after / before for ratio, before, after in zip(ratios, *counts, strict=True)]
    for name, ratio in zip(WORKLOADS, ratios, strict=True):
        yield f"Using none of it: {name}", f"{ratio - 1:+.1%} calls", ratio <= 1.05


if __name__ == "__main__":
    asyncio.run(count_calls(sys.argv[1]))
