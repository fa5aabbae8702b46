"""A LangChain agent is killed just after its refund. The next process does not pay again.

Needs the extra `langgraph`. The model is scripted, so it needs no key.
"""

import asyncio
import multiprocessing
import os
import signal
import tempfile
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from perdure import Call, NotApplied, Runtime, current_call
from perdure.adapters.langgraph import Durability, durable


class ScriptedModel(BaseChatModel):
    """Asks for a refund, and then reports it. Put `ChatOpenAI(...)` or any other model in its place."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        if messages[-1].type == "tool":
            reply = AIMessage(f"That is done: {messages[-1].text}.")
        else:
            reply = AIMessage("", tool_calls=[{"name": "refund", "args": {"order_id": "o-17"}, "id": "1"}])
        return ChatResult(generations=[ChatGeneration(message=reply)])


async def refund(order_id: str) -> str:
    """Pay an order's money back."""
    call = current_call()
    with call.deps.open("a") as bank:  # A file stands for the bank, which does not remove duplicates.
        print(call.idempotency_key, file=bank)
    if multiprocessing.parent_process():  # The worker dies before it can record the answer.
        os.kill(os.getpid(), signal.SIGKILL)
    return f"receipt for {order_id}"


async def find_refund(call: Call[Path], order_id: str) -> str:
    if call.idempotency_key in call.deps.read_text():
        return f"receipt for {order_id}"
    raise NotApplied


durability = Durability(tools={"refund": {"reconcile": find_refund}})
support = durable(create_agent(ScriptedModel(), [refund], middleware=[durability]), name="support")


async def work(folder: Path):
    async with Runtime(folder / "runs.db", agents=[support], deps=folder / "bank.txt") as runtime:
        run = await runtime.start(support.bind({"messages": [("user", "Refund o-17")]}), run_id="ticket-17")
        print("Result:", (await run.result())["messages"][-1].text)


def first_process(folder: Path):
    asyncio.run(work(folder))


def main(folder: Path):
    (bank := folder / "bank.txt").touch()
    worker = multiprocessing.Process(target=first_process, args=[folder])
    worker.start()
    worker.join()
    print(f"The worker ended with {signal.Signals(-worker.exitcode).name}.")
    asyncio.run(work(folder))  # The same run id, so this resumes the run.
    print("Refunds paid:", len(bank.read_text().split()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
