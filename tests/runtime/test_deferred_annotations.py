"""From Python 3.14 an annotation needs no quotes to name what is not defined yet, or never will be."""

# ruff: noqa: F821 (it reads this file as Python 3.11 would)

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

from perdure import Agent, Call, Context, Done, InvalidValue, tool
from perdure.ai import ModelAgent, ScriptedModel, Task
from support.runs import Tally, agent_of, result_of, running

if TYPE_CHECKING:
    import shop

pytestmark = [
    pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14"),
    pytest.mark.may_skip,
]


async def test_steps_and_hooks_may_name_what_only_the_type_checker_imports():
    agent = Agent("agent", Tally)

    @agent.step
    async def only(ctx: Context[Tally, shop.Deps]) -> shop.Move:
        return Done(1)

    @agent.on_resume
    async def resumed(ctx: shop.Context) -> None: ...

    @agent.on_interrupt
    async def interrupted(ctx: shop.Context, payload: shop.Payload) -> None: ...

    @agent.success("positive")
    async def positive(ctx: shop.Context, result: shop.Count) -> bool:
        return result > 0

    async with running(agent) as run:
        assert await run.result() == 1


async def test_a_tool_and_its_companions_may_name_a_type_that_is_defined_further_down():
    undone = []

    def large(call: shop.Call, parcel: Parcel) -> bool:
        return parcel.grams > 1000

    @tool(approval=large, settle=0)
    async def ship(context: Call[shop.Deps], parcel: Parcel) -> list[Parcel]:
        raise ConnectionResetError

    @ship.reconcile
    async def find(context: shop.Call[shop.Deps], parcel: Parcel) -> list[Parcel]:
        return [parcel]

    @ship.compensate
    async def recall(call: Call[shop.Deps], shipped: list[Parcel], parcel: Parcel) -> None:
        undone.extend(shipped)

    @dataclass
    class Parcel:
        grams: int

    async def body(ctx):
        return await ctx.call(ship, Parcel(5)) == [Parcel(5)]

    async with running(agent_of(body)) as run:
        assert await run.result() is True
        await run.rollback()
    assert undone == [Parcel(5)]
    with pytest.raises(InvalidValue, match="grams"):
        ship.parse({"parcel": {"grams": "heavy"}})


async def test_a_models_instructions_and_actions_may_too():
    async def instructions(ctx: shop.Context) -> str:
        return "Be brief."

    model = ScriptedModel({"weigh": {"parcel": {"grams": 5}}}, {"finish": {"result": 5}})
    agent, weighed = ModelAgent("clerk", model, instructions=instructions, result_type=int), []

    @agent.action
    async def weigh(ctx: Context[Task, shop.Deps], parcel: Parcel | None) -> None:
        weighed.append(parcel)

    @dataclass
    class Parcel:
        grams: int

    async with running(agent, ":memory:", Task("Weigh it")) as run:
        assert await run.result() == 5
    assert weighed == [Parcel(5)]


async def test_an_argument_whose_type_is_never_defined_stops_the_call_before_it_goes_out():
    sent = []

    @tool
    async def ship(parcel: shop.Parcel) -> None:
        sent.append(parcel)

    async def body(ctx):
        with pytest.raises(NameError, match="shop"):
            await ctx.call(ship, {})

    await result_of(body)
    assert sent == []
