"""Agents for the corners of a run's page: forms, roles, limits, keys, rollbacks and a model's turn."""

from datetime import date, datetime
from typing import Annotated

from msgspec import Meta, Struct, to_builtins

from perdure import Agent, Attachment, Call, Done, Limit, Restart, tool
from perdure.ai import ModelAgent, ScriptedModel, Task


class Address(Struct):
    street: str
    country: str = "NL"


class Visit(Struct):
    day: date
    at: Annotated[datetime, Meta(tz=True)]
    address: Address
    remark: str | None = None
    helpers: int = 2


@tool(approval=True, approvers="finance")
async def wire(cents: int) -> str:
    return "wired"


@tool(approval=True)
async def mail(to: str, body: str, cc: str | None = None) -> str:
    return f"{to} {cc}"


@tool(once=lambda seat: seat)
async def book(call: Call, seat: str) -> str:
    call.charge(cost_usd=0.00004)
    call.deps.paid.append(seat)
    return seat


@book.compensate
async def unbook(call: Call, result: str, seat: str) -> None:
    call.deps.paid.remove(seat)


@tool(effect="read", limit=Limit(1, per=3600, shared="quota"))
async def look(number: int) -> int:
    return number


class Errand(Struct):
    does: str


clerk = Agent("clerk", Errand, restart=Restart(max_restarts=0))


@clerk.step
async def work(ctx):
    match ctx.state.does:
        case "plan":
            return Done(to_builtins(await ctx.ask("When and where?", Visit)))
        case "wire":
            await ctx.call(wire, 5)
        case "mail":
            return Done(await ctx.call(mail, "ann@example.com", "A line.\n" * 200, "bob@example.com"))
        case "book":
            await ctx.call(book, "12A")
        case "look":
            ctx.emit("Looking")
            await ctx.call(look, 1)
            await ctx.call(look, 2)
        case "sleep":
            await ctx.sleep(3600)
    return Done("done")


assistant = ModelAgent(
    "assistant",
    ScriptedModel(
        ["I will write to Ann.", {"mail": {"to": "ann@example.com", "body": "Hello"}}], "Very well."
    ),
    tools=[mail],
)


async def start_errand(runtime, does, run_id=None):
    run = await runtime.start(clerk, Errand(does), run_id=run_id or does)
    await run.wait_idle(20)
    return run


async def start_assistant(runtime):
    offer = Attachment(b"<script>alert(1)</script>", "image/svg+xml", name="offer.svg")
    run = await runtime.start(assistant, Task("Answer this offer", attachments=[offer]), run_id="assistant")
    await run.wait_idle(20)
    return run


AGENTS = [clerk, assistant]
