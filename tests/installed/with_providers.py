"""A request to a scripted model is recorded and priced."""

import asyncio

import httpx2

from perdure import Runtime, workflow
from perdure.adapters.providers import http_client

REPLY = {
    "model": "gpt-4o",
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "Hello."}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 1000, "completion_tokens": 100},
}
client = http_client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200, json=REPLY)))


@workflow
async def greet() -> str:
    request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Say hello."}]}
    response = await client.post("http://127.0.0.1/v1/chat/completions", json=request)
    return response.json()["choices"][0]["message"]["content"]


async def main():
    async with Runtime("runs.db", agents=[greet]) as runtime:
        run = await runtime.start(greet.bind())
        assert await run.result() == "Hello."
        assert (await run.usage()).cost_usd > 0


asyncio.run(main())
