"""A tool's limit, counted in the database."""

import asyncio
from collections import Counter

import pytest

from perdure import Agent, Budget, Call, Done, Limit, NotApplied, Retry, tool, workflow
from perdure.testing import crash_test
from service.kit import Desk, grows, nothing_is_held, rests, results
from support.runs import Box, agent_of, events, result, running, runtime_of, seen

ONE = Limit(concurrent=1, shared="provider")


def asking(limit, name="ask", effect="read", **options):
    async def call(call: Call, name: str) -> str:
        return await call.deps.serve(name)

    limited = tool(effect=effect, limit=limit, name=f"limited_{effect}", **options)(call)

    @workflow(name=name)
    async def ask(name: str) -> str:
        return await limited(name)

    return ask, limited


async def line_up(runtime, ask, names, tag=None):
    """A run for each name, each waiting for the limit before the next is started."""
    runs = []
    for name in names:
        runs.append(await runtime.start(ask.bind(name), tags={tag: name[0]} if tag else None))
        await rests(runs[-1], "limit")
    return runs


async def test_workers_share_one_count_and_a_backlog_takes_no_slot(database):
    (ask, _), desk = asking(Limit(concurrent=2, shared="provider")), Desk("0", "1")
    options = {"database": database, "deps": desk, "max_active": 3}
    async with runtime_of(ask, **options) as a, runtime_of(ask, **options) as b:
        runs = [await a.start(ask.bind("0")), await b.start(ask.bind("1"))]
        await grows(desk.calls, 2)
        runs += [await (a, b)[n % 2].start(ask.bind(str(n))) for n in range(2, 12)]
        for run in runs[2:]:
            assert "provider" in await rests(run, "limit")
        assert "provider" in str(await runs[-1].explain())
        assert len(desk.calls) == 2
        desk.let_go("0")
        desk.let_go("1")
        assert await results(runs) == [str(n) for n in range(12)]
        await nothing_is_held(a)
    assert (desk.most, len(desk.calls)) == (2, 12)


async def test_a_rate_follows_the_clock_and_outlives_the_worker(database, clock):
    (ask, _), desk = asking(Limit(2, per=60, shared="provider")), Desk()
    async with runtime_of(ask, database=database, deps=desk, clock=clock) as runtime:
        await results([await runtime.start(ask.bind(name)) for name in "ab"])
    clock.advance(59)
    async with runtime_of(ask, database=database, deps=desk, clock=clock) as runtime:
        c, d, e = await line_up(runtime, ask, "cde")
        assert len(desk.calls) == 2
        clock.advance(1)
        assert await results([c, d]) == ["c", "d"]
        await rests(e, "limit")
        clock.advance(60)
        assert await result(e) == "e"


async def test_the_values_of_fair_by_take_turns_and_each_keeps_its_order(database):
    (ask, _), desk = asking(Limit(concurrent=1, shared="provider", fair_by="tenant")), Desk("a0")
    async with runtime_of(ask, database=database, deps=desk) as runtime:
        first = await runtime.start(ask.bind("a0"), tags={"tenant": "a"})
        await grows(desk.calls, 1)
        runs = await line_up(runtime, ask, ["a1", "a2", "a3", "b1", "b2"], "tenant")
        runs += await line_up(runtime, ask, ["untagged"])
        desk.let_go("a0")
        await results([first, *runs])
    assert desk.calls == ["a0", "b1", "untagged", "a1", "b2", "a2", "a3"]


@pytest.mark.parametrize("shared", ["provider", None])
async def test_each_value_has_its_own_limit_and_a_child_has_its_parents(database, shared):
    (ask, _), desk = asking(Limit(concurrent=1, shared=shared, each="tenant")), Desk("a0")

    @workflow
    async def parent() -> str:
        return await ask("a1")

    async with runtime_of(ask, parent, database=database, deps=desk) as runtime:
        first = await runtime.start(ask.bind("a0"), tags={"tenant": "a"})
        await grows(desk.calls, 1)
        second = await runtime.start(parent.bind(), tags={"tenant": "a"})
        await rests(second, "child")
        await result(await runtime.start(ask.bind("b0"), tags={"tenant": "b"}))
        await result(await runtime.start(ask.bind("untagged")))
        desk.let_go("a0")
        await results([first, second])
    assert desk.calls == ["a0", "b0", "untagged", "a1"]


