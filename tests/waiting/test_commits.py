"""How many commits a command costs a run that waits, and that the shorter way loses nothing."""

import asyncio
import contextlib
import contextvars
import gc
import logging

from perdure import Budget, Done, StorageError, tool
from support.runs import agent_of, agent_with, idle, result, runtime_of, waiting


@tool(approval=True)
async def sign_off() -> str:
    return "signed"


@tool
async def stamp() -> None:
    pass


def signals(count):
    async def body(ctx):
        return [await ctx.receive("go", int) for _ in range(count)]

    return agent_of(body)


def commits_of(runtime):
    commits = []
    runtime.listen(lambda events, _: commits.append([event.kind for event in events]))
    return commits


async def test_an_approval_has_taken_effect_in_the_commit_that_stores_it(database):
    agent = agent_of(lambda ctx: ctx.call(sign_off))
    async with runtime_of(agent, database=database) as worker:
        [request] = await (await waiting(worker, agent, run_id="run")).pending()

    async with runtime_of(database=database) as client:
        run, commits = await client.get("run"), commits_of(client)
        client._engine.supervisor.spawn = None  # It must need no actor.
        await run.approve(request.id)
        assert (commits, await run.pending()) == ([["request.closed"]], [])
        assert (await run.snapshot()).status == "running"

    async with runtime_of(agent, database=database) as worker:
        assert await result(await worker.get("run")) == "signed"


async def test_signals_that_come_with_no_worker_up_are_received_in_order_and_once(database):
    agent = signals(80)  # Enough for the head to be written several times.
    async with runtime_of(agent, database=database) as worker:
        await waiting(worker, agent, run_id="run")

    async with runtime_of(database=database) as one, runtime_of(database=database) as other:
        runs = [await one.get("run"), await other.get("run")]
        for number in range(80):
            await asyncio.gather(*(run.send("go", number, message_id=str(number)) for run in runs))
        assert len((await one._engine.store.load("run")).events) < 40

    async with runtime_of(agent, database=database) as worker:
        assert await result(await worker.get("run")) == list(range(80))


async def test_a_signal_that_the_run_does_not_wait_for_leaves_its_timer_set(clock):
    async def body(ctx):
        await ctx.sleep(60)
        return await ctx.receive("go", int)

    async with runtime_of(agent := agent_of(body), clock=clock) as runtime:
        run = await waiting(runtime, agent)
        commits = commits_of(runtime)
        await run.send("go", 7)
        assert (commits, (await idle(run)).reason.code) == ([["signal.received"]], "timer")
        clock.advance(60)
        assert await result(run) == 7


async def test_a_signal_that_finds_the_budget_spent_parks_the_run(database):
    async def first(ctx):
        await ctx.receive("go")
        return Done()

    async with runtime_of(agent := agent_with(first), database=database) as worker:
        await waiting(worker, agent, run_id="run", budget=Budget(steps=1))
    async with runtime_of(database=database) as client:
        run = await client.get("run")
        await run.set_budget(Budget(steps=0))
        await run.send("go")
        assert (await idle(run)).status == "needs_attention"


async def test_steps_and_calls_leave_nothing_for_the_garbage_collector():
    """Its passes would take a fifth of a busy worker's time, and each full one stalls the host."""

    async def step(ctx):
        await ctx.call(stamp)
        ctx.state.n += 1
        return step if ctx.state.n < 5 else Done()

    async with runtime_of(agent := agent_with(step)) as runtime:
        await result(await runtime.start(agent, {}))
        gc.collect()
        gc.disable()
        try:
            for _ in range(20):
                await result(await runtime.start(agent, {}))
            assert gc.collect() < 20
        finally:
            gc.enable()


async def test_a_clock_is_read_only_on_the_loop(path):
    class LoopClock:
        def now(self):
            return 1.8e9 + asyncio.get_running_loop().time()

        async def sleep_until(self, moment):
            await asyncio.sleep(moment - self.now())

    agent = agent_of(lambda ctx: ctx.receive("go", int))
    async with runtime_of(agent, database=path, clock=LoopClock()) as runtime:
        run = await waiting(runtime, agent)
        await run.send("go", 7)
        assert await result(run) == 7


async def test_readers_that_keep_coming_do_not_hold_up_closing(path):
    async def keep_reading(run):
        with contextlib.suppress(StorageError):
            while not stop:
                await run.snapshot()
                await asyncio.sleep(0)

    agent, stop = signals(1), False
    runtime = await runtime_of(agent, database=path).__aenter__()
    run = await waiting(runtime, agent)
    readers = []
    for _ in range(4):
        readers.append(asyncio.create_task(keep_reading(run)))
        await asyncio.sleep(0)
    closing = asyncio.create_task(runtime.__aexit__(None, None, None))
    closed, _ = await asyncio.wait([closing], timeout=20)
    stop = True
    await asyncio.gather(closing, *readers)
    assert closed


async def test_a_log_filter_that_raises_strands_no_approved_run(path):
    request_id = contextvars.ContextVar("request_id")

    def raise_once(record):
        if record.msg == "request.closed":
            request_id.get()
        return True

    logger, handler = logging.getLogger("perdure.events"), logging.StreamHandler()
    handler.addFilter(raise_once)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        agent = agent_of(lambda ctx: ctx.call(sign_off))
        async with runtime_of(agent, database=path) as runtime:
            run = await waiting(runtime, agent)
            with contextlib.suppress(LookupError):
                await run.approve((await run.pending())[0].id)
            assert await run.result(5) == "signed"
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)


async def test_an_approval_in_a_batch_that_is_tried_again_is_applied_once(path):
    agent = agent_of(lambda ctx: ctx.call(sign_off))
    async with runtime_of(agent, database=path) as runtime:
        runs = [await waiting(runtime, agent) for _ in range(5)]
        asked = [(run, (await run.pending())[0].id) for run in runs]
        both = [decide(id_) for run, id_ in asked for decide in (run.approve, run.deny)]
        answers = await asyncio.gather(*both, return_exceptions=True)
        assert [type(answer).__name__ for answer in answers] == ["NoneType", "Conflict"] * 5
        for run in runs:
            assert await result(run) == "signed"
            assert [event.kind async for event in run.events()].count("request.closed") == 1
