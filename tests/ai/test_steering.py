"""`run.steer`: heard in the next request, and before any write that has not gone out."""

import asyncio

import pytest

from ai.kit import add, agent_with, pay, results, task
from perdure import Call, Context, InvalidValue, Limit, RunEnded, SyncRuntime, tool
from perdure.ai import ModelAgent, ScriptedModel, SubAgent, Task
from perdure.testing import crash_test
from perdure_storage.connect import store_for
from support.runs import Latch, Wrapped, agent_of, idle, running, runtime_of

WITHDRAWN = "The call was not made: the user said something new before it went out, so it was withdrawn."


@tool(approval=True)
async def refund(call: Call, cents: int) -> str:
    """Pay money back."""
    return call.deps.apply(f"refund {cents}", call.idempotency_key)


def held(latch, reply):
    async def replying(prompt):
        await latch()
        return reply

    return replying


def echo(prompt):
    return "Understood." if "Never mind" in prompt else "Unheard."


async def test_a_call_that_waits_for_approval_is_withdrawn(database, world):
    agent = agent_with([{"refund": {"cents": 5}}, echo], tools=[refund])
    async with task(agent, database, deps=world) as run:
        assert (await idle(run)).status == "waiting_for_human"
        await run.steer("Never mind", by="ann")
        assert await run.result() == "Understood."
        assert await results(run) == [WITHDRAWN]
        assert await run.pending() == []
        assert (await run.replay()).matches
        with pytest.raises(RunEnded):
            await run.steer("Too late")
    assert world.done() == []


async def test_it_beats_an_approval_that_no_worker_has_acted_on(tmp_path, world):
    agent, path = agent_with([{"refund": {"cents": 5}}, echo], tools=[refund]), tmp_path / "runs.db"
    async with task(agent, path, deps=world) as run:
        await idle(run)
    async with runtime_of(database=path) as client:
        run = await client.get("run")
        await run.approve((await run.pending())[0].id)
        await run.steer("Never mind", "m1")
        await run.steer("Never mind", "m1")
    async with task(agent, path, deps=world) as run:
        assert await run.result() == "Understood."
        assert [m.content for m in await run.messages() if m.role == "user"] == ["Do it", "Never mind"]
    assert world.done() == []


async def test_a_reply_that_has_not_heard_it_reads_but_neither_writes_nor_delegates(world):
    latch, helper = Latch(), ModelAgent("helper", ScriptedModel({"pay": {"to": "Cy"}}, "Paid."), tools=[pay])
    calls = [{"add": {"a": 1}}, {"pay": {"to": "Ann"}}, {"helper": {"prompt": "Pay"}}, {"settle": {}}]
    agent = agent_with([held(latch, calls), echo], tools=[add, pay, SubAgent(helper)])

    @agent.action
    async def settle(ctx: Context) -> None:
        await ctx.call(pay, "Bob")

    async with task(agent, deps=world) as run:
        await latch.reached()
        await run.steer("Never mind")
        latch.open()
        assert await run.result() == "Understood."
        *told, action = await results(run)
        assert told == ["2", WITHDRAWN, WITHDRAWN]
        assert "withdrawn" in action
        assert (await run.replay()).matches
    assert world.done() == []


async def test_what_is_running_goes_on_and_what_queues_does_not(world):
    latch = Latch()

    @tool(limit=Limit(concurrent=1))
    async def ship(item: str) -> str:
        await latch()
        return world.apply(f"ship {item}")

    agent = agent_with([[{"ship": {"item": "a"}}, {"ship": {"item": "b"}}], echo], tools=[ship])
    async with task(agent) as run:
        await latch.reached()
        await run.steer("Never mind")
        latch.open()
        assert await run.result() == "Understood."
        assert await results(run) == ["did ship a", WITHDRAWN]
    assert world.done() == ["ship a"]


async def test_an_action_that_has_written_is_not_stopped_half_way(world):
    latch, agent = Latch(), agent_with([{"transfer": {}}, echo])

    @agent.action
    async def transfer(ctx: Context) -> None:
        await ctx.call(pay, "Ann")
        await latch()
        await ctx.call(pay, "Bob")

    async with task(agent, deps=world) as run:
        await latch.reached()
        await run.steer("Never mind")
        latch.open()
        assert await run.result() == "Understood."
    assert world.done() == ["pay Ann", "pay Bob"]


@pytest.mark.parametrize(
    ("first", "commit"), [("Done.", "run.completed"), ({"pay": {"to": "Ann"}}, "effect.started")]
)
async def test_one_stored_just_before_the_deciding_commit_still_wins(tmp_path, world, first, commit):
    path, steered = tmp_path / "runs.db", []

    async def steer_first(real, change):
        if not steered and any(e.kind == commit and b"ai.reply" not in e.body for e in change.events):
            steered.append(await (await client.get("run")).steer("Never mind"))
        await real(change)

    store = Wrapped(store_for(path, fsync=False), commit=steer_first)
    async with runtime_of(database=path) as client, task(agent_with([first, echo]), store, deps=world) as run:
        assert await run.result() == "Understood."
        assert (await run.usage()).tool_calls == 2
        assert (await run.replay()).matches
    assert world.done() == []


