"""A deploy changes a model's tool under a recorded call. The model is never told that its call was wrong."""

import asyncio
import gc
import uuid
from typing import Annotated

import msgspec
import pydantic_ai
import pytest

from ai.kit import agent_with, results, task
from perdure import NotApplied, Retry, Runtime, tool
from perdure.ai import Durability, ScriptedModel
from support.runs import Tally, agent_of, idle, running


class Bank:
    """Three releases of one tool, and a scripted model that calls it once."""

    def __init__(self):
        self.paid = []
        self.model = ScriptedModel({"refund": {"cents": 9000}}, "Over.")

    async def old(self, cents: int) -> str:
        self.paid.append(cents)
        return "receipt"

    async def required(self, cents: int, reason: str) -> str:
        return await self.old(cents)

    async def bounded(self, cents: Annotated[int, msgspec.Meta(le=1000)]) -> str:
        return await self.old(cents)

    def agent(self, function, **options):
        return agent_with(self.model, tools=[tool(name="refund", **options)(function)] if function else [])


@pytest.fixture
def bank():
    return Bank()


async def codes(path, agent):
    return [problem.reason.code for problem in (await Runtime(path, agents=[agent]).check()).problems]


async def approved(path, **options):
    async with Runtime(path) as client:
        run = await client.get("run")
        await run.approve((await run.pending())[0].id, **options)


@pytest.mark.parametrize(("release", "code"), [("required", "tool_mismatch"), ("gone", "tool_missing")])
async def test_an_approved_call_waits_for_code_that_can_make_it(database, bank, release, code):
    old, new = bank.agent(bank.old, approval=True), bank.agent(getattr(bank, release, None), approval=True)
    async with task(old, database) as run:
        await idle(run)
    assert await codes(database, new) == [code]
    await approved(database)
    async with task(new, database) as run:
        reason = (await idle(run)).reason
        assert reason.code == code
        assert 'A person has approved refund {"cents":9000}' in reason.message
        assert (await run.explain()).next_action.code == "fix_code"
    assert (bank.paid, len(bank.model.prompts)) == ([], 1)
    async with task(old, database) as run:
        assert (await run.result(), await results(run)) == ("Over.", ["receipt"])
    assert bank.paid == [9000]


async def test_a_call_that_no_longer_fits_can_be_given_up(path, bank):
    async with task(bank.agent(bank.old, approval=True), path) as run:
        await idle(run)
    await approved(path)
    async with task(bank.agent(bank.required, approval=True), path) as run:
        assert (await idle(run)).reason.message.endswith("redrive(accept_divergence=True).")
        await run.redrive(accept_divergence=True)
        assert await run.result() == "Over."
        assert (await results(run))[0].startswith("The call was not made.")
    assert bank.paid == []


@pytest.mark.parametrize(("edit", "paid"), [(500, [500]), (5000, [])])
async def test_it_is_the_approvers_edit_that_must_fit(path, bank, edit, paid):
    async with task(bank.agent(bank.old, approval=True), path) as run:
        await idle(run)
    await approved(path, arguments={"cents": edit})
    async with task(bank.agent(bank.bounded, approval=True), path) as run:
        assert (await idle(run)).status == ("completed" if paid else "needs_attention")
    assert bank.paid == paid


async def test_a_call_that_waits_for_its_retry_parks_too(path, bank, clock):
    async def refused(cents: int) -> str:
        raise NotApplied

    async with task(bank.agent(refused, retry=Retry(3, backoff=60)), path, clock=clock) as run:
        assert (await idle(run)).reason.code == "retry"
    clock.advance(600)
    async with task(bank.agent(bank.required), path, clock=clock) as run:
        assert (await idle(run)).reason.code == "tool_mismatch"


@pytest.mark.parametrize("release", ["required", "gone"])
async def test_the_model_hears_of_a_write_that_happened_whatever_became_of_its_tool(path, bank, release):
    async def lost(cents: int) -> str:
        raise ConnectionResetError

    async with task(bank.agent(lost), path) as run:
        await idle(run)
        effect = (await run.effects())[-1]
    async with Runtime(path) as client:
        await (await client.get("run")).resolve(effect.id, result="found")
    async with task(bank.agent(getattr(bank, release, None)), path) as run:
        assert (await run.result(), await results(run)) == ("Over.", ["found"])
    assert bank.paid == []


# Under Durability


def clerk_with(model, *tools, name="clerk"):
    return pydantic_ai.Agent(model, name=name, tools=tools, capabilities=[Durability()])


def host_of(clerk, then=None):
    async def body(ctx):
        output = (await clerk.run("Go", deps=ctx)).output
        if then:
            await ctx.receive(then)
        return [output, ctx.state.seen]

    return agent_of(body, state=Tally)


