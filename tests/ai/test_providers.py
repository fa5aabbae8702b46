"""The vendors' own SDKs, against a server on the loopback interface."""

import contextlib
import json

import pytest
from genai_prices import Usage, calc_price
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models import CompletedStreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from ai.kit import agent_with, results, task
from perdure import Budget, Retry, RunFailed, Runtime
from perdure.ai import ScriptedModel, Task
from support.provider import INPUT_TOKENS, OUTPUT_TOKENS, Refuses, Says, model_at
from support.runs import running, seen

AT_ONCE = Retry(3, backoff=0)
pytestmark = pytest.mark.filterwarnings("error::pydantic_ai.exceptions.UnsupportedSettingWarning")


@pytest.fixture(params=["chat", "responses", "anthropic"])
def model(request, provider):
    return model_at(provider.url, request.param)


async def streamed(run):
    """The text that a reader who honours `superseded` ends up with."""
    attempts = {}
    async for chunk in run.chunks():
        key = chunk.effect_id, chunk.attempt
        attempts[key] = "" if chunk.superseded else attempts.get(key, "") + chunk.data
    return "".join(attempts.values())


async def test_a_conversation_streams_calls_tools_and_is_charged_and_recorded(provider, model):
    provider.script = [
        Says("Let me add. ", [("add", {"a": 2, "b": 3}), ("add", {"a": 9})]),
        Says("Five and ten."),
    ]
    settings = {"max_tokens": 500, "extra_headers": {"X-Key": "secret"}}
    async with task(agent_with(model, instructions="Be brief.", settings=settings)) as run:
        assert await run.result() == "Five and ten."
        assert await results(run) == ["5", "10"]
        assert [chunk.data async for chunk in run.chunks()] == [
            "Let ",
            "me ",
            "add. ",
            "Five ",
            "and ",
            "ten.",
        ]
        usage, [first, *_, last] = await run.usage(), await run.effects()
        assert "secret" not in json.dumps(await run.export())
    price = calc_price(Usage(input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS), model.model_name)
    assert (usage.tokens, usage.unpriced) == (2200, 0)
    assert usage.cost_usd == pytest.approx(2 * float(price.total_price))
    assert (first.external_id, last.external_id) == ("reply_1", "reply_2")
    assert (first.versions["model"], first.versions["parameters"]) == (model.model_id, {"max_tokens": 500})
    assert first.versions["answered_by"] == model.model_name
    assert first.versions["usage"] == {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    asked, asked_again = map(json.dumps, provider.requests)
    assert "Be brief." in asked
    assert "Add two numbers." in asked
    assert asked_again.count("call_1_0") == asked_again.count("call_1_1") == 2  # The call, and its result.


async def test_each_request_begins_with_the_one_before_and_ends_with_the_working_state(provider, model):
    provider.script = [*(Says("", [("note", {"text": f"Idea {n}"})]) for n in range(2)), Says("Done.")]
    agent = agent_with(model, instructions="Be brief.", planning=True)
    async with Runtime(":memory:", agents=[agent]) as runtime:
        await (await runtime.start(agent, Task("Think"), budget=Budget(steps=9))).result()
    before, rest = [], provider.requests[0]
    for request, left in zip(provider.requests, [8, 7, 6], strict=True):
        messages = request.pop("messages", None) or request.pop("input")
        *lasting, last = [block for m in messages for block in _blocks(m)]
        assert (request, lasting[: len(before)]) == (rest, before)
        assert f"Budget left: {left} steps" in str(last)
        assert "Budget" not in str(lasting)
        before = lasting
    assert "- Idea 1" in str(last)


def _blocks(message):
    return message["content"] if isinstance(message.get("content"), list) else [message]


async def test_a_cache_breakpoint_goes_before_the_working_state(provider):
    provider.script = [Says("Done.")]
    agent = agent_with(model_at(provider.url, "anthropic"), settings={"cache": True})
    async with Runtime(":memory:", agents=[agent]) as runtime:
        await (await runtime.start(agent, Task("Think"), budget=Budget(steps=9))).result()
    [message] = provider.requests[0]["messages"]
    assert ["cache_control" in block for block in message["content"]] == [True, False]


async def test_a_chat_with_no_working_state_sends_only_its_messages(provider):
    provider.script = [Says("Hello.")]
    async with running(agent_with(model_at(provider.url, "chat"), chat=True)) as run:
        await run.request("message", "Hi")
    assert provider.requests[0]["messages"] == [{"role": "user", "content": "Hi"}]


async def test_a_429_is_retried_when_retry_after_says_even_across_a_restart(provider, model, path, clock):
    provider.script = [Refuses(429, {"Retry-After": "120"}), Says("Hello.")]
    agent = agent_with(model, retry=AT_ONCE)
    async with task(agent, path, clock=clock) as run:
        await seen(run, "run.suspended")
    clock.advance(119)
    async with task(agent, path, clock=clock) as run:
        await run.wait_idle()
        assert len(provider.requests) == 1
        clock.advance(1)
        assert await run.result() == "Hello."
        assert [effect.attempts for effect in await run.effects()] == [2]


async def test_a_500_is_retried_by_us_alone_then_fails_the_run_which_can_be_redriven(provider, model):
    provider.script = [*[Refuses(500)] * 3, Says("Hello.")]
    async with task(agent_with(model, retry=AT_ONCE)) as run:
        with pytest.raises(RunFailed, match="status_code: 500"):
            await run.result()
        assert len(provider.requests) == (await run.effects())[0].attempts == 3
        assert (await run.usage()).tokens == 0
        await run.redrive()
        assert await run.result() == "Hello."


async def test_a_request_that_is_refused_for_good_is_not_retried(provider, model):
    provider.script = [Refuses(401)]
    async with task(agent_with(model, retry=AT_ONCE)) as run:
        with pytest.raises(RunFailed, match="status_code: 401"):
            await run.result()
    assert len(provider.requests) == 1


@pytest.mark.parametrize("ending", ["early", "torn"])
async def test_a_cut_off_stream_is_charged_but_is_never_the_reply(provider, model, world, ending):
    provider.script = [Says("I will pay ", [("pay", {"to": "ann"})], ending), Says("Nothing to pay.")]
    async with task(agent_with(model, retry=AT_ONCE), deps=world) as run:
        assert await run.result() == "Nothing to pay."
        assert [message.content for message in await run.messages()] == ["Do it", "Nothing to pay."]
        assert [chunk async for chunk in run.chunks() if chunk.superseded]
        assert await streamed(run) == "Nothing to pay."
        assert (await run.usage()).tokens > INPUT_TOKENS + OUTPUT_TOKENS
    assert world.done() == []


async def test_a_reply_that_hit_the_output_limit_is_no_answer_and_its_calls_are_not_made(
    provider, model, world
):
    provider.script = [
        Says("", [("pay", {"to": "an"})], "length"),
        Says("It is", ending="length"),
        Says("No."),
    ]
    async with task(agent_with(model), deps=world) as run:
        assert await run.result() == "No."
        [told] = await results(run)
    assert "reached the limit on output" in told
    assert world.done() == []


async def test_a_blank_message_is_never_sent(provider):
    provider.script = [Says("Hello."), Says("Yes?")]
    async with running(agent_with(model_at(provider.url, "chat"), chat=True)) as run:
        await run.request("message", "Hi")
        assert await run.request("message", " ") == "Yes?"
    assert all(message["content"].strip() for message in provider.requests[1]["messages"])
    assert provider.requests[1]["messages"][-1]["role"] == "user"


async def test_a_fallback_model_moves_on_and_is_charged_at_the_price_of_the_one_that_answered(provider):
    provider.script = [Refuses(500), Says("Hello.")]
    model = FallbackModel(model_at(provider.url, "chat", "home-made"), model_at(provider.url, "chat"))
    async with task(agent_with(model)) as run:
        assert await run.result() == "Hello."
        [effect] = await run.effects()
        assert (effect.attempts, effect.versions["answered_by"]) == (1, "gpt-4o")
        assert (await run.usage()).unpriced == 0


@pytest.mark.parametrize(("reason", "status"), [("stop", "completed"), (None, "failed")])
async def test_another_providers_stream_is_whole_once_it_has_a_finish_reason(reason, status):
    class Remote(WrapperModel):
        @contextlib.asynccontextmanager
        async def request_stream(self, messages, settings, parameters, context=None):
            response = ModelResponse([TextPart("Hello.")], provider_url="remote", finish_reason=reason)
            yield CompletedStreamedResponse(response, model_request_parameters=parameters)

    async with task(agent_with(Remote(ScriptedModel()), retry=Retry(1))) as run:
        assert (await run.wait_idle()).status == status


@pytest.mark.parametrize("protocol", ["chat", "responses"])
async def test_usage_that_goes_unreported_is_estimated(provider, protocol):
    provider.script = [Says("Hello.", usage=False)]
    async with task(agent_with(model_at(provider.url, protocol))) as run:
        await run.result()
        usage = await run.usage()
    assert usage.tokens > 0
    assert usage.cost_usd > 0


@pytest.mark.parametrize(
    ("name", "budget", "why"),
    [
        ("gpt-4o", Budget(tokens=1000), "has tokens=1000, and 1100 spent"),
        ("gpt-4o", Budget(cost_usd=0.001), "has cost_usd=0.001"),
        ("home-made", Budget(cost_usd=100), "1 of its charges have no known price"),
    ],
)
async def test_spending_counts_against_the_budget_and_an_unknown_price_is_not_zero(
    provider, name, budget, why
):
    provider.script = [Says("", [("add", {"a": 1})]), Says("Two.")]
    agent = agent_with(model_at(provider.url, "chat", name))
    async with Runtime(":memory:", agents=[agent]) as runtime:
        run = await runtime.start(agent, Task("Add"), budget=budget)
        parked = await run.wait_idle()
        assert (parked.status, len(provider.requests)) == ("needs_attention", 1)
        assert why in parked.reason.message
        await run.set_budget(None)
        assert await run.result() == "Two."
    assert len(provider.requests) == 2