async def test_an_idle_chat_hears_it_and_a_busy_one_answers_after_it():
    latch = Latch()
    agent = agent_with([held(latch, "Stale."), echo, "Yes?"], chat=True)
    async with running(agent, state=Task()) as run:
        asking = asyncio.create_task(run.request("message", "Refund it"))
        await latch.reached()
        await run.steer("Never mind")
        latch.open()
        assert await asking == "Understood."
        await idle(run)
        await run.steer("One more thing")
        await idle(run)
        assert [m.content for m in await run.messages(-2)] == ["One more thing", "Yes?"]
        with pytest.raises(InvalidValue, match="takes the text"):
            await run.steer(" ")


async def test_an_interrupt_keeps_a_steer_that_the_turn_had_taken():
    first, second = Latch(), Latch()
    async with task(agent_with([held(first, "One."), held(second, "Two.")])) as run:
        await first.reached()
        await run.steer("Never mind")
        first.open()
        await second.reached()
        await run.interrupt()
        assert (await idle(run)).status == "waiting_for_external_event"
        assert [m.content for m in await run.messages()] == ["Do it", "One.", "Never mind"]


async def test_to_any_other_agent_it_is_only_a_signal(world):
    async def body(ctx):
        await ctx.receive("go")
        return await ctx.call(pay, "Ann"), await ctx.receive("perdure.steer")

    async with running(agent_of(body), deps=world) as run:
        await run.steer("Hello")
        await run.send("go")
        assert await run.result() == ["did pay Ann", "Hello"]


@pytest.mark.slow
async def test_no_crash_loses_it_or_lets_the_call_out():
    async def check(run, deps):
        assert await run.result() == "Understood."
        assert await results(run) == [WITHDRAWN]

    agent = agent_with([{"refund": {"cents": 5}}, echo], tools=[refund])
    await crash_test(agent, Task("Do it"), script=[lambda run, _: run.steer("Never mind")], check=check)


def test_from_blocking_code():
    agent = agent_with([{"refund": {"cents": 5}}, echo], tools=[refund])
    with SyncRuntime(":memory:", agents=[agent]) as runtime:
        run = runtime.start(agent, Task("Do it"))
        run.wait_idle()
        run.steer("Never mind")
        assert run.result() == "Understood."
        kinds = [chunk.kind for chunk in run.chunks(turns=True, descendants=True)]
    assert kinds == ["tool_call", "waiting", "tool_result", "text", "end_of_turn"]


@pytest.mark.slow
async def test_runs_that_the_release_left_waiting_finish_and_can_be_steered(released, tmp_path, world):
    path = tmp_path / "runs.db"
    released.run(
        """
        from perdure import Runtime, tool
        from perdure.ai import ModelAgent, ScriptedModel, Task

        @tool
        async def pay(to: str) -> str:
            return "paid before"

        @tool(approval=True)
        async def refund(cents: int) -> str: ...

        script = ScriptedModel([{"pay": {"to": "Ann"}}, {"refund": {"cents": 5}}])
        agent = ModelAgent("assistant", script, tools=[pay, refund])
        chat = ModelAgent("chat", ScriptedModel("Hello."), chat=True)
        async with Runtime(argv[0], agents=[agent, chat]) as runtime:
            for each, id_ in [(agent, "approved"), (agent, "steered"), (chat, "spoken"), (chat, "prodded")]:
                await (await runtime.start(each, Task("Do it"), run_id=id_)).wait_idle()
        """,
        path,
    )
    agent = agent_with([None, echo], tools=[pay, refund])
    chat = ModelAgent("chat", ScriptedModel(None, echo), chat=True)
    async with runtime_of(agent, chat, database=path, deps=world) as runtime, asyncio.timeout(20):
        assert (await runtime.check()).ok
        approved, steered = [
            await runtime.start(agent, Task("Do it"), run_id=i) for i in ("approved", "steered")
        ]
        await approved.approve((await approved.pending())[0].id)
        await steered.steer("Never mind")
        assert [await approved.result(), await steered.result()] == ["Unheard.", "Understood."]
        assert await results(steered) == ["paid before", WITHDRAWN]
        spoken, prodded = await runtime.get("spoken"), await runtime.get("prodded")
        assert await spoken.request("message", "Never mind") == "Understood."
        await prodded.steer("Never mind")
        await idle(prodded)
        assert (await prodded.messages(-1))[0].content == "Understood."
        for run in (approved, steered, spoken, prodded):
            assert (await run.replay()).matches, run
    assert world.done() == ["refund 5"]
