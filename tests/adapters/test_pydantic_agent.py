"""What `Durability(tools=...)` does beyond the contract."""

import pydantic
import pydantic_ai
import pytest
from pydantic_ai.toolsets import FunctionToolset

from perdure import RunFailed, Runtime, workflow
from perdure.ai import Durability, ScriptedModel
from support.programs import output_of, run_python


def job(agent):
    @workflow
    async def ask() -> str:
        return (await agent.run("Go")).output

    return ask


def clerk(*replies, tools, **more):
    model = ScriptedModel(*replies, "Done.")
    return pydantic_ai.Agent(model, name="clerk", capabilities=[Durability(tools=tools)], **more)


async def waiting(runtime, work):
    run = await runtime.start(work.bind())
    await run.wait_idle()
    return run, await run.pending()


async def test_its_own_approvals_are_requests_that_can_be_edited_or_denied(world):
    agent = clerk([{"pay": {"cents": 1}}, {"pay": {"cents": 2}}], tools={})

    @agent.tool_plain(requires_approval=True)
    async def pay(cents: int) -> str:
        return world.apply(f"pay {cents}")

    async with Runtime(":memory:", agents=[work := job(agent)]) as runtime:
        run, (first, second) = await waiting(runtime, work)
        assert (first.kind, first.tool, world.done()) == ("approval", "clerk.pay", [])
        assert first.label and first.label != second.label
        await run.approve(first.id, arguments={"cents": 9})
        await run.deny(second.id, note="not twice")
        assert await run.result() == "Done."
    assert world.done() == ["pay 9"] and "not twice" in agent.model.prompts[-1]


async def test_a_call_that_only_asked_for_approval_is_not_compensated(world):
    undo = {"compensate": lambda result, cents: world.apply(f"undo {result}")}
    agent = clerk({"pay": {"cents": 5}}, tools={"pay": undo})

    @agent.tool
    async def pay(run: pydantic_ai.RunContext, cents: int) -> str:
        if not run.tool_call_approved:
            raise pydantic_ai.ApprovalRequired
        return world.apply(f"pay {cents}")

    async with Runtime(":memory:", agents=[work := job(agent)]) as runtime:
        run, [request] = await waiting(runtime, work)
        await run.approve(request.id)
        await run.result()
        await run.rollback()
    assert world.done() == ["pay 5", "undo did pay 5"]


@pytest.mark.parametrize("answer", [True, False])
async def test_a_tool_that_is_not_recorded_keeps_its_gate(world, answer):
    agent = clerk({"pay": {"cents": 5}}, tools={})

    @agent.tool_plain(requires_approval=True, durable=False)
    async def pay(cents: int) -> str:
        return world.apply(f"pay {cents}")

    async with Runtime(":memory:", agents=[work := job(agent)]) as runtime:
        run, [question] = await waiting(runtime, work)
        assert (question.details, world.done()) == ({"cents": 5}, [])
        await run.answer(question.id, answer)
        await run.result()
    assert world.done() == ["pay 5"] * answer


@pytest.mark.parametrize("name", ["pay", "bank.pay", "my_pay"])
async def test_a_gate_holds_under_any_of_a_tools_names_and_on_a_model_argument(world, name):
    class Order(pydantic.BaseModel):
        cents: int

    async def pay(order: Order) -> str:
        return world.apply(f"pay {order.cents}")

    agent = clerk(
        {"my_pay": {"cents": "7"}},
        tools={name: {"approval": lambda order: order["cents"] > 5}},
        toolsets=[FunctionToolset([pay], id="bank").prefixed("my")],
    )
    async with Runtime(":memory:", agents=[work := job(agent)]) as runtime:
        run, [request] = await waiting(runtime, work)
        await run.approve(request.id, arguments={"order": {"cents": 6}})
        await run.result()
    assert world.done() == ["pay 6"]


async def test_a_renamed_toolsets_own_approval_is_asked_for_once(world):
    async def pay() -> str:
        return world.apply("pay")

    toolset = FunctionToolset([pay], id="bank").prefixed("my").approval_required()
    async with Runtime(
        ":memory:", agents=[work := job(clerk({"my_pay": {}}, tools={}, toolsets=[toolset]))]
    ) as runtime:
        run, [request] = await waiting(runtime, work)
        await run.approve(request.id)
        await run.result(timeout=30)
    assert world.done() == ["pay"]


@pytest.mark.parametrize(("name", "message"), [("pya", "Did you mean 'pay'"), ("relay", "not recorded")])
async def test_options_that_would_do_nothing_are_refused_before_the_model_is_asked(name, message):
    async def pay(): ...

    async def relay(): ...

    agent = clerk(tools={name: {"approval": True}})
    agent.tool_plain(pay)
    agent.tool_plain(durable=False)(relay)
    async with Runtime(":memory:", agents=[work := job(agent)]) as runtime:
        with pytest.raises(RunFailed, match=message):
            await (await runtime.start(work.bind())).result()
    assert agent.model.prompts == []


def test_a_tool_is_in_tools_or_in_effects():
    with pytest.raises(ValueError, match="more than once"):
        Durability(tools={"pay": {}}, effects={"pay": "read"})


WAITS = """
import asyncio, dataclasses, sys
import pydantic_ai
from perdure import Agent, Done, Runtime
from perdure.ai import Durability, ScriptedModel

model = ScriptedModel({"pay": {"cents": 5}}, "Paid.")
clerk = pydantic_ai.Agent(model, name="clerk", capabilities=[Durability(**eval(sys.argv[2]))])

@clerk.tool_plain
async def pay(cents: int, note: str = "") -> str:
    print("paid")
    return "ok"

agent = Agent("agent", dataclasses.make_dataclass("Nothing", []))

@agent.step
async def work(ctx):
    said = (await clerk.run("Go")).output
    await ctx.receive("go on")
    return Done(said)

async def main():
    async with Runtime(sys.argv[1], agents=[agent]) as runtime:
        run = await runtime.start(agent, {}, run_id="run")
        await run.wait_idle()
        if not model.prompts:
            await run.send("go on")
            print(await run.result(timeout=30), len(model.prompts))

asyncio.run(main())
"""


@pytest.mark.slow
def test_a_run_that_waited_under_the_release_finishes_with_tools_added(released, path):
    assert output_of(run_python("-c", WAITS, path, "{}", env=released.env)) == "paid\n"
    assert output_of(run_python("-c", WAITS, path, "{'tools': {'pay': {'approval': True}}}")) == "Paid. 0\n"
