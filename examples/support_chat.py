"""A support chat: a photo, a refund that waits for approval, and a preference remembered in the next run.

The customer's screen is drawn from one stream. It disconnects at each approval, and resumes from its cursor.

The model is scripted unless you name a real one: python support_chat.py --model openai:gpt-6.1-sol
"""

import argparse
import asyncio
import base64
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from perdure import Attachment, Call, Context, NotApplied, Run, Runtime, tool
from perdure.ai import ModelAgent, ScriptedModel, Task

PHOTO = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="
)
"""One grey pixel, which stands in for a photo of a broken kettle."""


@dataclass
class Shop:
    """Stands in for the shop and its bank."""

    prices: dict[str, int] = field(default_factory=lambda: {"o-17": 8900})
    refunds: list[tuple[str, str, int]] = field(default_factory=list)
    """The reference, order and cents of each."""


class Visitor(Task, kw_only=True):
    user: str


@tool(effect="read")
async def look_up_order(call: Call[Shop], order_id: str) -> dict[str, int]:
    """What was paid for an order, and how much of that has been refunded, in cents."""
    refunded = sum(cents for _, order, cents in call.deps.refunds if order == order_id)
    return {"paid": call.deps.prices[order_id], "refunded": refunded}


@tool(effect="write", approval=True)
async def refund(call: Call[Shop], order_id: str, cents: int) -> str:
    """Pay money back. A colleague must approve it."""
    if not 0 < cents <= call.deps.prices.get(order_id, 0):
        raise NotApplied("That is not an amount that was paid for this order.")
    call.deps.refunds.append((call.idempotency_key, order_id, cents))
    return f"Refunded {cents} cents."


@refund.reconcile
async def find_refund(call: Call[Shop], order_id: str, cents: int) -> str:
    if (call.idempotency_key, order_id, cents) in call.deps.refunds:
        return f"Refunded {cents} cents."
    raise NotApplied


async def remember(ctx: Context[Visitor], topic: str, preference: str) -> None:
    """Keep a preference of this customer's for later conversations."""
    await ctx.memory.put(f"user:{ctx.state.user}", topic, preference, source="said in a chat")


async def instructions(ctx: Context[Visitor]) -> str:
    known = [
        f"- {memory.name}: {memory.value}" for memory in await ctx.memory.search(f"user:{ctx.state.user}")
    ]
    return "\n".join(["You are a shop's support agent. What you know of this customer:", *known])


def support_with(model: ScriptedModel | str) -> ModelAgent[Visitor]:
    agent = ModelAgent(
        "support",
        model,
        instructions=instructions,
        tools=[look_up_order, refund],
        chat=True,
        state_type=Visitor,
    )
    agent.action(remember)
    return agent


def opening(prompt: str) -> str | dict[str, dict[str, str]]:
    """The scripted first reply, which depends on what the model has been told of the customer."""
    if "- contact: by email" in prompt:
        return "Welcome back. We will write to you by email, as you prefer."
    return {"look_up_order": {"order_id": "o-17"}}


SCRIPT = ScriptedModel(
    opening,
    {"refund": {"order_id": "o-17", "cents": 8900}},
    "I am sorry about the kettle. I have refunded $89.00.",
    {"remember": {"topic": "contact", "preference": "by email"}},
    "Noted: email only.",
)
support = support_with(SCRIPT)


@dataclass
class Screen:
    """The customer's side. Between connections it needs only the cursor and the text that it has shown."""

    cursor: str | None = None
    text: dict[str, str] = field(default_factory=dict)

    async def watch(self, run: Run[str]) -> str:
        """Show the stream until the agent waits for a colleague or for the customer, and say which."""
        async for chunk in run.chunks(self.cursor, follow=True, turns=True):
            self.cursor = chunk.cursor
            if chunk.kind == "text":
                so_far = self.text.get(chunk.effect_id, "")
                self.text[chunk.effect_id] = "" if chunk.superseded else so_far + chunk.data
                continue
            if self.text:
                print("support:", *self.text.values())
                self.text.clear()
            if chunk.kind == "tool_call":
                print(f"  ({chunk.data['name']})")
            elif chunk.kind in ("waiting", "end_of_turn"):
                return chunk.kind
        raise SystemExit(str(await run.explain()))


async def say(run: Run[str], screen: Screen, message: list[str | Attachment]) -> None:
    """Send a message and show the answer. Meanwhile, play the colleague who approves refunds."""
    print("customer:", *message)
    await run.send("message", message)
    while await screen.watch(run) == "waiting":
        for request in await run.pending():
            print(f"  finance approves {request.tool} {request.arguments}")
            await run.approve(request.id, by="finance")


async def main(model: str | None) -> None:
    print(f"Model: {model or 'scripted (pass --model for a real one)'}")
    agent, shop = support_with(model) if model else support, Shop()
    photo = Attachment(PHOTO, "image/png", name="kettle.png")
    chats: dict[str, list[list[str | Attachment]]] = {
        "monday": [
            ["The kettle of order o-17 came broken. Please refund it.", photo],
            ["And only ever contact me by email."],
        ],
        "friday": [["Hello again. How will you let me know about new stock?"]],
    }
    with tempfile.TemporaryDirectory() as folder:
        for day, messages in chats.items():
            print(f"\nOn {day.title()}, in a new runtime and a new run:")
            async with Runtime(Path(folder, "runs.db"), agents=[agent], deps=shop) as runtime:
                run = await runtime.start(agent, Visitor(user="17"), run_id=day)
                screen = Screen()
                for message in messages:
                    await say(run, screen, message)
                await run.send("end")
                await run.result()
    print(f"\nRefunds paid: {[(order, cents) for _, order, cents in shop.refunds]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a pydantic-ai model name")
    asyncio.run(main(parser.parse_args().model))
