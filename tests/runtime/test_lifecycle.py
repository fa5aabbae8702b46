"""Starting, finding, pausing, cancelling and leaving."""

import asyncio
import threading

import pytest

from perdure import Agent, Conflict, Done, NotFound, RunCancelled, RunEnded, Runtime, StorageError, tool
from perdure_storage.connect import store_for
from support.runs import Box, Latch, Wrapped, agent_of, forever, kinds, patrolled, result_of, running, seen
from support.world import run_python


async def echo(ctx):
    return ctx.state.value


async def test_the_same_start_gives_the_same_run_and_another_is_a_conflict(database):
    entries = []

    async def body(ctx):
        entries.append(ctx.state.value)

    agent = agent_of(body)
    async with Runtime(database, agents=[agent]) as runtime:
        runs = await asyncio.gather(
            *(runtime.start(agent, Box({"a": 1, "b": 2}), run_id="r") for _ in range(5))
        )
        runs.append(await runtime.start("agent", {"value": {"b": 2, "a": 1}}, run_id="r"))
        with pytest.raises(Conflict, match="other input"):
            await runtime.start(agent, Box(2), run_id="r")
        runs.append(await runtime.start(agent, Box(2), run_id="r", if_exists="reuse"))
        await asyncio.gather(*(run.result() for run in runs))
    assert (len(set(runs)), entries) == (1, [{"a": 1, "b": 2}])


async def test_an_unknown_id_is_not_found(database):
    async with Runtime(database) as runtime:
        with pytest.raises(NotFound, match="no run 'nope'"):
            await runtime.get("nope")


async def test_list_filters_and_pages_newest_first(database):
    one, other = agent_of(echo, "one"), agent_of(lambda ctx: ctx.receive("never"), "other", version=2)
    async with Runtime(database, agents=[one, other]) as runtime:
        for n in range(7):
            run = await runtime.start(
                other if n % 2 else one, Box(), run_id=str(n), tags={"third": str(n % 3)}
            )
            await run.wait_idle()

        async def ids(**where):
            return "".join(run.id for run in await runtime.list(**where))

        assert await ids(agent=one) == await ids(status="completed") == await ids(version=1) == "6420"
        assert await ids(tags={"third": "0"}, agent="other") == "3"
        assert await ids(tags={"third": "' OR 1=1 --"}) == ""
        pages = [await runtime.list(limit=3)]
        while pages[-1].cursor:
            pages.append(await runtime.list(limit=3, cursor=pages[-1].cursor))
        assert ["".join(run.id for run in page) for page in pages] == ["654", "321", "0"]


def two_payments(latch, paid):
    @tool
    async def pay(n: int) -> None:
        await latch()
        paid.append(n)

    async def body(ctx):
        await ctx.call(pay, 1)
        await ctx.call(pay, 2)

    return body


async def test_pause_lets_a_call_finish_starts_no_other_and_outlives_the_process(database):
    latch, paid = Latch(), []
    agent = agent_of(two_payments(latch, paid))
    async with running(agent, database) as run:
        await latch.reached()
        await run.pause()
        latch.open()
        assert ((await run.wait_idle()).status, paid) == ("paused", [1])
    async with running(agent, database) as run:
        assert (await run.wait_idle()).reason.code == "paused"
        await run.resume()
        await run.result()
    assert paid == [1, 2]


async def test_cancel_lets_a_write_finish_and_starts_no_other(database):
    latch, paid = Latch(), []
    async with running(two_payments(latch, paid), database) as run:
        await latch.reached()
        await run.cancel("no longer wanted")
        assert (await run.snapshot()).status == "running"
        latch.open()
        with pytest.raises(RunCancelled, match="no longer wanted"):
            await run.result()
        assert (paid, [effect.status for effect in await run.effects()]) == ([1], ["succeeded"])


async def test_cancel_stops_a_read():
    hang = tool(effect="read")(forever)
    async with running(lambda ctx: ctx.call(hang)) as run:
        await seen(run, "effect.started")
        await run.cancel()
        assert (await run.wait_idle()).status == "cancelled"


async def test_an_ended_run_refuses_commands_and_a_late_cancel_is_harmless():
    async with running(echo, state=Box(1)) as run:
        await run.result()
        for command in (run.pause, run.crash, run.interrupt, lambda: run.send("x")):
            with pytest.raises(RunEnded):
                await command()
        with pytest.raises(Conflict):
            await run.redrive()
        await run.cancel()
        assert await run.result() == 1


async def test_giving_up_on_a_result_never_touches_the_run():
    latch = Latch()
    async with running(lambda ctx: latch()) as run:
        with pytest.raises(TimeoutError, match="goes on"):
            await run.result(timeout=0.01)
        waiter = asyncio.create_task(run.result())
        await latch.reached()
        waiter.cancel()
        latch.open()
        assert await run.result() is None


async def test_leaving_gives_a_call_its_grace_and_suspends_the_rest(database):
    latch, paid = Latch(), []
    agent = agent_of(two_payments(latch, paid))
    async with running(agent, database, shutdown_grace=20):
        await latch.reached()
        asyncio.get_running_loop().call_later(0.05, latch.open)
    assert paid == [1]
    async with running(agent, database) as run:
        await run.result()
        assert (paid, (await run.snapshot()).restarts) == ([1, 2], 0)
        assert not {"run.recovered", "actor.crashed", "effect.unknown"} & set(await kinds(run))


async def test_a_write_that_outlasts_the_grace_is_unknown_and_is_not_sent_again(database):
    latch, paid = Latch(), []
    agent = agent_of(two_payments(latch, paid))
    async with running(agent, database):
        await latch.reached()
    latch.open()
    async with running(agent, database) as run:
        assert ((await run.wait_idle()).reason.code, paid) == ("unknown_outcome", [])


