"""The kit by itself, with closures in place of a framework."""

import asyncio
import subprocess
import sys
from dataclasses import dataclass

import pytest

from perdure import Agent, Done, NotApplied, Retry, Runtime
from perdure.adapters.kit import NOT_MADE, ModelRequests, RecordedTool, ToolOptions, private

SCHEMA = {
    "type": "object",
    "properties": {"order": {"type": "string"}, "cents": {"type": "integer", "default": 9000}},
    "required": ["order"],
}


@dataclass
class Nothing:
    pass


def agent_of(work):
    agent = Agent("agent", Nothing)

    @agent.step
    async def only(ctx):
        return Done(await work(ctx))

    return agent


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["refund"], "options by tool name"),
        ({"refund": "read"}, "maps a name to a dict"),
        ({"refund": {"aproval": True}}, "Did you mean 'approval'"),
        ({"refund": {"effect": "raed"}}, r"tools\['refund'\].*Did you mean 'read'"),
        ({"refund": {"retry": 3}}, "takes a Retry"),
        ({"refund": {"reconcile": True}}, "takes a plain function"),
        ({"refund": {"effect": "read", "compensate": print}}, "nothing to compensate"),
        ({"refnud": {}}, "which the agent lacks. Did you mean 'refund'"),
    ],
)
def test_bad_options_are_refused(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ToolOptions(given).require_known(["refund"], "the agent")


def test_a_missing_private_attribute_names_a_version_that_has_it():
    assert private(sys, "_getframe", package="msgspec", tested="0.23") is sys._getframe
    with pytest.raises(RuntimeError, match=r'needs sys\._gone, which msgspec .* "msgspec==0.23"'):
        private(sys, "_gone", package="msgspec", tested="0.23")


def test_importing_perdure_loads_no_adapter_and_the_kit_no_framework():
    program = """
import sys, perdure
assert "perdure.adapters" not in sys.modules
import perdure.adapters.kit
assert not {"openai", "anthropic", "pydantic_ai", "genai_prices", "httpx2", "mcp"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


async def test_a_predicate_sees_valid_arguments_and_an_edit_reaches_the_closure(path):
    refund = RecordedTool(ToolOptions({"refund": {"approval": lambda cents: cents > 5000}}), "refund", SCHEMA)
    paid = []

    async def pay(arguments):
        paid.append(arguments)
        return "paid"

    async def work(ctx):
        told = []
        small = {"order": "a", "cents": 1}
        for arguments in ({"order": "a", "cents": "lots"}, small, small, {"order": "b"}):
            try:
                told.append(await refund.call(ctx, arguments, pay, key="call_0", label="call_0"))
            except NOT_MADE as error:
                told.append(str(error))
        return told

    async with Runtime(path, agents=[agent := agent_of(work)]) as runtime:
        run = await runtime.start(agent, {})
        await run.wait_idle()
        [request] = await run.pending()
        assert request.label == "call_0"
        await run.approve(request.id, arguments={"order": "b", "cents": 7})
        refusal, *rest = await run.result()
    assert "cents of refund must fit" in refusal and rest == ["paid"] * 3
    assert [each["cents"] for each in paid] == [1, 1, 7]


async def test_a_closure_runs_again_once_its_reconcile_finds_nothing(path):
    asked, attempts = [], []

    def find(order):
        asked.append(order)
        raise NotApplied

    refund = RecordedTool(ToolOptions({"refund": {"reconcile": find, "settle": 0}}), "refund", SCHEMA)

    async def pay(arguments):
        attempts.append(arguments)
        if len(attempts) == 1:
            raise ConnectionResetError
        return "paid"

    agent = agent_of(lambda ctx: refund.call(ctx, {"order": "a"}, pay))
    async with Runtime(path, agents=[agent]) as runtime:
        assert await (await runtime.start(agent, {})).result() == "paid"
    assert set(asked) == {"a"} and len(attempts) == 2


async def test_a_request_is_retried_until_it_is_whole_and_each_attempt_is_charged(path):
    requests = ModelRequests("model", Retry(3, backoff=0))

    async def send(reply):
        if reply.call.attempt == 1:
            raise ConnectionResetError
        reply.emit("Hello")
        if reply.call.attempt == 3:
            reply.input_tokens, reply.output_tokens = 1000, 100
            reply.finish("stop")
        return "Hello"

    agent = agent_of(lambda ctx: requests.make(ctx, ["Hi"], send, model="gpt-4o"))
    async with Runtime(path, agents=[agent]) as runtime:
        run = await runtime.start(agent, {})
        assert await run.result() == "Hello"
        [effect], usage = await run.effects(), (await run.snapshot()).usage
    assert (effect.attempts, effect.versions["finish_reason"]) == (3, "stop")
    assert 1100 < usage.tokens < 1120 and usage.cost_usd == pytest.approx(0.0035, rel=0.05)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (["pro", "con"], ["con", "pro"], ["con 2", "pro 1"]),
        (["pro"], ["con", "pro"], ["con 2", "pro 1"]),
        (["pro", "con"], ["against", "pro"], ["con 2", "pro 1"]),
        (["pro", "con"], ["for", "against"], ["pro 1", "con 2"]),
        (["pro", "pro"], ["pro", "pro", "pro"], ["pro 1", "pro 2", "pro 3"]),
    ],
    ids=["reordered", "one is new", "one is edited", "both are edited", "equal"],
)
async def test_requests_that_differ_only_in_instructions_keep_their_replies(path, before, after, expected):
    requests, sent = ModelRequests("debater"), []

    def debate(sides):
        async def argue(ctx, side):
            async def send(reply):
                reply.finish("stop")
                sent.append(side)
                return f"{side} {len(sent)}"

            return await requests.make(ctx, "Cats?", send, model="home-made", instructions=side)

        async def work(ctx):
            replies = await asyncio.gather(*(argue(ctx, side) for side in sides))
            await ctx.receive("go")
            return replies

        return agent_of(work)

    async with Runtime(path, agents=[first := debate(before)]) as runtime:
        await (await runtime.start(first, Nothing(), run_id="debate")).wait_idle()
    async with Runtime(path, agents=[debate(after)]) as runtime:
        await (run := await runtime.get("debate")).send("go")
        assert await run.result() == expected
    assert len(sent) == len(after)
