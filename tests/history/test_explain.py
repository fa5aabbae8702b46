import pytest

from history.kit import errands, go, lose, make, sign
from perdure import Budget, Call, Fail, tool
from support.runs import Latch, Tally, agent_with, idle, result, runtime_of, waiting


@tool(approval=True, approval_ttl=60)
async def hurried() -> None:
    pass


async def ask(ctx):
    return await ctx.ask("Which colour?")


@pytest.mark.parametrize(
    ("call", "code", "words"),
    [
        ((make, "a"), "none", "the run has completed"),
        ((make, "refused"), "redrive", "Fix the cause"),
        ((lose, "a"), "resolve", "Find out whether it happened"),
        ((sign, "a"), "approve", 'for sign(what="a")'),
        (ask, "answer", '"Which colour?"'),
        (go, "send", "Send the signal go."),
        (lambda ctx: ctx.receive_any({"a": int, "b": int}, 60), "send", "signal a or b before 20"),
        (lambda ctx: ctx.sleep(60), "start_worker", "does not wake, though it is due by 20"),
    ],
)
async def test_a_client_is_told_the_next_action(path, world, call, code, words):
    agent, world.refused = errands(call), {"refused"}
    async with runtime_of(agent, database=path, deps=world) as runtime:
        await idle(await runtime.start(agent, {}, run_id="run"))
    async with runtime_of(database=path) as client:
        run = await client.get("run")
        said = await run.explain()
        assert said.next_action.code == code
        assert str(said).count(words) == 1
        targets = [found.id for found in (await run.pending() or said.uncertain_effects)]
        assert [said.next_action.target] == (targets or [None])


async def test_a_run_that_is_held_says_what_lets_it_go(path):
    agent = errands(go, go)
    async with runtime_of(agent, database=path) as runtime:
        paused, cancelled, outdated = [await waiting(runtime, agent, run_id=id_) for id_ in "abc"]
        await paused.pause()
        await cancelled.cancel()
        await idle(poor := await runtime.start(agent, {}, budget=Budget(steps=0)))
        codes = [(await run.explain()).next_action.code for run in (paused, cancelled, poor)]
        assert codes == ["resume", "none", "set_budget"]
    async with runtime_of(errands(go, version=2), database=path) as runtime:
        await (outdated := await runtime.get("c")).send("go")
        await idle(outdated)
        assert (await outdated.explain()).next_action.code == "fix_code"


async def test_work_that_is_due_with_no_worker_up_asks_for_one(path, clock):
    agent = errands(lambda ctx: ctx.sleep(60))
    async with runtime_of(agent, database=path, clock=clock) as runtime:
        await waiting(runtime, agent, run_id="slept")
    clock.advance(60)
    async with runtime_of(database=path, clock=clock) as client:
        for run in (await client.get("slept"), await client.start("agent", {})):
            assert (await run.explain()).next_action.code == "start_worker"
        assert "is queued, but no worker is up" in str(await run.explain())


async def test_a_write_in_flight_under_a_live_worker_is_left_to_it():
    latch = Latch()

    @tool
    async def lingering(call: Call) -> None:
        await latch()

    agent = errands((lingering,))
    async with runtime_of(agent) as runtime:
        run = await runtime.start(agent, {})
        await latch.reached()
        said = await run.explain()
        assert (said.attended, said.next_action.code, len(said.uncertain_effects)) == (True, "wait", 1)
        latch.open()
        await result(run)


@pytest.mark.parametrize(
    ("decide", "wait", "verdict", "valid", "words"),
    [
        (None, 59, None, False, "hurried(): open until"),
        (None, 60, "expired", False, "hurried(): expired"),
        ("approve", 59, "approved", True, "approved by ann, still valid until"),
        ("approve", 60, "approved", False, "approved by ann, no longer valid"),
        ("deny", 0, "denied", False, "denied by ann"),
        ("revoke", 0, "revoked", False, "revoked by ann"),
    ],
)
async def test_it_says_whether_an_approval_still_holds(path, clock, decide, wait, verdict, valid, words):
    agent = errands((hurried,))
    async with runtime_of(agent, database=path, clock=clock) as runtime:
        await waiting(runtime, agent, run_id="run")
    async with runtime_of(database=path, clock=clock) as client:
        run = await client.get("run")
        if decide:
            await getattr(run, decide)((await run.pending())[0].id, by="ann")
        clock.advance(wait)
        said = await run.explain()
    assert [(a.verdict, a.valid, a.used) for a in said.approvals] == [(verdict, valid, False)]
    assert words in str(said)


async def test_a_write_whose_result_is_of_no_use_is_resolved_rather_than_repeated(path, world):
    agent = errands((lose, "a"))
    async with runtime_of(agent, database=path, deps=world) as runtime:
        await idle(await runtime.start(agent, {}, run_id="run"))
    for given in (5, "five"):
        async with runtime_of(database=path) as client:
            run = await client.get("run")
            action = (await run.explain()).next_action
            assert action.code == "resolve"
            await run.resolve(action.target, result=given)
            if given == "five":
                assert (await run.explain()).next_action.code == "redrive"
                await run.redrive()
        async with runtime_of(agent, database=path, deps=world) as runtime:
            snapshot = await idle(await runtime.get("run"))
    assert (snapshot.result, world.done()) == (["five"], ["a"])


async def test_a_parent_points_to_the_child_that_holds_it_up(world):
    child = errands((lose, "a"), name="child")

    async def delegate(ctx):
        return await ctx.join(await ctx.spawn(child, Tally(), run_id="kid"))

    agent = errands(delegate)
    async with runtime_of(agent, child, deps=world) as runtime:
        run = await waiting(runtime, agent)
        await idle(await runtime.get("kid"))
        action = (await run.explain()).next_action
        assert action.target == "kid" and "which needs attention." in action.message


async def test_a_failed_run_warns_of_its_fork():
    async def refuse(ctx):
        return Fail("no")

    agent = agent_with(refuse)
    async with runtime_of(agent) as runtime:
        await idle(run := await runtime.start(agent, {}))
        await run.fork(1, run_id="other")
        assert "its fork 'other'" in (await run.explain()).next_action.message


async def test_the_print_stays_short_and_cannot_steer_a_terminal(world):
    @tool(effect="read")
    async def wordy(call: Call) -> None:
        call.record(prompt="long " * 5000, agent="not the version")

    agent = errands((wordy,), *[(make, f"\x1b[2J{n}\n" + "x" * 9000) for n in range(30)])
    async with runtime_of(agent, deps=world) as runtime:
        await result(run := await runtime.start(agent, Tally(0, ["y" * 9000]), goal="one\rNext \x07two"))
        said = await run.explain()
    lines = str(said).split("\n")
    assert (len(said.confirmed_effects), said.versions["agent"], len(said.versions["prompt"])) == (
        30,
        1,
        25_000,
    )
    assert len(lines) < 20 and all(line.isprintable() and len(line) < 250 for line in lines)
    assert "22 earlier ones" in str(said)
