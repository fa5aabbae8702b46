"""After a kill, a cancel or an interrupt, every call has exactly one result, and no reply is bought twice."""

import asyncio

import pytest
from pydantic_ai.models.function import FunctionModel

from ai.kit import add, agent_with, pay, results, task, wrecks_of
from perdure import Call, Context, RunCancelled, Runtime, tool
from perdure.ai import ScriptedModel
from support.runs import Latch, forever, kinds, running, seen
from support.world import KILLED, World, run_python

SCRIPT = [
    [
        "Paying.",
        {"pay": {"to": "ann"}},
        {"add": {"a": 1}},
        {"note": {"text": "Paid Ann"}},
        {"pay": {"to": "bob"}},
    ],
    {"pay": {"to": "ann"}},
    "Paid.",
]
PAYMENTS = ["pay ann", "pay bob", "pay ann"]
TOLD = ["did pay ann", "2", "Done.", "did pay bob", "did pay ann"]


@tool(approval=True)
async def refund(call: Call) -> str:
    return call.deps.apply("refund")


@tool(effect="read")
async def search() -> str:
    await forever()


def held(latch):
    @tool
    async def ship(call: Call) -> str:
        await latch()
        return call.deps.apply("ship")

    return ship


async def test_stopped_after_any_commit_it_ends_the_same(path, world):
    store, wrecks = wrecks_of(path, world.records)
    async with task(agent_with(SCRIPT, planning=True), store, deps=world) as run:
        await run.result()
    assert len(wrecks) >= 10
    for wreck in wrecks:
        model, left = ScriptedModel(*SCRIPT), World(wreck.path.with_suffix(".world"))
        for record in wreck.seen:
            left.apply(*record)
        bought = await replies_in(wreck.path)
        async with task(agent_with(model, planning=True), wreck.path, deps=left) as run:
            assert await run.result() == "Paid."
            assert await results(run) == TOLD
            assert list((await run.scratchpad()).notes) == ["Paid Ann"]
        assert (left.done(), bought + len(model.prompts)) == (PAYMENTS, 3)


async def replies_in(path):
    async with Runtime(path) as client:
        effects = await (await client.get("run")).effects()
    return sum((effect.tool, effect.status) == ("ai.reply", "succeeded") for effect in effects)


KILLED_IN_A_WRITE = """
import asyncio, sys
from ai.kit import agent_with, task
from support.world import World, die

class Fatal(World):
    def apply(self, what, key):
        super().apply(what, key)
        return die() if what == "pay bob" else f"did {what}"

async def main():
    async with task(agent_with(SCRIPT, planning=True), sys.argv[1], deps=Fatal(sys.argv[2])) as run:
        await run.result()

asyncio.run(main())
"""


@pytest.mark.slow
async def test_a_process_killed_in_a_write_is_resumed_without_asking_or_paying_again(path, world):
    run_python("-c", f"SCRIPT = {SCRIPT!r}{KILLED_IN_A_WRITE}", path, world.path, expect=KILLED)
    model = ScriptedModel(*SCRIPT)
    async with task(agent_with(model, planning=True), path, deps=world) as run:
        assert await run.result() == "Paid."
        assert await results(run) == TOLD
    assert (world.done(), len(model.prompts)) == (PAYMENTS, 2)


async def test_a_write_is_reconciled_by_the_agents_own_tool_though_another_has_its_name(path, world):
    namesake = tool(name="pay")(forever)
    store, wrecks = wrecks_of(path, world.records)
    script = [{namesake.name: {"to": "ann"}}, "Paid."]
    async with task(agent_with(script), store, deps=world) as run:
        await run.result()
    wreck = next(wreck for wreck in wrecks if wreck.seen)
    async with task(agent_with(script), wreck.path, deps=world) as run:
        assert (await run.wait_idle()).status == "completed"
        assert "effect.reconciled" in await kinds(run)
    assert world.done() == ["pay ann"]


async def test_a_recorded_reply_stands_though_the_prompt_would_now_differ(path, world):
    async with task(agent_with([{"refund": {}}], tools=[refund], instructions="Old."), path) as run:
        await run.wait_idle()
    model = ScriptedModel("Never asked for.", "Refunded.")
    async with task(agent_with(model, tools=[refund], instructions="New."), path, deps=world) as run:
        await run.approve((await run.pending())[0].id)
        assert await run.result() == "Refunded."
    assert (world.done(), len(model.prompts)) == (["refund"], 1)


async def test_a_cancel_lets_the_write_finish_and_leaves_no_call_without_a_result(world):
    latch = Latch()
    script = [{"add": {"a": 1}}, [{"ship": {}}, {"search": {}}, {"refund": {}}]]
    async with task(agent_with(script, tools=[add, held(latch), search, refund]), deps=world) as run:
        await latch.reached()
        await run.cancel()
        await seen(run, "run.cancelling")
        latch.open()
        with pytest.raises(RunCancelled):
            await run.result()
        assert await results(run) == ["2"]
        assert [effect.result for effect in await run.effects() if effect.tool == "ship"] == ["did ship"]
    assert world.done() == ["ship"]


