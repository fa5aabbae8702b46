"""Limits on tools, and on how many runs are active."""

import asyncio

import pytest

from perdure import Done, Limit, RunCancelled, tool
from support.runs import PATIENCE, Tally, agent_with, idle, result, runtime_of, seen, waiting
from support.stores import eventually, opened, row


class Room:
    """Holds whoever enters until the test lets them out, and knows the largest crowd."""

    def __init__(self):
        self.entered, self.crowd, self.largest = [], 0, 0
        self._exits, self._arrival = asyncio.Semaphore(0), asyncio.Condition()

    async def stay(self, who):
        self.entered.append(who)
        self.crowd += 1
        self.largest = max(self.largest, self.crowd)
        try:
            async with self._arrival:
                self._arrival.notify_all()
            await self._exits.acquire()
        finally:
            self.crowd -= 1

    async def has_had(self, count):
        async with asyncio.timeout(PATIENCE), self._arrival:
            await self._arrival.wait_for(lambda: len(self.entered) >= count)

    def let_out(self, count=1):
        for _ in range(count):
            self._exits.release()


def caller(*tools, **options):
    async def step(ctx):
        return Done(await ctx.call(tools[ctx.state.n % len(tools)], ctx.state.n))

    return agent_with(step, **options)


async def queued(runtime, agent, count):
    """That many runs, each of which has asked for its call before the next starts."""
    runs = []
    for n in range(count):
        runs.append(await runtime.start(agent, Tally(n)))
        await seen(runs[-1], "effect.opened")
    return runs


async def test_tools_share_a_limit_on_concurrency_first_come_first_served():
    room, limit = Room(), Limit(concurrent=2)

    @tool(effect="read", limit=limit)
    async def look(n: int) -> None:
        await room.stay(n)

    @tool(limit=limit)
    async def touch(n: int) -> None:
        await room.stay(n)

    async with runtime_of(agent := caller(look, touch)) as runtime:
        runs = await queued(runtime, agent, 6)
        for count in range(2, 7):
            await room.has_had(count)
            room.let_out()
        room.let_out()
        await asyncio.gather(*map(result, runs))
    assert (room.entered, room.largest) == (list(range(6)), 2)


async def test_tools_share_a_rate_and_queueing_is_outside_the_timeout(clock):
    starts, began, limit = [], clock.now(), Limit(2, per=60)

    async def note(n: int) -> None:
        starts.append(clock.now() - began)

    tools = [tool(name=name, limit=limit, timeout=5)(note) for name in ("one", "other")]
    async with runtime_of(agent := caller(*tools), clock=clock) as runtime:
        runs = await queued(runtime, agent, 5)
        for first in (0, 2, 4):
            await asyncio.gather(*map(result, runs[first : first + 2]))
            clock.advance(60)
    assert starts == [0, 0, 60, 60, 120]


@pytest.mark.parametrize("command", ["cancel", "pause", "interrupt"])
async def test_a_queued_write_that_is_stopped_never_goes_out_and_frees_its_place(command):
    room = Room()

    @tool(limit=Limit(concurrent=1))
    async def write(n: int) -> None:
        await room.stay(n)

    async with runtime_of(agent := caller(write)) as runtime:
        _, second, third = await queued(runtime, agent, 3)
        await getattr(second, command)()
        room.let_out(3)
        await result(third)
        assert (await idle(second)).status == ("cancelled" if command == "cancel" else "paused")
    assert room.entered == [0, 2]


async def test_a_write_that_was_only_queued_at_a_shutdown_is_not_in_doubt(path, clock):
    written = []

    @tool(limit=Limit(1, per=60))
    async def write(n: int) -> None:
        written.append(n)

    async with runtime_of(agent := caller(write), database=path, clock=clock) as runtime:
        first, second = await queued(runtime, agent, 2)
        await result(first)
    async with runtime_of(agent, database=path, clock=clock) as runtime:
        await result(await runtime.get(second.id))
    assert written == [0, 1]


async def test_failed_and_cancelled_calls_give_their_places_back():
    room = Room()

    @tool(effect="read", limit=Limit(concurrent=1))
    async def look(n: int) -> int:
        await room.stay(n)
        return 1 // (n - 1)

    async with runtime_of(agent := caller(look)) as runtime:
        cancelled, failing, last = await queued(runtime, agent, 3)
        await room.has_had(1)
        await cancelled.cancel()
        room.let_out(2)
        assert (await result(last), (await idle(failing)).status) == (1, "failed")


async def test_a_thread_keeps_its_place_until_it_returns(clock):
    loop, room = asyncio.get_running_loop(), Room()

    @tool(effect="read", limit=Limit(concurrent=1))
    def look(n: int) -> None:
        asyncio.run_coroutine_threadsafe(room.stay(n), loop).result()

    async with runtime_of(agent := caller(look), clock=clock) as runtime:
        first, second = await queued(runtime, agent, 2)
        await room.has_had(1)
        await first.cancel()
        await idle(first)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(room.has_had(2), 0.1)
        room.let_out(2)
        await result(second)
    assert room.largest == 1