async def test_fair_by_works_within_one_process_too():
    (ask, _), desk = asking(Limit(concurrent=1, fair_by="tenant")), Desk("a0")
    async with runtime_of(ask, deps=desk) as runtime:
        names = [*(f"a{n}" for n in range(9)), "b0"]
        runs = [await runtime.start(ask.bind(name), tags={"tenant": name[0]}) for name in names]
        await seen(runs[-1], "effect.opened")
        desk.let_go("a0")
        await results(runs)
    assert desk.calls.index("b0") <= 3


@pytest.mark.parametrize("command", ["pause", "cancel", "interrupt"])
async def test_a_run_that_is_stopped_in_line_holds_nobody_up(database, command):
    (ask, _), desk = asking(ONE), Desk("a")
    async with (
        runtime_of(ask, database=database, deps=desk) as runtime,
        runtime_of(database=database) as client,
    ):
        await runtime.start(ask.bind("a"))
        await grows(desk.calls, 1)
        b, c = await line_up(runtime, ask, "bc")
        await getattr(await client.get(b.id), command)()
        desk.let_go("a")
        await result(c)
        await nothing_is_held(runtime)
        assert desk.calls == ["a", "c"]
        if command != "cancel":
            await b.resume()
            assert await result(b) == "b"


async def test_a_run_that_its_budget_parked_in_line_goes_on_with_a_new_one(database, clock):
    (ask, _), desk = asking(ONE), Desk("a")
    async with runtime_of(ask, database=database, deps=desk, clock=clock) as runtime:
        await runtime.start(ask.bind("a"))
        await grows(desk.calls, 1)
        b = await runtime.start(ask.bind("b"), budget=Budget(deadline=10))
        await rests(b, "limit")
        clock.advance(10)
        await rests(b, "budget_exceeded")
        desk.let_go("a")
        await b.set_budget(None)
        assert await result(b) == "b"


@pytest.mark.parametrize(("effect", "error"), [("write", NotApplied), ("idempotent", ConnectionError)])
async def test_a_retry_waits_its_turn_on_disk(database, clock, effect, error):
    attempts = []

    @tool(effect=effect, limit=Limit(1, per=60, shared="provider"), retry=Retry(2, backoff=0))
    async def flaky(call: Call) -> int:
        attempts.append(call.attempt)
        if call.attempt == 1:
            raise error
        return call.attempt

    agent = agent_of(lambda ctx: ctx.call(flaky))
    async with runtime_of(agent, database=database, clock=clock) as runtime:
        run = await runtime.start(agent, {})
        await grows(attempts, 1)
        await rests(run, "limit")
        assert (attempts, await events(run, "run.woken")) == ([1], [])
        clock.advance(60)
        assert await result(run) == 2


async def test_a_call_that_must_be_repeated_gets_the_permit_before_its_sibling_can_use_it(database):
    _, put = asking(ONE, effect="idempotent", settle=0, retry=Retry(backoff=0))
    agent, desk = agent_of(lambda ctx: asyncio.gather(put("a"), put("b"))), Desk("a")
    async with runtime_of(agent, database=database, deps=desk) as runtime:
        await runtime.start(agent, {}, run_id="run")
        await grows(desk.calls, 1)
    desk.let_go("a")
    async with runtime_of(agent, database=database, deps=desk) as runtime:
        assert await result(await runtime.get("run")) == ["a", "b"]
    assert (Counter(desk.calls), desk.most) == ({"a": 2, "b": 1}, 1)


