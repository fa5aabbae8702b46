"""Runs that the release left waiting in the middle of a conversation with a provider."""

import inspect
import json

import pytest

from support.programs import output_of, run_python
from support.provider import Provider, Says

PROGRAM = """
import asyncio, runpy, sys
import pydantic_ai
from perdure import Agent, Done, Runtime, tool
from perdure.ai import Durability, ModelAgent, Task

helper, path, url, protocol, approve = sys.argv[1:]
model_at = runpy.run_path(helper)["model_at"]  # The release's `support` is first on the path.

@tool
async def pay(to: str, extra: dict | None = None) -> str:
    print("pay")
    return "paid before"

@tool(approval=True)
async def refund(cents: int) -> str:
    print("refund")
    return "refunded"

ready_made = ModelAgent("ready_made", model_at(url, protocol), instructions="Help.", tools=[pay, refund])
clerk = pydantic_ai.Agent(model_at(url, protocol), name="clerk", capabilities=[Durability()])
clerk.tool_plain(name="pay")(lambda to: print("pay") or "paid before")

@clerk.tool(name="refund", durable=False)
async def give_refund(run: pydantic_ai.RunContext, cents: int) -> str:
    return await run.deps.call(refund, cents)

durable = Agent("durable", Task)

@durable.step
async def work(ctx):
    return Done((await clerk.run(ctx.state.prompt, deps=ctx)).output)

async def main():
    async with Runtime(path, agents=[ready_made, durable]) as runtime, asyncio.timeout(60):
        for agent in (ready_made, durable):
            run = await runtime.start(agent, Task("Do it"), run_id=agent.name)
            await run.wait_idle()
            [request] = await run.pending()
            if approve == "yes":
                await run.approve(request.id)
                print(await run.result())

asyncio.run(main())
"""


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["chat", "anthropic"])
def test_they_finish_with_no_write_or_request_repeated(released, path, protocol):
    with Provider() as provider:
        calls = [Says("", [("pay", {"to": "Ann"})]), Says("", [("refund", {"cents": 5})])]
        provider.script = [*calls, *calls, Says("Done."), Says("Done.")]
        program = ("-c", PROGRAM, inspect.getfile(Provider), path, provider.url, protocol)
        before = run_python(*program, "no", env=released.env)
        assert (output_of(before).split(), len(provider.requests)) == (["pay", "pay"], 4)
        after = run_python(*program, "yes")
    assert (output_of(after).split(), len(provider.requests)) == (["refund", "Done."] * 2, 6)
    for sent in map(json.dumps, provider.requests[4:]):
        assert "paid before" in sent and "refunded" in sent