def lodger(room, **options):
    async def step(ctx):
        await room.stay(ctx.state.n)
        return Done()

    return agent_with(step, **options)


@pytest.mark.parametrize(("of_runtime", "of_agent"), [(2, None), (100, 2), (2, 100)])
async def test_max_active_bounds_the_runs_at_work_oldest_first(database, of_runtime, of_agent):
    agent = lodger(room := Room(), max_active=of_agent)
    async with runtime_of(agent, database=database, max_active=of_runtime) as runtime:
        runs = [await runtime.start(agent, Tally(n)) for n in range(6)]
        last = await runs[-1].snapshot()
        assert (last.status, last.reason.code) == ("created", "queued")
        for count in range(2, 7):
            await room.has_had(count)
            room.let_out()
        room.let_out()
        await asyncio.gather(*map(result, runs))
    assert (room.entered, room.largest) == (list(range(6)), 2)


async def echo(ctx):
    await ctx.reply(await ctx.receive("say"))
    return echo


async def test_a_waiting_run_holds_no_slot_and_a_full_runtime_still_obeys_commands():
    busy, chat = lodger(room := Room()), agent_with(echo, name="chat")
    async with runtime_of(busy, chat, max_active=1) as runtime:
        kept, dropped = [await waiting(runtime, chat) for _ in range(2)]
        await runtime.start(busy, {})
        await room.has_had(1)
        await dropped.cancel()
        with pytest.raises(RunCancelled):
            await result(dropped)
        reply = asyncio.create_task(kept.request("say", "hello", timeout=PATIENCE))
        await seen(kept, "signal.received")
        assert not reply.done()
        room.let_out()
        assert await reply == "hello"


async def test_an_agent_at_its_own_limit_holds_up_no_other():
    batch, chat = lodger(Room(), max_active=2), agent_with(echo, name="chat")
    async with runtime_of(batch, chat, max_active=3) as runtime:
        await asyncio.gather(*(runtime.start(batch, {}) for _ in range(20)))
        assert await (await runtime.start(chat, {})).request("say", "hi", timeout=PATIENCE) == "hi"


async def test_a_chat_gets_the_first_slot_that_a_large_batch_frees(database):
    item, chat = lodger(room := Room(), name="item"), agent_with(echo, name="chat")

    async def fan_out(ctx):
        await ctx.map(item, map(Tally, range(200)))

    async def has_joined_the_queue():
        return (await row(store, talk.id)).owner is None

    async with (
        runtime_of(batch := agent_with(fan_out), item, chat, database=database, max_active=4) as runtime,
        opened(database, ()) as store,
        asyncio.timeout(PATIENCE),
    ):
        talk = await waiting(runtime, chat)
        await runtime.start(batch, {})
        for turn in range(3):
            await room.has_had(4 + turn)
            await talk.send("say", turn)
            await seen(talk, "signal.received", turn + 1)
            await eventually(has_joined_the_queue)
            room.let_out()
            await seen(talk, "step.completed", turn + 1)
        assert len(room.entered) <= 7


async def test_runs_that_loop_for_ever_make_way_for_another_agent():
    async def spin(ctx):
        return spin

    async def greet(ctx):
        return Done("hello")

    spinner, greeter = agent_with(spin), agent_with(greet, name="greeter")
    async with runtime_of(spinner, greeter, max_active=2) as runtime:
        for _ in range(2):
            await runtime.start(spinner, {})
        assert await result(await runtime.start(greeter, {})) == "hello"


async def test_a_chat_does_not_queue_behind_a_whole_batch_for_a_limit_that_they_share():
    room = Room()

    @tool(effect="read", limit=Limit(concurrent=1))
    async def model(n: int) -> None:
        await room.stay(n)

    async with runtime_of(batch := caller(model), chat := caller(model, name="chat")) as runtime:
        await queued(runtime, batch, 20)
        await seen(talk := await runtime.start(chat, Tally(-1)), "effect.opened")
        room.let_out(21)
        await result(talk)
    assert room.entered.index(-1) <= 2


async def test_a_batch_that_is_stuck_behind_its_rate_limit_leaves_room_for_a_chat(clock):
    @tool(limit=Limit(1, per=3600))
    async def write(n: int) -> None:
        pass

    batch, chat = caller(write), agent_with(echo, name="chat")
    async with runtime_of(batch, chat, max_active=10, clock=clock) as runtime:
        runs = [await runtime.start(batch, Tally(n)) for n in range(20)]
        await result(runs[0])
        await seen(runs[9], "effect.opened")
        assert await (await runtime.start(chat, {})).request("say", "hi", timeout=PATIENCE) == "hi"