async def test_fresh_reads_under_a_busy_limit_lead_back_to_an_approved_call(database, clock):
    _, look = asking(Limit(1, per=60, shared="provider"), fresh=True)
    desk = Desk()

    @tool(approval=True)
    async def pay(call: Call) -> str:
        return await call.deps.serve("pay")

    async def body(ctx):
        return [await look("balance"), await look("rate"), await pay()]

    async with running(body, database, deps=desk, clock=clock) as run:
        await rests(run, "limit")
        clock.advance(60)
        await rests(run, "approval")
        await run.approve((await run.pending())[0].id)
        for count in (3, 4):
            await rests(run, "limit")
            clock.advance(60)
            await grows(desk.calls, count)
        await result(run)
    assert desk.calls == ["balance", "rate", "balance", "rate", "pay"]


async def test_on_resume_and_its_step_can_share_a_limit(database, clock):
    _, look = asking(Limit(1, per=60, shared="provider"))
    agent, desk = Agent("careful", Box), Desk()

    @agent.step
    async def work(ctx):
        return Done([await look("a"), await look("b")])

    @agent.on_resume
    async def check(ctx):
        await look("check")

    async with running(agent, database, deps=desk, clock=clock) as run:
        for count in (2, 3):
            await rests(run, "limit")
            clock.advance(60)
            await grows(desk.calls, count)
        await result(run)
    assert desk.calls == ["a", "check", "b"]


async def test_a_write_of_unknown_outcome_keeps_its_permit_until_it_has_settled(database, clock):
    ask, _ = asking(ONE)

    @tool(limit=ONE, settle=30)
    async def lost() -> None:
        raise ConnectionError

    writer, desk = agent_of(lambda ctx: ctx.call(lost)), Desk()
    async with runtime_of(ask, writer, database=database, deps=desk, clock=clock) as runtime:
        await rests(await runtime.start(writer, {}), "unknown_outcome")
        [run] = await line_up(runtime, ask, "a")
        assert desk.calls == []
        clock.advance(30)
        await result(run)


async def test_an_agent_that_is_left_with_no_worker_holds_nobody_up(database, clock):
    limit, desk = Limit(1, per=60, concurrent=1, shared="provider"), Desk()
    (old, _), (new, _) = asking(limit, "a_retired"), asking(limit, "b_live")
    options = {"database": database, "deps": desk, "clock": clock}
    async with runtime_of(old, **options) as runtime:
        await result(await runtime.start(old.bind("a")))
        [left] = await line_up(runtime, old, "b")
    clock.advance(60)
    async with runtime_of(new, **options) as runtime:
        await result(await runtime.start(new.bind("c")))
    clock.advance(60)
    async with runtime_of(old, **options) as runtime:
        await result(await runtime.get(left.id))
    assert desk.calls == ["a", "c", "b"]


async def test_one_step_may_ask_for_many_calls_at_once(database):
    _, look = asking(Limit(concurrent=4, shared="provider"))
    names, desk = [str(n) for n in range(70)], Desk()
    async with running(lambda ctx: asyncio.gather(*map(look, names)), database, deps=desk) as run:
        assert await result(run) == names
    assert (len(desk.calls), desk.most <= 4) == (70, True)


@pytest.mark.slow
async def test_a_crash_at_any_commit_leaks_no_permit():
    _, look = asking(Limit(1, per=60, concurrent=1, shared="provider"))
    agent = agent_of(lambda ctx: asyncio.gather(look("a"), look("b")))
    report = await crash_test(agent, {}, Desk, world=lambda desk: (set(desk.calls), desk.most))
    assert (len(report.points) > 8, report.parked) == (True, [])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Limit(shared="x"), "calls=, concurrent= or both"),
        (lambda: Limit(0, shared="x"), "1 or more"),
        (lambda: Limit(1, per=-1, shared="x"), "per"),
        (lambda: Limit(1, per=0, shared="x"), "more than 0"),
        (lambda: Limit(2**63, shared="x"), "calls"),
        (lambda: Limit(1, shared=""), "shared="),
        (lambda: Limit(1, shared=True), "shared="),
        (lambda: Limit(1, each=["a"]), "each="),
        (lambda: Limit(1, each="a", fair_by="a"), "two different tags"),
        (lambda: Agent("a", Box, queue=Limit(concurrent=1)), "shared="),
        (lambda: Agent("a", Box, queue="sync"), "takes a Limit"),
    ],
)
def test_a_bad_limit_is_refused_when_it_is_given(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
