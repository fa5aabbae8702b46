"""Replies that are not whole, requests that fail, and what is sent to providers."""

import json
from typing import Any, Literal

import jsonschema
import pydantic_ai
import pytest
from pydantic_ai.models.fallback import FallbackModel

from ai.kit import agent_with, task
from perdure import Attachment, Budget, InvalidValue, Retry, RunFailed, Runtime, tool
from perdure.ai import Durability, Task
from support.provider import Refuses, Says, model_at
from support.runs import result_of, running, seen

AT_ONCE = Retry(3, backoff=0)
TOO_LARGE = Refuses(400, error={"type": "invalid_request_error", "code": "context_length_exceeded"})
LLAMA_FULL = Refuses(400, error={"type": "exceed_context_size_error"})
WINDOW_FULL = Says("It", reason="model_context_window_exceeded")


@tool(effect="read")
async def fetch(page: str = "") -> str:
    return "word " * 200


def fetches(page=""):
    return Says("", [("fetch", {"page": page})])


@pytest.fixture(params=["ModelAgent", "Durability"])
def ask(request):
    """The result of one task, by either way of using pydantic-ai."""

    async def ask(model):
        if request.param == "ModelAgent":
            async with task(agent_with(model, retry=AT_ONCE)) as run:
                return await run.result()
        agent = pydantic_ai.Agent(model, name="clerk", capabilities=[Durability(retry=AT_ONCE)])

        async def body(ctx):
            return (await agent.run("Do it")).output

        return await result_of(body)

    return ask


@pytest.mark.parametrize("reason", ["insufficient_system_resource", "abort", "error"])
async def test_a_reply_that_the_provider_gave_up_on_is_asked_for_again(provider, ask, reason):
    provider.script = [Says("Half", reason=reason), Says("Whole.")]
    assert await ask(model_at(provider.url, "chat")) == "Whole."


async def test_another_servers_word_for_the_end_is_an_answer(provider, ask):
    provider.script = [Says("Whole.", reason="eos_token")]
    assert await ask(model_at(provider.url, "chat")) == "Whole."


async def test_a_paused_reply_is_continued(provider, ask):
    provider.script = [Says("One half, ", reason="pause_turn"), Says("and the other.")]
    answer = await ask(model_at(provider.url, "anthropic"))
    assert answer.split() == ["One", "half,", "and", "the", "other."]
    assert provider.requests[1]["messages"][-1]["role"] == "assistant"


@pytest.mark.parametrize("refusal", [Refuses(408), Refuses(409), Refuses(400, {"x-should-retry": "true"})])
async def test_what_the_sdk_would_have_retried_is_retried(provider, ask, refusal):
    provider.script = [refusal, Says("Hello.")]
    assert await ask(model_at(provider.url, "chat")) == "Hello."


@pytest.mark.parametrize(
    "refusal", [Refuses(500, {"x-should-retry": "false"}), Refuses(429, error={"code": "insufficient_quota"})]
)
async def test_what_would_only_fail_again_is_not_retried(provider, ask, refusal):
    provider.script = [refusal, Says("Hello.")]
    with pytest.raises(RunFailed, match=f"status_code: {refusal.status}"):
        await ask(model_at(provider.url, "chat"))


async def test_an_error_in_a_stream_is_retried_unless_it_blames_the_request(provider):
    provider.script = [Says("I", error={"message": "oops"}), Says("I", error={"code": "invalid_prompt"})]
    async with task(agent_with(model_at(provider.url, "chat"), retry=AT_ONCE)) as run:
        assert (await run.wait_idle()).status == "failed"
        assert (await run.effects())[0].attempts == 2


def with_fallback(provider):
    return FallbackModel(model_at(provider.url, "chat"), model_at(provider.url, "chat"))


async def test_fallbacks_that_all_refuse_are_not_tried_again(provider, ask):
    provider.script = [Refuses(401), Refuses(401), Says("Hello.")]
    with pytest.raises(RunFailed):
        await ask(with_fallback(provider))
    assert len(provider.requests) == 2


async def test_retry_after_is_kept_under_a_fallback_model(provider, clock):
    provider.script = [Refuses(429, {"Retry-After": "120"}), Refuses(401), Says("Hello.")]
    async with task(agent_with(with_fallback(provider), retry=AT_ONCE), clock=clock) as run:
        await seen(run, "run.suspended")
        clock.advance(119)
        await run.wait_idle()
        assert len(provider.requests) == 2
        clock.advance(1)
        assert await run.result() == "Hello."


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (Says(ending="length"), "Raise max_tokens"),
        (Says("", [("add", {"a": 1})], "length"), "Raise max_tokens"),
        (Says(), "were empty"),
    ],
)
async def test_three_unusable_replies_fail_the_run_and_say_why(provider, reply, advice):
    provider.script = [reply, reply, Says("", [("add", {"a": 1})]), reply, reply, reply, Says("Two.")]
    async with task(agent_with(model_at(provider.url, "chat"))) as run:
        with pytest.raises(RunFailed, match=advice):
            await run.result()
        assert len(provider.requests) == 6
        await run.redrive()
        assert await run.result() == "Two."


