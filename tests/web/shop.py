"""A shop's agents, which between them give the inspector one of everything to show."""

import asyncio
import enum
from dataclasses import dataclass, field

from msgspec import Struct

from perdure import Agent, Budget, Call, Done, Goal, Message, Restart, ToolCall, tool

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'
"""What a model or a tool might say, and a page must show as it is."""


@dataclass
class Shop:
    """The outside world. `trouble` holds what goes wrong, once each."""

    paid: list = field(default_factory=list)
    trouble: set = field(default_factory=set)
    latency: float = 0

    def strikes(self, what):
        found = what in self.trouble
        self.trouble.discard(what)
        return found


class Refund(Struct):
    order_id: str
    cents: int = 12900
    account: int = 4417
    complaint: str = "The kettle came with a cracked lid."
    eligible: bool | None = None


@tool(effect="read")
async def find_order(call: Call, order_id: str) -> dict:
    await asyncio.sleep(call.deps.latency)
    return {"order_id": order_id, "item": "Kettle", "delivered": True}


@tool(effect="read")
async def judge(call: Call, complaint: str) -> bool:
    await asyncio.sleep(4 * call.deps.latency)
    call.charge(tokens=1840, cost_usd=0.0123)
    call.record(model="scripted", prompt="triage-v3")
    return True


@tool(approval=lambda order_id, cents, account: cents > 5000, version="2")
async def issue_refund(call: Call, order_id: str, cents: int, account: int) -> str:
    await asyncio.sleep(3 * call.deps.latency)
    call.deps.paid.append((order_id, cents, account))
    if call.deps.strikes(f"bank {order_id}"):
        raise ConnectionError("the bank hung up")
    return f"receipt-{order_id}"


refund = Agent("refund", Refund, restart=Restart(max_restarts=1, backoff=0))


@refund.step
async def investigate(ctx):
    complaint, order_id = ctx.state.complaint, ctx.state.order_id
    ctx.plan.add("Check the order", id="check")
    ctx.plan.add("Pay the refund", id="pay", depends_on="check")
    ctx.plan.add("Tell the customer", id="tell", depends_on="pay")
    order = await ctx.call(find_order, order_id)
    if ctx.deps.strikes(f"code {order_id}"):
        raise KeyError("carrier")
    ctx.state.eligible = await ctx.call(judge, complaint)
    seen = ctx.observe("order", order, source="find_order")
    guess = ctx.scratchpad.hypothesize("It was damaged in transit.", evidence=[seen.id])
    ctx.scratchpad.assess(guess.id, "supported")
    ctx.scratchpad.note(f"The customer wrote: {complaint}")
    asked = ToolCall("c1", "find_order", {"order_id": order_id})
    ctx.messages.append(Message("user", complaint))
    ctx.messages.append(Message("assistant", "I will look the order up.", tool_calls=[asked]))
    ctx.messages.append(Message("tool", str(order), tool_call_id="c1", name="find_order"))
    ctx.artifacts.put(complaint, type="text/html", name="complaint.html")
    ctx.artifacts.refer("s3://photos/lid.jpg", type="image/jpeg", name="lid.jpg", size=482_113)
    ctx.plan.complete("check")
    return pay


@refund.step
async def pay(ctx):
    state = ctx.state
    receipt = await ctx.call(issue_refund, state.order_id, state.cents, state.account)
    ctx.plan.complete("pay")
    return Done(receipt)


async def start_refund(runtime, order_id, *, budget=None, tags=None, **state):
    """The run `refund-ORDER`, once it is idle."""
    run = await runtime.start(
        refund,
        Refund(order_id, **state),
        run_id=f"refund-{order_id}",
        goal=Goal(f"Refund order {order_id} if it arrived damaged", ["Never pay twice"]),
        budget=budget or Budget(steps=10, tokens=20_000, cost_usd=0.5),
        tags=tags,
    )
    await run.wait_idle(20)
    return run


class Speed(enum.Enum):
    STANDARD = "standard"
    EXPRESS = "express"


class Shipping(Struct):
    speed: Speed
    parcels: int
    insured: bool = False


class Job(Struct):
    does: str


job = Agent("job", Job, restart=Restart(max_restarts=0))


@job.step
async def work(ctx):
    match ctx.state.does:
        case "ask":
            return Done(await ctx.ask("How should the replacement be shipped?", Shipping))
        case "ask why":
            return Done(await ctx.ask("Why?"))
        case "show a draft":
            ctx.emit("<b>Drafting</b>")
            return Done(await ctx.ask("Send it?", details={"draft": "<i>Dear Ann</i>"}))
        case "search":
            for number in range(200):
                await ctx.call(find_order, str(number))
        case "search and wait":
            for number in range(60):
                await ctx.call(find_order, str(number))
            await ctx.receive("delivered")
        case "receive":
            return Done(await ctx.receive("delivered"))
        case "count":
            return Done(await ctx.receive("count", int))
        case "spawn":
            return Done(await ctx.map(job, [Job("nothing"), Job("ask")]))
        case "look":
            await ctx.call(find_order, "1")
        case "delegate":
            await ctx.map(job, [Job("look")])
        case "waver" if ctx.deps.strikes(ctx.run_id):
            await ctx.call(issue_refund, "first thought", 1, 1)
            raise ValueError("on second thought")
        case "fail" if ctx.deps.strikes(ctx.run_id):
            raise ValueError("the price list has no row for 'kettle'")
    return Done("done")


async def start_job(runtime, does, run_id=None, **options):
    run = await runtime.start(job, Job(does), run_id=run_id or does, **options)
    await run.wait_idle(20)
    return run


AGENTS = [refund, job]
