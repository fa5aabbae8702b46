"""Sub-agents, and children that an action starts."""

import asyncio

import pytest

from ai.kit import add, agent_with, pay, results, task
from perdure import Budget, Call, Context, Fail, InvalidValue, NotApplied, tool, workflow
from perdure.ai import ModelAgent, ScriptedModel, SubAgent, Task
from perdure.core import timing
from perdure.testing import crash_test
from support.runs import Latch, idle, runtime_of, seen

ASK = {"helper": {"prompt": "Go"}}


def helper_with(*replies, **options):
    return ModelAgent("helper", ScriptedModel(*replies), **{"tools": [add, pay]} | options)


def lead_of(helper, *replies, **options):
    return agent_with(list(replies), tools=[SubAgent(helper, "Helps.", **options)])


async def settled(run, status):
    """A lead is idle while its children work, so wait for the status itself."""
    async for _ in run.events(follow=True):
        if (snapshot := await run.snapshot()).status == status:
            return snapshot
    raise AssertionError(await run.snapshot())


async def test_the_calls_of_one_reply_run_together_and_are_charged_to_the_lead(database):
    both = asyncio.Barrier(2)

    async def meet(prompt):
        await both.wait()
        return "Found it."

    @workflow
    async def double(n: int) -> dict[str, int]:
        """Double a number."""
        return {"n": 2 * n}

    calls = [ASK, ASK, {"double": {"n": 2}}, {"double": {"m": 2}}, {"helper": {"prompt": " "}}]
    offered = [SubAgent(helper_with(meet)), SubAgent(double)]
    async with task(agent_with([calls, "Done."], tools=offered), database) as run:
        assert await run.result() == "Done."
        *answers, wrong, empty = await results(run)
        assert answers == ["Found it.", "Found it.", '{"n":4}']
        assert wrong.startswith("The call was not made.") and "prompt is empty" in empty
        assert (await run.usage()).tool_calls == 4
        assert (await run.replay()).matches
    assert [list(each.schema["properties"]) for each in offered] == [["prompt"], ["n"]]
    assert offered[1].__doc__ == "Double a number."


def test_an_agent_that_a_model_could_not_call_is_refused_at_once():
    class Visitor(Task, kw_only=True):
        user: str

    with pytest.raises(ValueError, match="never ends"):
        SubAgent(helper_with(chat=True))
    with pytest.raises(TypeError, match="needs user"):
        SubAgent(helper_with(state_type=Visitor))
    with pytest.raises(TypeError, match="Wrap it"):
        agent_with([], tools=[helper_with()])


async def test_one_that_spends_its_own_budget_without_writing_may_be_called_again():
    lead = lead_of(helper_with({"add": {"a": 1}}), ASK, ASK, "Gave up.", budget=Budget(tool_calls=2))
    async with task(lead) as run:
        assert await run.result() == "Gave up."
        told = await results(run)
    assert len(told) == 2
    assert all("tool_calls=2" in each and "writes" not in each for each in told)


async def test_the_end_of_its_budget_also_ends_those_below_it():
    deep = ModelAgent("deep", ScriptedModel({"add": {"a": 1}}), tools=[add])
    helper = helper_with({"deep": {"prompt": "Go"}}, tools=[SubAgent(deep)])
    async with task(lead_of(helper, ASK, "Gave up.", budget=Budget(tool_calls=2))) as run:
        assert await run.result() == "Gave up."


async def test_the_leads_own_budget_parks_the_child_until_it_is_raised():
    lead = lead_of(helper_with({"add": {"a": 1}}, "Two."), ASK, "Done.", budget=Budget(tool_calls=9))
    async with runtime_of(lead) as runtime, asyncio.timeout(20):
        run = await runtime.start(lead, Task("Go"), budget=Budget(tool_calls=2))
        child = await runtime.get((await seen(run, "child.spawned")).data["result"])
        assert (await settled(child, "needs_attention")).reason.code == "budget_exceeded"
        await run.set_budget(None)
        assert await run.result() == "Done."
        assert await results(run) == ["Two."]


async def test_one_that_wrote_and_failed_is_not_called_again_without_a_person(database, world, monkeypatch):
    monkeypatch.setattr(timing, "DIVERGENCE_SECONDS", 0.05)
    again = {"helper": {"prompt": "Try harder"}}
    lead = lead_of(helper_with({"pay": {"to": "Ann"}}), ASK, {"nothing": {}}, again, "Gave up.")
    async with task(lead, database, deps=world) as run:
        assert (await settled(run, "needs_attention")).reason.code == "diverged"
        assert 'It had made these writes, which stand: pay {"to":"Ann"}' in (await results(run))[0]
        assert world.done() == ["pay Ann"]
        await run.redrive(accept_divergence=True)
        assert await run.result() == "Gave up."
    assert world.done() == ["pay Ann", "pay Ann"]


async def test_a_write_of_unknown_outcome_holds_the_call_even_if_the_child_is_cancelled():
    @tool
    async def wire() -> str:
        raise ConnectionError

    lead = lead_of(helper_with({"wire": {}}, tools=[wire]), ASK, "Done.")
    async with runtime_of(lead) as runtime, asyncio.timeout(20):
        run = await runtime.start(lead, Task("Go"))
        child = await runtime.get((await seen(run, "child.spawned")).data["result"])
        await settled(child, "needs_attention")
        assert (await idle(run)).reason.code == "child"
        await child.cancel()
        assert (await settled(run, "needs_attention")).reason.code == "child_in_doubt"
        await child.resolve((await child.effects())[-1].id, result="sent")
        await run.redrive()
        assert await run.result() == "Done."
        assert "which stand: wire" in (await results(run))[0]


