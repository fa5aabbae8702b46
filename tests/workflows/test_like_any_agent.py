"""What works for an agent works for a workflow."""

import uuid
from datetime import UTC, datetime

import pytest

from perdure import Done, SyncRuntime, current_context, tool, workflow
from perdure.testing import crash_test, run_step
from support.runs import idle, result, runtime_of, waiting
from support.world import KILLED, World, run_python
from workflows.desk import do, errand, look, rounds


def test_sync_runtime(path, world):
    with SyncRuntime(path, agents=[errand, rounds], deps=world, durability="process") as runtime:
        assert runtime.start(rounds.bind(2)).result(20) == "finished"
        assert runtime.check(rehearse=True).ok
    assert world.done() == ["ROUND 2", "ROUND 1"]


@pytest.fixture
def worlds(tmp_path):
    return {"deps": lambda: World(tmp_path / uuid.uuid4().hex), "world": World.done}


async def test_crash_test_takes_a_bound_workflow(worlds):
    report = await crash_test(rounds.bind(2), agents=[errand], max_points=6, **worlds)
    assert (len(report.points), report.parked) == (6, [])


async def test_crash_test_finds_a_side_effect_outside_any_tool(worlds):
    @workflow
    async def careless(what: str) -> None:
        current_context().deps.apply(what)
        await look(what)

    with pytest.raises(AssertionError, match="not safe against a crash"):
        await crash_test(careless, {"what": "a"}, **worlds)


async def test_run_step_stubs_the_tools_that_are_awaited_directly(world):
    stubs = {look: "stubbed", do: lambda what: f"pretended {what}"}
    outcome = await run_step(errand, "run", {"what": "a"}, tools=stubs)
    assert outcome.move == Done(["pretended stubbed"])
    outcome = await run_step(rounds, "run", rounds.bind(3).state, agents=[errand], deps=world)
    assert (outcome.state, world.done()) == ({"left": 2}, ["ROUND 3"])


KILL_AFTER_A_WRITE = """
import sys
from perdure import SyncRuntime
from support.world import World, die
from workflows.desk import errand, rounds

class Deadly(World):
    def apply(self, what, key):
        super().apply(what, key)
        die()

with SyncRuntime(sys.argv[1], agents=[errand, rounds], deps=Deadly(sys.argv[2])) as runtime:
    print(runtime.start(rounds.bind(2), run_id="run").result(60))
"""


def test_a_kill_after_each_write_repeats_none(path, world):
    for _ in range(2):
        run_python("-c", KILL_AFTER_A_WRITE, path, world.path, expect=KILLED)
    assert run_python("-c", KILL_AFTER_A_WRITE, path, world.path).stdout == "finished\n"
    assert world.done() == ["ROUND 2", "ROUND 1"]


@workflow(name="order")
async def first_release(item: str) -> str:
    await do(item)
    return await current_context().receive("go")


async def deployed(path, world, old, *new):
    """The run that `old` has left waiting, after `new` has been sent its signal."""
    async with runtime_of(*old, database=path, deps=world) as runtime:
        await waiting(runtime, old[0], {"item": "tea"}, run_id="run")
    report = await runtime_of(*new, database=path).check(rehearse=True)
    async with runtime_of(*new, database=path, deps=world) as runtime:
        await (run := await runtime.get("run")).send("go", "gone")
        return [problem.reason.code for problem in report.problems], await idle(run)


async def test_the_function_may_be_renamed_and_gain_a_parameter_with_a_default(path, world):
    @workflow(name="order")
    async def renamed(item: str, cups: int = 2) -> str:
        return f"{await first_release.function(item)} with {cups}"

    problems, snapshot = await deployed(path, world, [first_release], renamed)
    assert (problems, snapshot.result, world.done()) == ([], "gone with 2", ["tea"])
    async with runtime_of(renamed, database=path) as runtime:
        assert await result(await runtime.start(renamed.bind("tea"), run_id="run")) == "gone with 2"


