"""Talking to a run from its worker's own process, and from another process on the same SQLite file."""

import asyncio
import random
import statistics

import msgspec

from loads.process import beside, command, now, ready
from perdure import Agent, Call, Runtime, tool, workflow


class Empty(msgspec.Struct):
    pass


echo = Agent("echo", Empty)


@echo.step
async def answer(ctx):
    await ctx.reply(await ctx.receive("ask", int))
    return answer


@tool(effect="read")
async def speak(call: Call, chunks: int) -> None:
    """Streams about 50 chunks a second, as a model does. Each is the time at which it was emitted."""
    for _ in range(chunks):
        await asyncio.sleep(random.uniform(0.01, 0.03))
        call.emit(now())


@workflow
async def speech(chunks: int) -> None:
    await speak(chunks)


async def serve(system):
    async with Runtime("runs.db", agents=[echo, speech]):
        await ready()


async def here_and_there(delays_through, size):
    async with Runtime("runs.db", agents=[echo, speech]) as runtime:
        here = statistics.median(await delays_through(runtime, size))
    async with beside(*command("serve")), Runtime("runs.db") as client:
        there = statistics.median(await delays_through(client, size))
    return {"here_ms": here * 1e3, "there_ms": there * 1e3, "ratio": there / here}


async def reply_delays(runtime, requests):
    run, delays = await runtime.start("echo", {}), []
    for number in range(1 + requests):
        await asyncio.sleep(random.uniform(0.01, 0.07))  # So that requests keep no time with a poll.
        began = now()
        assert await run.request("ask", number) == number
        delays.append(now() - began)
    return delays[1:]


async def chunk_delays(runtime, chunks):
    run = await runtime.start("speech", {"chunks": chunks})
    delays = [now() - chunk.data async for chunk in run.chunks(follow=True)]
    assert len(delays) == chunks
    return delays


async def request(system, requests):
    """From a request to its reply, with the run at rest before each."""
    return await here_and_there(reply_delays, requests)


async def stream(system, chunks):
    """From a tool's `emit` to the reader."""
    return await here_and_there(chunk_delays, chunks)