async def test_a_chat_answers_a_refusal_in_words(provider):
    provider.script = [Says(refusal="I will not."), Says(reason="content_filter")]
    async with running(agent_with(model_at(provider.url, "chat"), chat=True)) as run:
        answers = [await run.request("message", "Hi") for _ in range(2)]
        assert answers == ["I will not.", "The model's provider has refused to answer."]
        assert [chunk.data async for chunk in run.chunks()] == answers


async def test_a_chat_outlives_an_image_that_a_local_server_answers_with_500(provider):
    provider.script = [*[Refuses(500, error={"message": "image input is not supported"})] * 3, Says("Hello.")]
    async with running(agent_with(model_at(provider.url, "chat"), chat=True, retry=AT_ONCE)) as run:
        with pytest.raises(InvalidValue, match="image input"):
            await run.request("message", ["Look", Attachment(b"png", "image/png")])
        assert await run.request("message", "Hi") == "Hello."


def is_for_summary(request):
    return "tools" not in request


@pytest.mark.parametrize("cut", [1, 2])
async def test_a_cut_off_summary_is_never_kept_and_is_asked_for_once_more(provider, cut):
    turns = [*[fetches()] * 4, Says("Read.")]
    summaries = [*[Says("The user", ending="length")] * cut, *[Says("They read.")] * 9]
    provider.answer = lambda request: (summaries if is_for_summary(request) else turns).pop(0)
    settings = {"tool_choice": "required", "max_tokens": 40}
    agent = agent_with(model_at(provider.url, "chat"), tools=[fetch], context_tokens=1200, settings=settings)
    async with task(agent) as run:
        await run.result()
        first = (await run.summaries())[0].text
    assert first == "They read." if cut == 1 else first.startswith("Excerpts:\nuser: Do it")
    asked = list(filter(is_for_summary, provider.requests))
    assert "at most 20 words" in str(asked[0])
    assert all("tool_choice" not in request for request in asked)


@pytest.mark.parametrize(
    ("protocol", "overflow"), [("chat", TOO_LARGE), ("chat", LLAMA_FULL), ("anthropic", WINDOW_FULL)]
)
async def test_after_an_overflow_the_view_shrinks_and_stays_small(provider, protocol, overflow):
    turns, overflowed = [*[fetches()] * 9, Says("Read.")], []

    def answer(request):
        if len(json.dumps(request)) > 8000:
            overflowed.append(request)
            return overflow
        return Says("They read.") if is_for_summary(request) else turns.pop(0)

    provider.answer = answer
    async with task(agent_with(model_at(provider.url, protocol), tools=[fetch])) as run:
        assert await run.result() == "Read."
    assert len(overflowed) == 1


async def test_an_overflow_with_nothing_to_leave_out_fails_at_once(provider):
    provider.script = [WINDOW_FULL]
    async with task(agent_with(model_at(provider.url, "anthropic"))) as run:
        with pytest.raises(RunFailed, match="context window was full"):
            await run.result()


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
async def test_the_models_own_long_output_is_cut_to_fit(provider, protocol):
    provider.script = [Says("y" * 50_000, [("fetch", {"page": "x" * 50_000})]), Says("Read.")]
    async with task(agent_with(model_at(provider.url, protocol), tools=[fetch], context_tokens=2000)) as run:
        await run.result()
    assert len(json.dumps(provider.requests[1])) < 7000


async def test_an_api_that_clears_old_system_messages_is_sent_them_again(provider):
    provider.script = [fetches(), fetches(), Says("Read.")]
    agent = agent_with(model_at(provider.url, "anthropic", "claude-sonnet-5-5"), tools=[fetch])
    async with Runtime(":memory:", agents=[agent]) as runtime:
        await (await runtime.start(agent, Task("Read"), budget=Budget(steps=9))).result()
    first, second, third = (request["messages"] for request in provider.requests)
    assert (second[: len(first)], third[: len(second)]) == (first, second)
    assert [message.get("clear_at") for message in third].count("next_user_message") == 3


async def test_schemas_allow_what_the_tool_allows_in_a_form_that_providers_take(provider):
    @tool
    async def label(tags: list[dict], size: Literal["S", "L"], floor: Literal[1, "roof"]) -> None: ...

    @tool
    async def keep(value: Any) -> None: ...

    provider.script = [Says("Fine.")]
    async with task(agent_with(model_at(provider.url, "responses"), tools=[label, keep])) as run:
        await run.result()
    labelling, keeping = provider.requests[0]["tools"]
    jsonschema.validate({"tags": [{"a": 1}], "size": "S", "floor": 1}, labelling["parameters"])
    properties = labelling["parameters"]["properties"]
    assert properties["size"]["type"] == "string"
    assert {choice["type"] for choice in properties["floor"]["anyOf"]} == {"integer", "string"}
    assert not labelling["strict"] and not keeping["strict"]
