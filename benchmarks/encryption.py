"""What encryption costs when each step makes a write: `python benchmarks/encryption.py [postgresql://...]`.

Rounds with and without keys take turns. They are compared by this process's CPU time, with no fsync,
which is the case in which encryption has the largest share.
A URL must end with `?schema=name`: the schemas `name_plain` and `name_encrypted` are filled, and left.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from perdure import Agent, Done, Runtime, tool
from perdure_storage.keys import generate

ROUNDS, STEPS = 7, 2000
KEY = generate()


class Count(msgspec.Struct):
    left: int
    text: str = "x" * 200


@tool
async def write(number: int) -> int:
    return number


agent = Agent("count", Count)


@agent.step
async def step(ctx):
    ctx.state.left = await ctx.call(write, ctx.state.left - 1)
    return step if ctx.state.left else Done()


async def steps_per_cpu_second(database, keys, runs):
    async with Runtime(database, agents=[agent], keys=keys, durability="process") as runtime:
        began = time.process_time()
        started = await asyncio.gather(*(runtime.start(agent, Count(STEPS // runs)) for _ in range(runs)))
        await asyncio.gather(*(run.result() for run in started))
        return STEPS / (time.process_time() - began)


async def main(url=None):
    with tempfile.TemporaryDirectory() as folder:
        for runs in 1, 100:
            rates = {"plain": [], "encrypted": []}
            for _ in range(ROUNDS):
                for name, keys in ("plain", []), ("encrypted", [KEY]):
                    database = f"{url}_{name}" if url else Path(folder, f"{name}.db")
                    rates[name].append(await steps_per_cpu_second(database, keys, runs))
            plain, encrypted = map(statistics.median, rates.values())
            print(
                f"{runs:>3} at once: {plain:,.0f} steps per CPU second, and {encrypted:,.0f} with keys."
                f" Cost: {1 - encrypted / plain:.0%}."
            )


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