async def test_an_interrupt_keeps_finished_answers_and_tells_of_a_write_in_flight(world):
    latch = Latch()

    @tool
    async def ship() -> str:
        await latch()
        return world.apply("ship")

    helper = helper_with(lambda prompt: {"ship": {}} if "Ship" in prompt else "Quick.", tools=[ship])
    async with task(lead_of(helper, [ASK, {"helper": {"prompt": "Ship"}}], "Stopped.")) as run:
        await seen(run, "join.succeeded")
        await latch.reached()
        await run.interrupt("Stop")
        await seen(run, "join.opened", 3)
        latch.open()
        assert await run.result() == "Stopped."
        quick, slow = await results(run)
    assert quick == "Quick."
    assert "was cancelled" in slow and "which stand: ship" in slow


async def test_one_that_was_interrupted_before_any_write_may_be_asked_the_same_again():
    latch = Latch()

    async def slowly(prompt):
        await latch()
        return "Found it."

    async with task(lead_of(helper_with(slowly), ASK, ASK, "Done.")) as run:
        await latch.reached()
        await run.interrupt("Go on")
        await seen(run, "step.abandoned")
        latch.open()
        assert await run.result() == "Done."
        assert (await results(run))[1] == "Found it."


async def test_an_actions_failed_child_is_told_with_its_writes(world):
    @workflow
    async def errand():
        await pay("Ann")
        return Fail("The site is down.")

    lead = agent_with([{"delegate": {}}, "Sorry."])

    @lead.action
    async def delegate(ctx: Context) -> None:
        await errand()

    async with runtime_of(lead, errand, deps=world) as runtime:
        run = await runtime.start(lead, Task("Go"))
        assert await run.result(20) == "Sorry."
        [told] = await results(run)
    assert told.startswith("delegate failed: The site is down.") and 'pay {"to":"Ann"}' in told


@pytest.mark.parametrize(("size", "kept"), [(9000, True), (2**20 + 1, False)])
async def test_an_interrupt_keeps_what_finished_actions_did_or_says_that_it_could_not(
    path, world, size, kept
):
    calls = [{"look": {}}, {"note": {"text": "x"}}, {"settle": {}}, {"nap": {}}]
    lead = agent_with([calls, "Stopped."], planning=True)

    @lead.action
    async def look(ctx: Context) -> str:
        return f"{len(ctx.scratchpad.notes)} notes"

    @lead.action
    async def settle(ctx: Context) -> None:
        ctx.state.prompt = await ctx.call(pay, "Ann")
        ctx.observe("paid", "Ann")
        ctx.artifacts.put(bytes(size))

    @lead.action
    async def nap(ctx: Context) -> None:
        ctx.scratchpad.note("half done")
        await ctx.sleep(1000)

    async with task(lead, path, deps=world) as run:
        await idle(run)
    async with task(lead, path, deps=world) as run:
        await run.interrupt("Stop")
        await run.result()
        looked, noted, settled, napped = await results(run)
        assert (looked, noted, list((await run.scratchpad()).notes)) == ("0 notes", "Done.", ["x"])
        assert "was lost." in napped and settled.endswith("Done." if kept else "was not kept.")
        state = (await run.snapshot()).state
        assert (state.prompt, state.turns) == ("did pay Ann" if kept else "Do it", 2)
        assert [each.data for each in await run.observations()] == ["Ann"] * kept
        assert [await run.artifact_content(each) for each in await run.artifacts()] == [bytes(size)] * kept
        assert (await run.replay()).matches
    assert world.done() == ["pay Ann"]


@pytest.mark.slow
async def test_no_crash_repeats_a_childs_write_or_hides_it():
    @tool(settle=0)
    async def book(call: Call) -> None:
        call.deps.append("booked")

    @book.reconcile
    async def find(call: Call) -> None:
        if not call.deps:
            raise NotApplied

    async def check(run, deps):
        assert "which stand: book" in (await results(run))[0]

    lead = lead_of(helper_with({"book": {}}, tools=[book]), ASK, "Sorry.", budget=Budget(tool_calls=2))
    await crash_test(lead, Task("Go"), list, check=check)


async def test_one_cursor_resumes_the_whole_familys_stream_at_any_chunk(database):
    lead = lead_of(helper_with({"add": {"a": 1}}, "It is two."), ["Asking. ", ASK, ASK], "All done.")
    async with runtime_of(lead, database=database) as runtime, asyncio.timeout(20):

        async def read(run, after=None, **options):
            return [chunk async for chunk in run.chunks(after, turns=True, descendants=True, **options)]

        run = await runtime.start(lead, Task("Go"))
        live, whole = await read(run, follow=True), await read(run)
        assert sorted((c.run_id, c.kind, str(c.data)) for c in live) == sorted(
            (c.run_id, c.kind, str(c.data)) for c in whole
        )
        for index, chunk in enumerate(whole):
            assert await read(run, chunk.cursor) == whole[index + 1 :]
        for index, chunk in enumerate(live):
            assert len(await read(run, chunk.cursor)) == len(live) - index - 1
        child = next(chunk for chunk in whole if chunk.run_id != run.id)
        assert [c.kind for c in whole if c.run_id == child.run_id] == [
            *("tool_call", "tool_result", "text", "text", "text", "end_of_turn")
        ]
        assert [(c.kind, c.run_id) for c in whole[-4:]] == [
            (kind, run.id) for kind in ("tool_result", "text", "text", "end_of_turn")
        ]
        assert "".join([chunk.data async for chunk in run.chunks()]) == "Asking. All done."
        other = await runtime.start(lead, Task("Go"))
        for wrong in (child.cursor, "1.0.!", "1.0.e30x", 5):
            with pytest.raises(InvalidValue, match="cursor"):
                await read(other, wrong)
