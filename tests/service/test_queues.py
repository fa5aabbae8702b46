"""An agent's queue: how many of its runs may start, and be under way."""

import asyncio

import pytest

from perdure import Call, Limit, Retention, RunFailed, SyncRuntime, current_context, tool, workflow
from perdure.engine import deadlocks
from perdure.testing import crash_test
from perdure_storage.transfer import copy
from service.kit import grows, nothing_is_held, rests, results
from support.postgres import fresh_database
from support.runs import PATIENCE, idle, result, runtime_of

ONE = Limit(concurrent=1, shared="sync")


@tool(name="note_in_queue")
async def note(call: Call, what: str) -> None:
    call.deps.append(what)


@note.compensate
async def unnote(call: Call, result: None, what: str) -> None:
    call.deps.append(f"undo {what}")


def job_in(queue, name="job"):
    """It notes its name, and then waits to be told to end, or to fail."""

    @workflow(name=name, queue=queue)
    async def job(name: str) -> str:
        await note(name)
        ctx = current_context()
        if await ctx.receive("go") == "fail" and "mended" not in ctx.deps:
            raise RuntimeError("broken")
        return name

    return job


async def start(runtime, agent, names, **options):
    return [await runtime.start(agent, {"name": name}, run_id=name, **options) for name in names]