async def test_many_stops_spend_none_of_a_reads_attempts(database):
    latches = [Latch() for _ in range(5)]

    @tool(effect="read")
    async def look() -> str:
        if latches:
            await latches[0]()
        return "seen"

    agent = agent_of(lambda ctx: ctx.call(look))
    while latches:
        async with running(agent, database):
            await latches[0].reached()
        del latches[0]
    assert await result_of(agent, database) == "seen"


async def test_the_hosts_own_exception_leaves_the_block_as_it_is():
    with pytest.raises(KeyError):
        async with running(lambda ctx: forever()):
            raise KeyError


async def test_leaving_leaves_no_task_and_nobody_waiting(database):
    before = asyncio.all_tasks()
    async with running(lambda ctx: forever(), database) as run:
        waiter = asyncio.create_task(run.result())
        await run.snapshot()
    with pytest.raises(StorageError, match="closed"):
        await waiter
    assert asyncio.all_tasks() == before


async def test_a_runtime_leaves_alone_what_it_does_not_know(database):
    async with running(agent_of(lambda ctx: forever(), version=2), database) as run:
        await seen(run, "run.started")
    older, stranger = agent_of(echo), agent_of(echo, "stranger")
    async with Runtime(database, agents=[older, stranger]) as runtime:
        before = await kinds(await runtime.get("run"))
        await (await runtime.start(stranger, Box())).result()
        assert await kinds(await runtime.get("run")) == before


async def test_a_run_goes_on_under_a_flood_of_signals(database):
    agent, write = Agent("busy", Box), tool(name="write")(lambda: None)

    @agent.step
    async def work(ctx):
        await ctx.call(write)
        with pytest.raises(TimeoutError):
            await ctx.receive("other", timeout=0.01)
        return Done("through")

    async def flood(run):
        sent = 0
        with pytest.raises(RunEnded):
            while True:
                await run.send("noise")
                sent += 1
        return sent

    async with running(agent, database) as run:
        sent = await asyncio.gather(*(flood(run) for _ in range(8)))
        assert await run.result() == "through"
        await run.wait_idle()
        assert (await kinds(run)).count("signal.received") == sum(sent)


def test_a_runtime_prints_nothing_and_one_left_open_never_blocks_exit(path):
    child = run_python(
        "-c",
        f"""
import asyncio
from perdure import Runtime
from support.runs import Box, agent_of

async def main():
    global runtime
    agent = agent_of(lambda ctx: 1 / 0)
    runtime = await Runtime({str(path)!r}, agents=[agent]).__aenter__()
    assert (await (await runtime.start(agent, Box())).wait_idle()).status == "failed"

asyncio.run(main())
""",
    )
    assert child.stdout + child.stderr == ""


def test_importing_loads_no_extra_and_not_the_command_line():
    loaded = run_python("-c", "import perdure, sys; print(*sys.modules)").stdout.split()
    heavy = {"pydantic", "pydantic_ai", "mcp", "starlette", "opentelemetry", "asyncpg", "typer", "rich"}
    assert heavy.union({"perdure.cli", "perdure.testing", "jsonschema"}).isdisjoint(loaded)


async def test_a_result_is_kept_when_a_command_from_elsewhere_races_the_runs_release(database):
    returning, releasing, noticed = Latch(), Latch(), asyncio.Event()

    @tool
    async def slow() -> None:
        await returning()

    async def commit(real, change):
        if change.extras and change.extras.release:
            await releasing()
        await real(change)

    async def owned(real, *, with_unread):
        if (found := await real(with_unread=with_unread)) and with_unread:
            noticed.set()
        return found

    store = Wrapped(store_for(database, fsync=False), commit=commit, owned=owned)
    async with running(lambda ctx: ctx.call(slow), store) as run, Runtime(database) as client:
        await returning.reached()
        await run.cancel()
        returning.open()
        await releasing.reached()  # This commit holds the tool's result, and the signal will refuse it.
        noticed.clear()
        await (await client.get(run.id)).send("poke")
        await noticed.wait()
        releasing.open()
        await run.wait_idle()
        assert (await run.effects())[0].status == "succeeded"


async def test_signals_that_race_with_no_worker_up_leave_the_run_idle(database):
    async with running(lambda ctx: ctx.receive("never"), database) as run:
        await run.wait_idle()
    async with Runtime(database) as client:
        run = await client.get("run")
        for _ in range(5):
            await asyncio.gather(run.send("noise"), run.send("noise"))
            await run.send("noise")
        assert (await run.wait_idle(20)).reason.code == "signal"


async def test_a_stop_is_not_blamed_on_a_reconcile(database):
    latches = [Latch() for _ in range(4)]

    @tool(name="lose_the_answer")
    async def pay() -> str:
        raise ConnectionResetError

    @pay.reconcile
    async def find() -> str:
        return await latches[0]() if latches else "found"

    agent = agent_of(lambda ctx: ctx.call(pay))
    while latches:
        async with running(agent, database):
            await latches[0].reached()
        del latches[0]
    assert await result_of(agent, database) == "found"


async def test_a_write_that_awaits_a_thread_keeps_its_run_past_the_stop(path):
    began, release, looks = threading.Event(), threading.Event(), []

    @tool(name="wrapped_sdk")
    async def pay() -> None:
        await asyncio.to_thread(lambda: began.set() or release.wait(20))

    pay.reconcile(lambda: looks.append(release.is_set()))
    agent = agent_of(lambda ctx: ctx.call(pay))
    async with running(agent, path):
        await asyncio.to_thread(began.wait)
    store, searches = patrolled(path)
    async with running(agent, store) as run:
        await searches(2)
        release.set()
        await run.result()
    assert looks == [True]
