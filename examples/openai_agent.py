"""An agent of the OpenAI Agents SDK is killed just after its refund. The next process does not pay again."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from agents import Agent, Model, ModelResponse, Usage, function_tool, set_tracing_disabled
from agents.testing import assistant_message, function_call

from perdure import Call, NotApplied, Runtime, current_call
from perdure.adapters.openai_agents import durable

BANK = Path("bank.txt")
set_tracing_disabled(True)


class ScriptedModel(Model):
    """Stands in for a real one, such as model="gpt-4o", so that this needs no key."""

    async def get_response(self, system_instructions, input, *args, **kwargs):
        if receipt := input[-1].get("output"):
            item = assistant_message(f"Refunded, with {receipt}.")
        else:
            item = function_call("refund", {"order_id": "o-17"}, call_id="call_1")
        return ModelResponse([item], Usage(), None)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


@function_tool
async def refund(order_id: str) -> str:
    """Pay an order back."""
    with BANK.open("a") as bank:
        print(current_call().idempotency_key, file=bank)
    if "--die" in sys.argv:
        os.kill(os.getpid(), signal.SIGKILL)
    return f"a receipt for {order_id}"


async def find_refund(call: Call, order_id: str) -> str:
    if BANK.exists() and call.idempotency_key in BANK.read_text():
        return f"a receipt for {order_id}"
    raise NotApplied


agent = Agent("support", instructions="Help the customer.", model=ScriptedModel(), tools=[refund])
support = durable(agent, tools={"refund": {"reconcile": find_refund}})


async def work():
    async with Runtime("runs.db", agents=[support]) as runtime:
        run = await runtime.start(support.bind("Refund o-17"), run_id="ticket-1")  # Or finds it started.
        print(await run.result())


if __name__ == "__main__":
    if "--die" in sys.argv:
        asyncio.run(work())
    else:
        with tempfile.TemporaryDirectory() as folder:
            script = Path(__file__).resolve()
            os.chdir(folder)
            first = subprocess.run([sys.executable, script, "--die"])
            print(f"The first process ended with {signal.Signals(-first.returncode).name}.")
            asyncio.run(work())
            print("Refunds paid:", len(BANK.read_text().split()))
