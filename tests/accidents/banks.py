"""Two banks whose tools share a name, and a worker that dies at one: banks.py DATABASE WORLD EFFECT POINT."""

import asyncio
import functools
import sys
from dataclasses import dataclass

from perdure import Agent, Call, Done, NotApplied, tool
from support.runs import forever, idle, runtime_of
from support.world import World, die

WAYS = ["at import", "on first use", "in each entry", "bound method"]
"""How the tools are made. Each way has a run, whose id it is."""

_arrived = []


async def _die_at(point):
    """Once the run of each way has got there."""
    if point in sys.argv:
        _arrived.append(point)
        await forever() if len(_arrived) < len(WAYS) else die()


class Bank:
    """Keeps its own books in the world, and knows nothing of the other's."""

    def __init__(self, name):
        self.name = name

    async def pay(self, call: Call) -> str:
        await _die_at("before")
        call.deps.apply(f"{self.name} paid", call.idempotency_key)
        await _die_at("after")
        return self.name

    async def find(self, call: Call) -> str:
        if (f"{self.name} paid", call.idempotency_key) not in call.deps.records():
            raise NotApplied
        return self.name

    async def refund(self, call: Call, result: str) -> None:
        call.deps.apply(f"{self.name} refunded", call.undoes)


def make(way, effect, name):
    bank = Bank(name)

    async def pay(call: Call) -> str:
        return await bank.pay(call)

    function = bank.pay if way == "bound method" else pay
    made = tool(name=f"{effect} made {way}", effect=effect, timeout=60, settle=0)(function)
    if effect == "write":
        made.reconcile(bank.find)
    made.compensate(bank.refund)
    return made


_kept = functools.cache(make)
for _way in ("at import", "bound method"):
    for _effect in ("write", "idempotent"):
        _kept(_way, _effect, "north"), _kept(_way, _effect, "south")


@dataclass
class Bill:
    way: str
    effect: str
    bank: str


billing = Agent("billing", Bill)


@billing.step
async def charge(ctx):
    bill = ctx.state
    pay = (make if bill.way == "in each entry" else _kept)(bill.way, bill.effect, bill.bank)
    return Done(await ctx.call(pay))


async def main(database, world, effect):
    async with runtime_of(billing, database=database, deps=World(world)) as runtime:
        for run in [await runtime.start(billing, Bill(way, effect, "north"), run_id=way) for way in WAYS]:
            await idle(run)
        if "rollback" in sys.argv:
            die()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:4]))