@pytest.mark.parametrize("verdict", [{"applied": False}, {"result": "found"}])
@pytest.mark.parametrize(("release", "code"), [("required", "tool_mismatch"), ("gone", "tool_missing")])
async def test_a_durable_tools_recorded_call_waits_for_code_that_can_take_it(
    path, bank, release, code, verdict
):
    async def lost(cents: int) -> str:
        raise ConnectionResetError

    def host(function, name=uuid.uuid4().hex):  # noqa: B008
        tools = [pydantic_ai.Tool(function, name="refund")] if function else []
        return host_of(clerk_with(bank.model, *tools, name=name))

    async with running(host(lost), path) as run:
        await idle(run)
        effect = (await run.effects())[-1]
    async with Runtime(path) as client:
        await (await client.get("run")).resolve(effect.id, **verdict)
    del run
    gc.collect()
    new = host(getattr(bank, release, None))
    assert await codes(path, new) == [code]
    async with running(new, path) as run:
        assert (await idle(run)).reason.code == "tool_mismatch"
    assert len(bank.model.prompts) == 1
    old = host(bank.old)
    assert await codes(path, old) == []
    async with running(old, path) as run:
        assert await run.result() == ["Over.", []]
    assert bank.paid == ([] if "result" in verdict else [9000])


async def test_an_approved_call_behind_a_changed_durable_agents_tool_parks(path, bank):
    refund = tool(name="refund", approval=True)(bank.old)

    async def old(run: pydantic_ai.RunContext, cents: int) -> str:
        return await run.deps.call(refund, cents)

    async def new(run: pydantic_ai.RunContext, cents: int, reason: str) -> str:
        return await old(run, cents)

    def host(function):
        clerk = clerk_with(bank.model)
        clerk.tool(name="refund", durable=False)(function)
        return host_of(clerk)

    async with running(host(old), path) as run:
        await idle(run)
    await approved(path)
    async with running(host(new), path) as run:
        reason = (await idle(run)).reason
        assert (reason.code, "reason" in reason.message) == ("tool_mismatch", True)
    assert (bank.paid, len(bank.model.prompts)) == ([], 1)
    async with running(host(old), path) as run:
        await run.result()
    assert bank.paid == [9000]


async def test_a_models_own_bad_call_beside_a_good_one_is_told_to_it_on_every_entry(bank):
    model = ScriptedModel([{"refund": {"cents": "lots"}}, {"refund": {"cents": 5}}], "Over.")
    async with running(host_of(clerk_with(model, pydantic_ai.Tool(bank.old, name="refund")), "go")) as run:
        await idle(run)
        await run.send("go")
        assert await run.result() == ["Over.", []]
    assert bank.paid == [5]


@pytest.mark.parametrize("part", ["ctx.state.seen", "ctx.scratchpad", "ctx.observations"])
async def test_a_tools_change_to_the_draft_is_not_lost_in_silence(part, caplog, monkeypatch):
    monkeypatch.setattr("perdure.ai.durable.changes.CATCH_UP_SECONDS", 0)

    def add_item(run: pydantic_ai.RunContext) -> str:
        {
            "ctx.state.seen": run.deps.state.seen.append,
            "ctx.scratchpad": run.deps.scratchpad.note,
            "ctx.observations": lambda text: run.deps.observe("drink", text),
        }[part]("tea")
        return "added"

    clerk = clerk_with(ScriptedModel({"add_item": {}}, lambda prompt: prompt.splitlines()[-1]), add_item)
    async with running(host_of(clerk, "go")) as run:
        await idle(run)
        assert f"{part} changed while clerk.add_item ran" in caplog.text
        await run.send("go")
        reason = (await idle(run)).reason
        assert reason.code == "diverged"
        assert f"clerk.add_item changed {part} when" in reason.message
        await run.redrive(accept_divergence=True)
        assert await run.result() == ["added", []]


async def test_a_change_that_the_step_made_while_a_tool_ran_is_not_blamed_on_it():
    changed = asyncio.Event()
    begun = asyncio.Event()

    async def slow() -> str:
        begun.set()
        await changed.wait()
        return "done"

    clerk = clerk_with(ScriptedModel({"slow": {}}, "Over."), slow)

    async def body(ctx):
        async def count():
            await begun.wait()
            await asyncio.sleep(0.1)
            ctx.state.n += 1
            changed.set()

        await asyncio.gather(clerk.run("Go"), count())
        await ctx.receive("go")
        return ctx.state.n

    async with running(agent_of(body, state=Tally)) as run:
        await idle(run)
        await run.send("go")
        assert await run.result() == 1