async def test_an_interrupt_tells_the_model_what_became_of_each_call(database, world):
    latch = Latch()
    calls = [{"ship": {}}, {"search": {}}, {"refund": {}}, {"note": {"text": "x"}}, {"pay": {"to": "ann"}}]
    model = ScriptedModel(calls, "I have stopped.")
    agent = agent_with(model, tools=[held(latch), search, refund, pay], planning=True)
    async with task(agent, database, deps=world) as run:
        await latch.reached()
        await run.interrupt("Stop, wrong customer!")
        await seen(run, "run.interrupted")
        latch.open()
        assert await run.result() == "I have stopped."
        unmade = "The turn was stopped. This call has changed nothing."
        lost = "The turn was stopped, and any result of this call was lost."
        assert await results(run) == ["did ship", unmade, unmade, lost, unmade]
        assert await run.pending() == []
    assert model.prompts[1].endswith("Stop, wrong customer!")
    assert world.done() == ["ship"]


async def test_an_interrupted_action_owns_up_to_its_writes(world):
    agent = agent_with([{"settle": {}}, "Stopped."])

    @agent.action
    async def settle(ctx: Context) -> None:
        await ctx.call(pay, "ann")
        await ctx.sleep(3600)

    async with task(agent, deps=world) as run:
        await run.wait_idle()
        await run.interrupt("Stop")
        await run.result()
        [told] = await results(run)
    assert told.endswith('These did happen: pay {"to":"ann"}')


@pytest.mark.parametrize("steered", [True, False])
async def test_an_action_that_is_steered_or_denied_half_way_owns_up_to_its_writes(world, steered):
    agent = agent_with([[{"pay": {"to": "bob"}}, {"settle": {}}], "Stopped."])

    @agent.action
    async def settle(ctx: Context) -> None:
        await ctx.call(pay, "ann")
        await ctx.call(refund)

    async with task(agent, deps=world) as run:
        await run.wait_idle()
        await (run.steer("Stop") if steered else run.deny((await run.pending())[0].id))
        await run.result()
        assert (await results(run))[1].endswith('These did happen: pay {"to":"ann"}')
    assert world.done() == ["pay bob", "pay ann"]


async def test_an_interrupted_stream_keeps_its_text_and_its_charge_and_the_chat_goes_on():
    async def stream(messages, info):
        yield "As you wish." if messages[1:] else "Once upon "
        if not messages[1:]:
            await forever()

    async with running(agent_with(FunctionModel(stream_function=stream), chat=True)) as run:
        asking = asyncio.create_task(run.request("message", "A story"))
        await anext(run.chunks(follow=True))
        await run.interrupt()
        assert await asking == "Once upon "
        assert (await run.messages(-1))[0].metadata == {"interrupted": True}
        assert (await run.usage()).tokens > 0
        assert await run.request("message", "Never mind") == "As you wish."


async def test_an_interrupt_with_new_words_answers_the_request_that_it_cut_short():
    latch = Latch()
    model = ScriptedModel(lambda prompt: "In French." if prompt.endswith("French") else latch())
    async with running(agent_with(model, chat=True)) as run:
        asking = asyncio.create_task(run.request("message", "A story"))
        await latch.reached()
        await run.interrupt("Make it French")
        assert await asking == "In French."


async def test_a_summary_is_not_bought_again_after_an_interrupt():
    latch, summaries = Latch(), []

    async def stream(messages, info):
        if not info.function_tools:
            summaries.append(messages)
        elif summaries and "Be brief" not in str(messages):
            await latch()
        yield "Yes."

    async with running(
        agent_with(FunctionModel(stream_function=stream), chat=True, context_tokens=600)
    ) as run:
        for _ in range(3):
            await run.send("message", "word " * 150)
        await latch.reached()
        await run.interrupt("Be brief")
        await run.wait_idle()
        assert (await run.replay()).matches
    assert len(summaries) == 1


async def test_an_interrupt_of_an_idle_chat_loses_no_message():
    async with running(agent_with(["One.", "Two."], chat=True)) as run:
        assert await run.request("message", "First") == "One."
        await run.wait_idle()
        await run.interrupt()
        assert await run.request("message", "Second") == "Two."
        assert [message.content for message in await run.messages()] == ["First", "One.", "Second", "Two."]


async def test_a_replan_keeps_the_stopped_turn_and_does_not_repeat_its_write(path, world):
    model = ScriptedModel([{"pay": {"to": "ann"}}, {"refund": {}}], {"pay": {"to": "ann"}}, "Paid once.")
    agent = agent_with(model, tools=[pay, refund])

    @agent.on_resume
    async def replan(ctx):
        return "turn"

    async with task(agent, path, deps=world) as run:
        await run.wait_idle()
        await run.approve((await run.pending())[0].id)
        await run.result()
        paid, unmade, paid_again = await results(run)
    assert paid == paid_again == "did pay ann"
    assert "changed nothing" in unmade
    assert world.done() == ["pay ann"]