@pytest.mark.parametrize("migrated", [False, True])
async def test_a_renamed_parameter_needs_a_migration(path, world, migrated):
    @workflow(name="order", version=1 + migrated)
    async def renamed(items: list[str]) -> str:
        return await first_release.function(items[0])

    if migrated:
        renamed.migrate(from_version=1)(lambda state: {"items": [state["item"]]})
    problems, snapshot = await deployed(path, world, [first_release], renamed)
    if migrated:
        assert (problems, snapshot.result, snapshot.state) == ([], "gone", {"items": ["tea"]})
    else:
        assert problems == [snapshot.reason.code] == ["state_mismatch"]
    assert world.done() == ["tea"]


async def test_check_finds_an_argument_that_would_be_dropped(path, world):
    @workflow(name="order")
    async def renamed(thing: str = "tea") -> str:
        return await first_release.function(thing)

    assert (await deployed(path, world, [first_release], renamed))[0] == ["fields_dropped"]


NEW_YEAR = datetime(2027, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize("default", [2, NEW_YEAR])
async def test_a_child_that_gains_a_parameter_is_not_spawned_again(path, world, default):
    async def before(item: str) -> None:
        await do(item)

    async def after(item: str, more: type(default) = default) -> None:
        await do(item)

    def release(function):
        child = workflow(name="child")(function)

        @workflow
        async def parent(item: str) -> str:
            await child(item)
            return await current_context().receive("go")

        return parent, child

    async with runtime_of(*(old := release(before)), database=path, deps=world) as runtime:
        run = await runtime.start(old[0].bind("tea"), run_id="run")
        async for event in run.events(follow=True):
            if event.kind == "receive.opened":
                break
    async with runtime_of(*release(after), database=path, deps=world) as runtime:
        await (run := await runtime.get("run")).send("go", "gone")
        assert ((await idle(run)).result, world.done()) == ("gone", ["tea"])


async def test_a_waiting_call_that_no_longer_fits_its_tool_parks_the_run_until_it_does(path):
    def release(function):
        pay = tool(name="pay", approval=True)(function)

        @workflow
        async def paying() -> str:
            try:
                return await pay(5)
            except Exception:
                return "swallowed"

        return paying

    fitting, changed = release(lambda cents: "paid"), release(lambda cents, currency: "paid")
    async with runtime_of(fitting, database=path) as runtime:
        [request] = await (await waiting(runtime, fitting, run_id="run")).pending()
    async with runtime_of(changed, database=path) as runtime:
        run = await runtime.get("run")
        assert "its tool has changed" in (await run.replay()).difference.message
        await run.approve(request.id)
        assert (await idle(run)).reason.code == "tool_mismatch"
    async with runtime_of(fitting, database=path) as runtime:
        assert await result(await runtime.get("run")) == "paid"


async def test_a_fork_reuses_writes_and_may_have_other_arguments(world):
    async with runtime_of(errand, deps=world) as runtime:
        await result(run := await runtime.start(errand.bind("a")))
        first = (await run.checkpoints())[0].id
        assert (await result(await run.fork(first)), world.done()) == (["did A"], ["A"])
        assert (
            await result(await run.fork(first, state=errand.bind("a", 2).state, effects="repeat"))
            == ["did A"] * 2
        )
    assert world.done() == ["A"] * 3


async def test_hooks_and_success_checks_see_the_arguments_and_may_await_tools(world):
    @workflow
    async def hooked(what: str) -> str:
        await current_context().receive("go")
        return what

    @hooked.on_interrupt
    async def change(ctx, payload):
        ctx.state = {"what": payload}

    @hooked.on_resume
    async def shout(ctx):
        ctx.state["what"] = await look(ctx.state["what"])

    @hooked.success("noted")
    async def noted(ctx, result):
        return bool(await do(result))

    async with runtime_of(hooked, deps=world) as runtime:
        run = await waiting(runtime, hooked, {"what": "a"})
        await run.interrupt("b")
        assert (await idle(run)).state == {"what": "b"}
        await run.send("go")
        assert (await result(run), world.done()) == ("B", ["B"])
