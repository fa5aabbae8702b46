"""Agents that get stuck in each of the ways that an operator meets. Their world is ./world.jsonl."""

import asyncio
import os

import msgspec

from perdure import Agent, ApprovalDenied, Call, Done, Restart, tool
from support.world import World, die

world = World("world.jsonl")


class Order(msgspec.Struct):
    order_id: str
    cents: int = 0
    trouble: str = ""
    receipt: str = ""


@tool(effect="read")
async def price_of(order_id: str) -> int:
    return 12000 if order_id.startswith("big") else 300


@tool(approval=lambda order_id, cents, trouble: cents > 5000)
async def pay_back(call: Call, order_id: str, cents: int, trouble: str) -> str:
    receipt = world.apply(f"pay {order_id} {cents}", call.idempotency_key)
    if (trouble == "drop" and call.attempt == 1) or trouble == "always drop":
        raise ConnectionResetError("the bank hung up")
    if trouble == "die" and call.attempt == 1:
        die()
    if trouble == "hang":
        await asyncio.Event().wait()
    return receipt


@pay_back.compensate
async def take_back(call: Call, receipt: str, order_id: str, cents: int, trouble: str) -> None:
    world.apply(f"undo {order_id}")


@tool
async def write_to(name: str) -> None:
    world.apply(f"mail {name}")


refund = Agent("refund", Order, restart=Restart(max_restarts=1, backoff=0))


@refund.step
async def price(ctx):
    ctx.state.cents = await ctx.call(price_of, ctx.state.order_id)
    return pay


@refund.step
async def pay(ctx):
    order = ctx.state
    try:
        order.receipt = await ctx.call(pay_back, order.order_id, order.cents, order.trouble)
    except ApprovalDenied as denial:
        return Done(str(denial))
    if order.trouble == "bug" and not os.path.exists("fixed"):
        raise KeyError("iban")
    return Done(order.receipt)


class Note(msgspec.Struct):
    text: str = ""
    replies: list[str] = []


parrot = Agent("parrot", Note)


@parrot.step
async def repeat(ctx):
    return Done(ctx.state.text)


interview = Agent("interview", Note)


@interview.step
async def consult(ctx):
    return Done([await ctx.ask(ctx.state.text or "Your name?", str), await ctx.ask("How many?", int)])


parcel = Agent("parcel", Note)


@parcel.step
async def await_delivery(ctx):
    return Done(await ctx.receive("delivered", dict))


returns = Agent("returns", Note)


@returns.step
async def refund_each(ctx):
    return Done(await ctx.map(refund, [Order(order_id) for order_id in ctx.state.text.split()]))


nap = Agent("nap", Note)


@nap.step
async def doze(ctx):
    await ctx.sleep(float(ctx.state.text))
    return Done("rested")


mailer = Agent("mailer", Note)


@mailer.step
async def greet(ctx):
    await ctx.call(write_to, "ann")
    return follow_up


@mailer.step
async def follow_up(ctx):
    await ctx.call(write_to, "bob")
    return Done(await ctx.call(pay_back, "o-1", 300, ""))


AGENTS = [refund, parrot, interview, parcel, returns, nap, mailer]