async def finish(*runs):
    for run in runs:
        await run.send("go")
    await results(runs)


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(deadlocks, "INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(deadlocks, "MAX_SHARE_OF_TIME", 1)


async def test_runs_stay_created_and_start_in_order_of_arrival(database):
    job, noted = job_in(ONE), []
    options = {"database": database, "deps": noted}
    async with runtime_of(database=database) as client:
        runs = await start(client, "job", "ab")  # Before any worker has told the database of the queue.
        async with runtime_of(job, **options) as one, runtime_of(job, **options) as two:
            for runtime, name in zip((one, client, two), "cde", strict=True):
                runs += await start(runtime, "job", name)
            await rests(runs[0], "signal")
            for run in runs[1:]:
                assert "queue sync" in await rests(run, "limit")
                assert (await run.snapshot()).status == "created"
            assert noted == ["a"]
            await finish(*reversed(runs))
            await nothing_is_held(one)
    assert noted == [*"abcde"]


async def test_calls_counts_starts_and_each_value_has_its_own_queue(database, clock):
    job, noted = job_in(Limit(2, per=60, shared="sync", each="customer")), []
    async with runtime_of(job, database=database, deps=noted, clock=clock) as runtime:
        *_, c = await start(runtime, job, "abc", tags={"customer": "1"})
        await start(runtime, job, "d", tags={"customer": "2"})
        await grows(noted, 3)
        await rests(c, "limit")
        assert sorted(noted) == [*"abd"]
        clock.advance(60)
        await rests(c, "signal")


async def test_a_run_keeps_its_place_while_paused_but_not_one_that_it_has_not_used(database):
    job, noted = job_in(ONE), []
    async with runtime_of(job, database=database, deps=noted) as runtime:
        a, b, c, d = await start(runtime, job, "abcd")
        await rests(a, "signal")
        await a.pause()
        await b.pause()
        await c.cancel()
        await rests(d, "limit")
        await a.cancel()
        await rests(d, "signal")
        await b.resume()
        await rests(b, "limit")
        await finish(d, b)
        await nothing_is_held(runtime)
    assert noted == [*"adb"]


@pytest.mark.parametrize("again", ["redrive", "rollback", "fork"])
async def test_a_redrive_a_rollback_and_a_fork_queue_again(database, again):
    job, noted = job_in(ONE), []
    async with runtime_of(job, database=database, deps=noted) as runtime:
        a, b = await start(runtime, job, "ab")
        await a.send("go", "fail")
        with pytest.raises(RunFailed):
            await result(a)
        await rests(b, "signal")
        noted.append("mended")
        if again == "rollback":
            undoing = asyncio.create_task(a.rollback())
        else:
            a = await a.fork(1, effects="repeat") if again == "fork" else await a.redrive() or a
        await rests(a, "limit")
        assert noted == ["a", "b", "mended"]
        await finish(b)
        if again == "rollback":
            assert (await undoing).status == "failed"
        else:
            await (finish(a) if again == "fork" else result(a))
        await nothing_is_held(runtime)
    assert noted[3:] == {"redrive": [], "rollback": ["undo a"], "fork": ["a"]}[again]


@pytest.mark.parametrize(
    ("queue", "started"),
    [(None, "abc"), (Limit(concurrent=2, shared="sync"), "ab"), (Limit(concurrent=1, shared="other"), "ab")],
)
async def test_a_deploy_may_change_or_remove_the_queue(database, queue, started):
    noted = []
    async with runtime_of(job_in(ONE), database=database, deps=noted) as runtime:
        for run, code in zip(await start(runtime, "job", "abc"), ("signal", "limit", "limit"), strict=True):
            await rests(run, code)
    async with runtime_of(job_in(queue), database=database, deps=noted) as runtime:
        runs = [await runtime.get(name) for name in "abc"]
        for run in runs:
            await rests(run, "signal" if run.id in started else "limit")
        assert sorted(noted) == [*started]
        await finish(*runs)
        await nothing_is_held(runtime)


async def test_an_agent_with_no_worker_gives_way_to_another_in_its_queue(database):
    old, new, noted = job_in(ONE, "old"), job_in(ONE, "new"), []
    async with runtime_of(old, database=database):
        pass
    async with runtime_of(database=database) as client:
        await start(client, "old", "a")
    async with runtime_of(new, database=database, deps=noted) as runtime:
        a, [b] = await runtime.get("a"), await start(runtime, new, "b")
        await rests(b, "signal")
        async with runtime_of(old, database=database, deps=noted):
            assert "queue sync" in await rests(a, "limit")
            await finish(b, a)
    assert noted == ["b", "a"]


@workflow(queue=ONE)
async def tree(name: str, depth: int) -> None:
    await note(f"begin {name}")
    if depth:
        await current_context().map(tree, [{"name": f"{name}{n}", "depth": depth - 1} for n in range(2)])
    await note(f"end {name}")


async def test_a_place_is_lent_to_one_descendant_at_a_time(database, eager):
    noted = []
    async with runtime_of(tree, database=database, deps=noted) as runtime:
        await results([await runtime.start(tree.bind("a", 2)), await runtime.start(tree.bind("b", 0))])
        await nothing_is_held(runtime)

    def order(name, depth):
        below = [line for n in range(2) for line in order(f"{name}{n}", depth - 1)] if depth else []
        return [f"begin {name}", *below, f"end {name}"]

    assert noted == order("a", 2) + order("b", 0)


async def test_a_crash_at_any_commit_leaks_no_place():
    report = await crash_test(tree, {"name": "a", "depth": 1}, list, max_points=12)
    assert len(report.points) > 8


async def test_a_backup_and_a_copy_keep_the_line(path, tmp_path):
    job = job_in(ONE)
    async with runtime_of(job, database=path, deps=[]) as runtime:
        for run, code in zip(await start(runtime, job, "abc"), ("signal", "limit", "limit"), strict=True):
            await rests(run, code)
        await runtime.backup(backup := tmp_path / "backup.db")
    with fresh_database() as url:
        await copy(path, url)
        for database in (backup, url):
            async with runtime_of(job, database=database, deps=(noted := [])) as runtime:
                runs = [await runtime.get(name) for name in "abc"]
                for run in runs:
                    if database is backup:
                        await run.redrive()
                    await rests(run, "signal" if run.id == "a" else "limit")
                await finish(*reversed(runs))
            assert noted == ["b", "c"]


async def test_pruning_leaves_the_line_alone(database, clock):
    job = job_in(ONE)
    async with runtime_of(job, database=database, deps=[], clock=clock) as runtime:
        a, b, c = await start(runtime, job, "abc")
        await finish(a)
        await rests(b, "signal")
        clock.advance(10)
        await runtime.prune(Retention(runs=1))
        await rests(c, "limit")
        await finish(b, c)


def test_a_sync_runtime_queues_too(database):
    job, noted = job_in(ONE), []
    with SyncRuntime(database, agents=[job], deps=noted) as runtime:
        runs = [runtime.start(job.bind(name)) for name in "abc"]
        for run in reversed(runs):
            run.send("go")
        assert [run.result(PATIENCE) for run in runs] == noted == [*"abc"]


# Runs that wait for each other's places


@workflow(queue=Limit(concurrent=1, shared="accounts", each="account"))
async def transfer(to: str | None = None, seconds: float | None = None) -> str:
    if to is None:
        return "credited"
    ctx = current_context()
    await ctx.receive("go")
    child = await ctx.spawn(transfer.bind(), run_id=f"credit-{to}", tags={"account": to})
    try:
        return await ctx.join(child, seconds)
    except TimeoutError:
        return "gave up"


async def cross(runtime, seconds=None):
    """Each holds one account's place, and waits for a child that needs the other's."""
    runs = [
        await runtime.start(transfer.bind(to, limit), run_id=own, tags={"account": own})
        for own, to, limit in (("a", "b", None), ("b", "a", seconds))
    ]
    for run in runs:
        await rests(run, "signal")
    for run in runs:
        await run.send("go")
    return runs


async def test_runs_that_wait_for_each_others_places_park_and_say_so(database, eager):
    async with runtime_of(transfer, database=database) as one, runtime_of(transfer, database=database):
        a, b = await cross(one)
        assert await rests(a, "deadlock") == (
            "These runs wait for each other, so none can go on: 'a' waits for 'credit-b';"
            " 'credit-b' waits for 'b' to leave the queue accounts; 'b' waits for 'credit-a';"
            " 'credit-a' waits for 'a' to leave the queue accounts."
            " Cancel one of them, or raise the queue's concurrent=. Then redrive those that are parked."
        )
        await rests(b, "deadlock")
        await a.redrive()
        await b.redrive()
        await rests(a, "deadlock")
        await b.cancel()
        await a.redrive()
        assert await result(a) == "credited"
        await nothing_is_held(one)


async def test_a_circle_may_lead_through_a_map_and_runs_that_have_no_queue(database, eager):
    @workflow
    async def middle(last: bool) -> None:
        ctx = current_context()
        if last:
            await ctx.join(await ctx.spawn(top.bind(True), run_id="bottom", detached=True))

    @workflow(queue=ONE)
    async def top(bottom: bool = False) -> None:
        if not bottom:
            await current_context().map(middle, [{"last": n == 1} for n in range(3)], concurrency=1)

    async with runtime_of(top, middle, database=database) as runtime:
        run = await runtime.start(top.bind(), run_id="top")
        assert "'bottom' waits for 'top' to leave the queue sync" in await rests(run, "deadlock")
        await run.cancel()
        await result(await runtime.get("bottom"))


async def test_only_a_certain_deadlock_parks_and_only_the_holders_in_it(database, clock, eager):
    """A detached child borrows no place. Its deadlock is found last, and so after the others were judged."""

    @workflow(queue=Limit(concurrent=1, shared="own"))
    async def selfish(child: bool = False) -> None:
        if not child:
            await current_context().join(await current_context().spawn(selfish.bind(True), detached=True))

    @workflow(queue=Limit(concurrent=1, shared="onlookers"))
    async def onlooker() -> None:
        await current_context().join("selfish")

    async with runtime_of(transfer, selfish, onlooker, database=database, clock=clock) as runtime:
        a, b = await cross(runtime, seconds=60)
        await rests(a, "child")
        await rests(b, "child")
        for run_id in ("credit-a", "credit-b"):
            await rests(await runtime.get(run_id), "limit")
        stuck = await runtime.start(selfish.bind(), run_id="selfish")
        first, second = [await runtime.start(onlooker.bind()) for _ in range(2)]
        await rests(stuck, "deadlock")
        await rests(first, "child")
        await rests(second, "limit")
        clock.advance(60)
        assert await results([a, b]) == ["credited", "gave up"]


async def test_an_idle_worker_does_not_search_for_deadlocks(monkeypatch, eager):
    job, searches = job_in(ONE), []
    async with runtime_of(job, deps=[]) as runtime:
        store = runtime._engine.store
        real = store.waiting_holders
        monkeypatch.setattr(store, "waiting_holders", lambda agents: searches.append(1) or real(agents))
        for run in await start(runtime, job, "ab"):
            await idle(run) if run.id == "a" else await rests(run, "limit")
        await asyncio.sleep(0.1)
        before = len(searches)
        await asyncio.sleep(0.2)
        assert 0 < before == len(searches)
