"""A pydantic-ai agent is killed just after its refund, and finishes without paying again.

Needs `pip install ".[ai]"`. The model is scripted: put a name such as "openai:gpt-6.1-sol" in its place.
"""

import asyncio
import multiprocessing
import os
import signal
import tempfile
from pathlib import Path

import pydantic_ai

from perdure import Call, NotApplied, Runtime, current_call, workflow
from perdure.ai import Durability, ScriptedModel


async def refund(order_id: str) -> str:
    """Pay an order back."""
    call = current_call()
    with (call.deps / "bank.txt").open("a") as bank:
        print(call.idempotency_key, file=bank)
    if multiprocessing.current_process().name == "doomed":
        os.kill(os.getpid(), signal.SIGKILL)
    return "refunded"


async def find_refund(call: Call[Path]) -> str:
    bank = call.deps / "bank.txt"
    if bank.exists() and call.idempotency_key in bank.read_text():
        return "refunded"
    raise NotApplied


model = ScriptedModel({"refund": {"order_id": "o-17"}}, "Order o-17 is refunded.")
durability = Durability(tools={"refund": {"reconcile": find_refund}})
clerk = pydantic_ai.Agent(model, name="clerk", tools=[refund], capabilities=[durability])


@workflow
async def support(prompt: str) -> str:
    return (await clerk.run(prompt)).output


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
        print("Requests to the model since:", len(model.prompts))
        print("Refunds paid:", len((folder / "bank.txt").read_text().split()))
