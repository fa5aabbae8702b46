"""A pydantic-ai tool can end with an error that pydantic-ai hands to the model, which then calls again."""

import pydantic
import pydantic_ai
import pytest
from pydantic_ai import ModelRetry

from perdure import Retry, Runtime, current_call, current_context, workflow
from perdure.ai import Durability, ScriptedModel

PAY = {"pay": {"order": "o-1"}}
ONCE = {"once": lambda order: order, "retry": Retry(3, backoff=0)}


def clerk(*replies, **options):
    """An agent, and a workflow that runs it and is then entered again."""
    agent = pydantic_ai.Agent(
        ScriptedModel(*replies, "Done."), name="clerk", capabilities=[Durability(tools={"pay": options})]
    )

    @workflow
    async def work() -> str:
        said = (await agent.run("Go")).output
        await current_context().receive("go on")
        return said

    return agent, work


async def idle(runtime, work):
    run = await runtime.start(work.bind())
    await run.wait_idle()
    return run


async def finish(run):
    await run.wait_idle()
    await run.send("go on")
    assert await run.result(timeout=30) == "Done."


async def payments(run):
    return [effect for effect in await run.effects() if effect.tool == "clerk.pay"]


async def test_a_write_that_fails_to_parse_its_reply_parks_the_run(world):
    agent, work = clerk(PAY, PAY)

    @agent.tool_plain
    async def pay(order: str) -> int:
        return pydantic.TypeAdapter(int).validate_python(world.apply(f"pay {order}"))

    async with Runtime(":memory:", agents=[work]) as runtime:
        run = await idle(runtime, work)
        assert world.done() == ["pay o-1"]
        [payment] = await payments(run)
        assert payment.status == "unknown" and "valid integer" in payment.error.message


async def test_model_retry_is_the_tools_word_that_the_model_may_call_again(world):
    agent, work = clerk(PAY, PAY)

    @agent.tool_plain
    async def pay(order: str) -> str:
        receipt = world.apply(f"pay {order}")
        if len(world.done()) == 1:
            raise ModelRetry("Again.")
        return receipt

    async with Runtime(":memory:", agents=[work]) as runtime:
        await finish(await idle(runtime, work))
    assert world.done() == ["pay o-1"] * 2  # Once for each of the model's calls, and not on re-entry.


async def test_model_retry_does_not_settle_the_doubt_about_an_earlier_attempt(world):
    agent, work = clerk(PAY, PAY, effect="idempotent", retry=Retry(3, backoff=0))

    @agent.tool_plain
    async def pay(order: str) -> str:
        if current_call().attempt > 1:
            raise ModelRetry("The bank is busy.")
        world.apply(f"pay {order}")
        raise ConnectionResetError

    async with Runtime(":memory:", agents=[work]) as runtime:
        run = await idle(runtime, work)
        assert world.done() == ["pay o-1"]
        assert [payment.status for payment in await payments(run)] == ["unknown"]


async def test_model_retry_leaves_the_business_key_free(world):
    (agent, work), calls = clerk(PAY, PAY, PAY, **ONCE), []

    @agent.tool_plain
    async def pay(order: str) -> str:
        calls.append(current_call().attempt)
        if len(calls) == 1:
            raise ModelRetry("The bank is busy.")
        return world.apply(f"pay {order}")

    async with Runtime(":memory:", agents=[work]) as runtime:
        await finish(await idle(runtime, work))
    assert (world.done(), calls) == (["pay o-1"], [1, 1])
    assert "The bank is busy." in agent.model.prompts[1] and len(agent.model.prompts) == 4


@pytest.mark.parametrize("effect", ["write", "idempotent"])
async def test_asking_for_approval_leaves_the_business_key_free(world, effect):
    agent, work = clerk(PAY, effect=effect, **ONCE)

    @agent.tool
    async def pay(run: pydantic_ai.RunContext, order: str) -> str:
        if not run.tool_call_approved:
            raise pydantic_ai.ApprovalRequired
        return world.apply(f"pay {order}")

    async with Runtime(":memory:", agents=[work]) as runtime:
        run = await idle(runtime, work)
        [request] = await run.pending()
        await run.approve(request.id)
        await finish(run)
    assert world.done() == ["pay o-1"]
