"""A tool loop on the `openai` client is killed just after its refund, and finishes without paying again.

Needs `pip install ".[providers]" openai`. The model is scripted: without `transport=`, it is OpenAI's.
"""

import asyncio
import json
import multiprocessing
import os
import signal
import tempfile
from pathlib import Path

import httpx2
from openai import AsyncOpenAI

from perdure import Call, NotApplied, Runtime, tool, workflow
from perdure.adapters.providers import http_client


def scripted(request: httpx2.Request) -> httpx2.Response:
    print("The model is asked.", flush=True)
    message = {"role": "assistant", "content": "Order o-17 is refunded."}
    if json.loads(request.content)["messages"][-1]["role"] == "user":
        function = {"name": "refund", "arguments": '{"order_id": "o-17"}'}
        message = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]}
    return httpx2.Response(200, json={"choices": [{"index": 0, "message": message}]})


client = AsyncOpenAI(api_key="none", http_client=http_client(transport=httpx2.MockTransport(scripted)))


@tool
async def refund(call: Call[Path], order_id: str) -> str:
    with (call.deps / "bank.txt").open("a") as bank:
        print(call.idempotency_key, file=bank)
    if multiprocessing.current_process().name == "doomed":
        os.kill(os.getpid(), signal.SIGKILL)
    return "refunded"


@refund.reconcile
async def find_refund(call: Call[Path]) -> str:
    bank = call.deps / "bank.txt"
    if bank.exists() and call.idempotency_key in bank.read_text():
        return "refunded"
    raise NotApplied


@workflow
async def support(prompt: str) -> str:
    messages = [{"role": "user", "content": prompt}]
    tools = [{"type": "function", "function": {"name": "refund", "parameters": refund.schema}}]
    while True:
        reply = await client.chat.completions.create(model="gpt-6.1-sol", messages=messages, tools=tools)
        messages.append(message := reply.choices[0].message)
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            result = await refund(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def work(folder: Path):
    async def finish():
        async with Runtime(folder / "runs.db", agents=[support], deps=folder) as runtime:
            run = await runtime.start(support.bind("Refund o-17"), run_id="o-17")
            print("Result:", await run.result())

    asyncio.run(finish())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        worker = multiprocessing.Process(target=work, args=[folder], name="doomed")
        worker.start()
        worker.join()
        print("The bank has paid, and the worker has been killed.")
        work(folder)
        print("Refunds paid:", len((folder / "bank.txt").read_text().split()))
