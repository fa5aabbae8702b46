"""What `http_client()` does beyond the contract. A mock transport stands in for the network."""

import json

import anthropic
import httpx2
import openai
import pytest

from perdure import Retry, Runtime, current_context, workflow
from perdure.adapters.providers import http_client
from support.provider import Says

URL = "http://127.0.0.1:9"
RESPONSE = {"id": "r", "object": "response", "status": "completed", "output": []}
ASK = {"model": "gpt-4o", "input": "Hi"}


def answering(*answers, sdk=openai.AsyncOpenAI):
    """A client, and the requests that reach its provider. The last answer is repeated."""
    sent = []

    def handle(request):
        sent.append(request)
        answer = answers[min(len(sent), len(answers)) - 1]
        if isinstance(answer, Exception):
            raise answer
        if isinstance(answer, int):
            return httpx2.Response(answer, json={"error": {"message": "no"}})
        return httpx2.Response(200, **{"content" if isinstance(answer, bytes) else "json": answer})

    http = http_client(retry=Retry(2, backoff=0), transport=httpx2.MockTransport(handle))
    return sdk(api_key="secret-key", base_url=URL, http_client=http), sent


async def entered_twice(work):
    """The run's snapshot, its effects, and what `work` returned on each entry."""
    seen = []

    @workflow
    async def job() -> None:
        seen.append(await work())
        await current_context().receive("go on")

    async with Runtime(":memory:", agents=[job]) as runtime:
        run = await runtime.start(job.bind())
        if (await run.wait_idle()).status != "needs_attention":
            await run.send("go on")
            await run.result()
        assert "secret-key" not in json.dumps(await run.export(), default=str)
        return await run.snapshot(), await run.effects(), seen


async def test_outside_a_run_it_is_an_ordinary_client():
    client, sent = answering(RESPONSE)
    assert [(await client.responses.create(**ASK)).id for _ in range(2)] == ["r", "r"] and len(sent) == 2


@pytest.mark.parametrize(
    ("more", "effect"),
    [
        ({"tools": [{"type": "function", "name": "f"}, {"type": "web_search"}]}, "read"),
        ({"previous_response_id": "r0"}, "read"),
        ({"tools": [{"type": "mcp", "server_label": "bank"}]}, "write"),
        ({"tools": [{"type": "not_invented_yet"}]}, "write"),
        ({"conversation": "c1"}, "write"),
        ({"background": True}, "write"),
    ],
)
async def test_a_request_that_can_change_things_is_not_repeated_after_a_server_error(more, effect):
    client, sent = answering(500, RESPONSE)
    snapshot, [recorded], _ = await entered_twice(lambda: client.responses.create(**ASK, **more))
    expected = ("completed", 2) if effect == "read" else ("needs_attention", 1)
    assert (recorded.effect, snapshot.status, len(sent)) == (effect, *expected)


@pytest.mark.parametrize("first", [429, httpx2.ConnectError("refused")])
async def test_an_upload_is_a_write_that_is_retried_only_if_it_did_not_happen(first):
    client, sent = answering(first, {"id": "file-1"})
    _, [effect], seen = await entered_twice(lambda: client.files.create(file=b"data", purpose="batch"))
    assert ([file.id for file in seen], len(sent)) == (["file-1"] * 2, 2)
    assert (effect.effect, effect.arguments["path"]) == ("write", "/files")


async def test_a_write_whose_answer_is_lost_is_resolved_with_its_body():
    client, sent = answering(httpx2.ReadTimeout("slow"))

    @workflow
    async def job() -> str:
        return (await client.files.create(file=b"data", purpose="batch")).id

    async with Runtime(":memory:", agents=[job]) as runtime:
        run = await runtime.start(job.bind())
        assert (await run.wait_idle()).reason.code == "unknown_outcome"
        await run.resolve((await run.effects())[0].id, result={"id": "file-7"})
        assert (await run.result(), len(sent)) == ("file-7", 1)


async def test_a_download_is_a_read_and_keeps_its_bytes():
    client, sent = answering(b"\xff\x00")
    _, [effect], seen = await entered_twice(lambda: client.files.content("file-1"))
    assert (effect.effect, [each.content for each in seen], len(sent)) == ("read", [b"\xff\x00"] * 2, 1)


@pytest.mark.parametrize(
    ("answer", "error", "requests"),
    [
        (400, openai.BadRequestError, 1),
        (429, openai.RateLimitError, 2),
        (httpx2.ReadError("lost"), openai.InternalServerError, 2),
        (b"<html>", openai.InternalServerError, 2),
    ],
)
async def test_a_failure_is_the_sdks_own_error_on_every_entry(answer, error, requests):
    client, sent = answering(answer)

    async def ask():
        with pytest.raises(error) as raised:
            await client.responses.create(**ASK)
        return str(raised.value)

    _, _, (live, replayed) = await entered_twice(ask)
    assert (live, len(sent)) == (replayed, requests)


async def test_cached_tokens_are_counted_and_cost_less():
    usage = {"input_tokens": 10, "cache_read_input_tokens": 990, "output_tokens": 100}
    message = {"id": "m", "type": "message", "content": [], "stop_reason": "end_turn", "usage": usage}
    client, _ = answering(message, sdk=anthropic.AsyncAnthropic)
    ask = {"model": "claude-haiku-4-5", "max_tokens": 5, "messages": [{"role": "user", "content": "Hi"}]}
    snapshot, [effect], _ = await entered_twice(lambda: client.messages.create(**ask))
    assert effect.versions["usage"] == {"input_tokens": 1000, "output_tokens": 100, "cache_read_tokens": 990}
    assert (snapshot.usage.tokens, snapshot.usage.cost_usd) == (1100, pytest.approx(0.000609))


async def test_an_unknown_price_and_unreported_usage_are_not_zero():
    client, _ = answering(RESPONSE)
    snapshot, _, _ = await entered_twice(lambda: client.responses.create(model="home-made", input="Hi"))
    assert snapshot.usage.tokens > 0 and snapshot.usage.unpriced == 1


@pytest.mark.parametrize("streaming", [False, True])
async def test_langchains_chat_model_takes_it(provider, streaming):
    from langchain_openai import ChatOpenAI

    provider.script["Hi"] = [Says("Hello there.")]
    model = ChatOpenAI(
        model="gpt-4o",
        api_key="k",
        base_url=provider.url,
        http_async_client=http_client(),
        streaming=streaming,
    )
    snapshot, _, seen = await entered_twice(lambda: model.ainvoke("Hi"))
    assert ([m.content for m in seen], provider.asked("Hi")) == (["Hello there."] * 2, [1])
    assert snapshot.usage.tokens == 1100
