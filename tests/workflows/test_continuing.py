"""`continue_with` checkpoints, and starts the function again."""

import asyncio

import pytest

from perdure import Restart, RunFailed, current_context, tool, workflow
from support.runs import idle, result, runtime_of, waiting
from workflows.desk import do, errand, outcome, rounds

ONCE = Restart(max_restarts=0)


async def test_each_round_is_a_checkpoint_and_makes_its_own_calls(database, world):
    @workflow
    async def again(left: int) -> str:
        await do("the same")
        try:
            if left:
                again.continue_with(left=left - 1)
        except Exception:
            return "caught"
        return "finished"

    async with runtime_of(again, database=database, deps=world) as runtime:
        assert await result(run := await runtime.start(again.bind(2))) == "finished"
        assert [(await run.state_at(each.id))["left"] for each in await run.checkpoints()] == [2, 1, 0, 0]
        assert (await run.replay()).matches
    assert world.done() == ["the same"] * 3


async def in_a_group(work):
    async with asyncio.TaskGroup() as group:
        group.create_task(work)
        group.create_task(current_context().receive("never"))


@pytest.mark.parametrize("via", [asyncio.create_task, asyncio.gather, in_a_group])
async def test_it_works_from_a_task(via):
    @workflow
    async def again(left: int) -> str:
        async def go_on():
            again.continue_with(left - 1)

        return await via(go_on()) if left else "finished"

    assert await outcome(again.bind(2)) == "finished"


async def test_it_does_not_hide_the_error_of_another_task():
    @workflow(restart=ONCE)
    async def again(left: int) -> None:
        async def go_on():
            again.continue_with(0)

        async def stumble():
            raise KeyError("oops")

        async with asyncio.TaskGroup() as group:
            for work in (go_on, stumble) * left:
                group.create_task(work())

    with pytest.raises(RunFailed, match="oops"):
        await outcome(again.bind(1))


async def test_wrong_arguments_fail_the_run():
    @workflow
    async def again(left: int) -> None:
        again.continue_with("one")

    with pytest.raises(RunFailed, match=r"again\.left"):
        await outcome(again.bind(1))


@pytest.mark.parametrize("where", ["another workflow", "a bare function", "a tool", "a hook"])
async def test_anywhere_else_it_raises(where, world):
    @tool(effect="read")
    async def inside() -> None:
        host.continue_with()

    @workflow(restart=ONCE)
    async def host() -> None:
        await current_context().receive("go")
        match where:
            case "another workflow":
                rounds.continue_with(1)
            case "a bare function":
                await rounds.function(2)
            case "a tool":
                await inside()

    @host.on_resume
    async def resumed(ctx):
        if where == "a hook":
            host.continue_with()

    async with runtime_of(host, errand, deps=world) as runtime:
        run = await waiting(runtime, host)
        await run.send("go")
        with pytest.raises(RunFailed, match=r"continue_with\(\) works only in a run of"):
            await result(run)
        assert len(await run.checkpoints()) == 1, await idle(run)


def test_outside_a_run_it_raises():
    with pytest.raises(RuntimeError, match="only in a run of rounds"):
        rounds.continue_with(1)
