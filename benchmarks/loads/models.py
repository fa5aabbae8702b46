"""Agents that talk to a model through a real SDK. The provider is scripted, in a process of its own."""

import asyncio
import random
import resource
import statistics
import sys
import time

import probe
import provider

from loads.process import beside, file_mb, now


async def say(chat, text):
    """The seconds until the answer's first word."""
    began, pieces = now(), []
    async for piece in chat(text):
        pieces.append((now() - began, piece))
    assert "".join(piece for _, piece in pieces) == provider.ANSWER
    return pieces[0][0]


async def one_turn_each(chats, seconds):
    """Each chat sends a message, at a random moment within those seconds."""

    async def later(chat, delay):
        await asyncio.sleep(delay)
        return await say(chat, "Where is my order?")

    moments, cpu, began = random.Random(1), time.process_time(), now()
    delays = await asyncio.gather(*(later(chat, moments.uniform(0, seconds)) for chat in chats))
    return {
        "cpu_ms": (time.process_time() - cpu) / len(chats) * 1e3,
        "first_ms": statistics.median(delays) * 1e3,
        "first_p99_ms": statistics.quantiles(delays, n=100, method="inclusive")[98] * 1e3,
        "seconds": now() - began,
    }


async def chats(system, count, turns, per_second):
    """Among that many open chats, some take a turn at that rate. Then all take one at the same moment."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    async with beside(sys.executable, provider.__file__) as (_, url):
        await system.open(url)
        await say(await system.chat("warm-up"), "Hello")
        opened = await asyncio.gather(*(system.chat(f"chat-{number}") for number in range(count)))
        paced = await one_turn_each(opened[:turns], turns / per_second)
        burst = await one_turn_each(opened, 0)
    return paced | {f"burst_{name}": figure for name, figure in burst.items()}


async def tool_loop(system, runs, calls):
    """That many runs at once of an agent that makes that many tool calls, reads and writes by turns."""
    async with beside(sys.executable, provider.__file__) as (_, url):
        await system.open(url)
        await system.run("warm-up", "Refund 2")
        probe.starts.clear()
        cpu, began = time.process_time(), now()
        results = await asyncio.gather(*(system.run(f"run-{n}", f"Refund {calls}") for n in range(runs)))
        figures = {"seconds": now() - began, "cpu_seconds": time.process_time() - cpu}
    assert [result["messages"][-1].content for result in results] == [provider.ANSWER] * runs
    assert len(probe.starts) == runs * calls
    return figures | {"file_mb": file_mb()}
