"""Small agents, and ways to wait for what they do."""

import asyncio
import contextlib
import functools
from typing import Any

import msgspec

from perdure import Agent, Done, Restart, Runtime, tool
from perdure_storage.connect import store_for

PATIENCE = 20
"""Seconds after which a test that waits has failed."""


# Agents


class Box(msgspec.Struct):
    """The state of an agent that is given one value."""

    value: Any = None


class Tally(msgspec.Struct):
    """The state of an agent that keeps track across steps."""

    n: int = 0
    seen: list = []


def agent_with(*steps, name="agent", state=Tally, **options):
    """An agent of these steps. It restarts with no backoff."""
    agent = Agent(name, state, **{"restart": Restart(backoff=0)} | options)
    for step in steps:
        agent.step(step)
    return agent


def agent_of(body, name="agent", state=Box, **options):
    """An agent of one step, whose result is what `await body(ctx)` returns."""

    async def only(ctx):
        return Done(await body(ctx))

    return agent_with(only, name=name, state=state, **options)


def tool_of(function, reconcile=None, compensate=None, **options):
    """A tool with the options that an adapter's `tools=` takes."""
    made = tool(**options)(function)
    if reconcile:
        made.reconcile(reconcile)
    if compensate:
        made.compensate(compensate)
    return made


# Starting runs


def runtime_of(*agents, database=":memory:", **options):
    """A runtime with no fsync and no grace period. With no agents, a client."""
    return Runtime(database, agents=agents, **{"durability": "process", "shutdown_grace": 0} | options)


@contextlib.asynccontextmanager
async def running(agent, database=":memory:", state=None, **options):
    """The run "run" of an agent, or of `agent_of(agent)`: started, or found where it was left."""
    agent = agent if isinstance(agent, Agent) else agent_of(agent)
    async with runtime_of(agent, database=database, **options) as runtime, asyncio.timeout(PATIENCE):
        yield await runtime.start(agent, {} if state is None else state, run_id="run")


async def waiting(runtime, agent, state=None, **options):
    """A new run, once it has come to rest at a wait."""
    run = await runtime.start(agent, {} if state is None else state, **options)
    snapshot = await idle(run)
    assert snapshot.status.startswith("waiting"), snapshot
    return run


# Waiting for runs, and reading them


async def idle(run):
    return await run.wait_idle(PATIENCE)


async def result(run):
    return await run.result(PATIENCE)


async def result_of(agent, database=":memory:", state=None, **options):
    async with running(agent, database, state, **options) as run:
        return await run.result()


async def seen(run, kind, count=1):
    """Wait for the run's `count`th event of a kind."""
    async with contextlib.aclosing(run.events(follow=True)) as followed:
        async for event in followed:
            count -= event.kind == kind
            if not count:
                return event
    raise AssertionError(f"The run ended without {kind}: {await kinds(run)}")


async def events(run, kind=None):
    return [event async for event in run.events() if kind in (None, event.kind)]


async def kinds(run):
    return [event.kind for event in await events(run)]


# Holding a step or a store


async def forever():
    await asyncio.Event().wait()


class Latch:
    """Holds whoever passes it until it is opened."""

    def __init__(self):
        self._reached, self._opened = asyncio.Event(), asyncio.Event()

    async def __call__(self):
        self._reached.set()
        await self._opened.wait()

    async def reached(self):
        await self._reached.wait()

    def open(self):
        self._opened.set()


class Wrapped:
    """A store with some of its verbs replaced, each by `async (the real verb, *arguments)`."""

    def __init__(self, store, **verbs):
        self._store, self._verbs = store, verbs

    def __getattr__(self, name):
        real = getattr(self._store, name)
        if name not in self._verbs:
            return real
        return functools.partial(self._verbs[name], real)


def patrolled(database):
    """A store, and `await searches(count)`, which waits for that many more searches for dead owners."""
    searched = asyncio.Event()

    async def reap(real):
        found = await real()
        searched.set()
        return found

    async def searches(count):
        for _ in range(count):
            searched.clear()
            await searched.wait()

    return Wrapped(store_for(database, fsync=False), reap=reap), searches
