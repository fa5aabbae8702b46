"""A verdict settles only the attempt that it is about."""

import asyncio

import pytest

from perdure import Call, Conflict, InvalidValue, tool
from support.runs import agent_of, idle, result, running, runtime_of


@tool
async def unanswered(call: Call) -> str:
    call.deps.apply(call.attempt)
    raise ConnectionError


agent = agent_of(lambda ctx: ctx.call(unanswered))


async def in_doubt(run):
    assert (await idle(run)).reason.code == "unknown_outcome"
    [effect] = await run.effects()
    return effect


@pytest.mark.parametrize("verdict", [{"applied": False}, {"result": "found"}], ids=str)
async def test_a_verdict_on_an_earlier_attempt_is_refused_with_or_without_a_worker(database, world, verdict):
    async with running(agent, database, deps=world) as run:
        effect = await in_doubt(run)
        await run.resolve(effect.id, applied=False, attempt=1)
        assert (await in_doubt(run)).attempts == 2
        with pytest.raises(Conflict, match="Find out what became of attempt 2"):
            await run.resolve(effect.id, attempt=1, **verdict)
    async with runtime_of(database=database) as client:
        run = await client.get("run")
        for attempt in (1, 3):
            with pytest.raises(Conflict, match="is at attempt 2"):
                await run.resolve(effect.id, attempt=attempt, **verdict)
        await run.resolve(effect.id, result="second", attempt=2)
    async with running(agent, database, deps=world) as run:
        assert (await result(run), world.done()) == ("second", [1, 2])


async def test_of_verdicts_that_are_given_at_once_only_one_sends_the_write(database, world):
    async with running(agent, database, deps=world) as run, runtime_of(database=database) as client:
        effect, remote = await in_doubt(run), await client.get("run")
        verdicts = [each.resolve(effect.id, applied=False, attempt=1) for each in (run, remote) * 3]
        outcomes = await asyncio.gather(*verdicts, return_exceptions=True)
        assert {type(outcome) for outcome in outcomes} <= {type(None), Conflict}
        assert ((await in_doubt(run)).attempts, world.done()) == (2, [1, 2])


@pytest.mark.parametrize("attempt", [0, -1, True, "1", 1.0, 2**63])
async def test_an_attempt_is_a_count(world, attempt):
    async with running(agent, deps=world) as run:
        with pytest.raises(InvalidValue, match="attempt="):
            await run.resolve((await in_doubt(run)).id, applied=False, attempt=attempt)
    assert world.done() == [1]
