"""The agent whose runs are in format-1.db, and the program that wrote that file.

The file stands for users' databases, so it is never written again, and the agent's steps never change.
"""

import asyncio
import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import msgspec

from perdure import Agent, Budget, Call, Done, Fail, Goal, Message, NotApplied, Runtime, tool
from perdure.testing import ManualClock

SAMPLE = Path(__file__).with_name("format-1.db")
WRITTEN_AT = 1_800_000_000
WAITS = ["approval", "question", "signal", "timer", "children"]


class Job(msgspec.Struct):
    does: str
    notes: list[str] = []


class World:
    def __init__(self, *, broken):
        self.broken, self.sent = broken, []


@tool(settle=0, name="pay_in_format_1")
async def pay(call: Call, to: str, details: dict[str, int]) -> str:
    call.deps.sent.append((call.run_id, to))
    call.charge(tokens=10, cost_usd=0.25)
    if to == "killed" and call.deps.broken:
        os._exit(9)
    return f"paid {to} " + "." * 9000 * (to == "deposit")


@pay.reconcile
async def find(to: str) -> str:
    if to != "killed":
        raise NotApplied
    return "found"


@tool(approval=True, approval_ttl=timedelta(days=7))
async def refund(call: Call, cents: int) -> int:
    call.deps.sent.append((call.run_id, "refund"))
    return cents


@tool(name="email_in_format_1")
async def email(call: Call) -> str:
    call.deps.sent.append((call.run_id, "email"))
    raise ConnectionError


job = Agent("job", Job)


@job.step
async def prepare(ctx):
    if ctx.state.does == "child":
        return Done(await ctx.receive("go", int))
    ctx.state.notes.append(f"note {len(ctx.state.notes)} é " * 30)
    ctx.messages.append(Message(role="user", content=f"message {len(ctx.state.notes)}"))
    if len(ctx.state.notes) < 3:
        return prepare
    ctx.plan.add("Pay the deposit")
    ctx.scratchpad.hypothesize("The bank is up")
    ctx.observe("balance", {"cents": 5}, source="bank")
    ctx.artifacts.put(b"\x00receipt", type="application/octet-stream")
    return act


@job.step
async def act(ctx):
    """A re-entry must find the deposit, by the id that was derived for it when the file was written."""
    details = {"b": 2, "a": 1}
    if ctx.state.does != "failed":  # Its redrive is a new visit, with new values.
        details |= {"random": ctx.uuid().int % 1000, "at": int(ctx.now().timestamp())}
    await ctx.call(pay, "deposit", details)
    await ctx.call(pay.keyed("fee \U0001fae8"), "fee", {})
    match ctx.state.does:
        case "approval":
            return Done(await ctx.call(refund, 500))
        case "question":
            return Done(await ctx.ask("How many?", int))
        case "signal" | "paused" | "cancelled":
            return Done(await ctx.receive("go", int))
        case "timer":
            return Done(await ctx.sleep(timedelta(days=1)))
        case "children":
            return Done(await ctx.map(job, [Job("child")] * 3, concurrency=2))
        case "unknown":
            return Done(await ctx.call(email))
        case "killed":
            return Done(await ctx.call(pay, "killed", {}))
        case "failed" if ctx.deps.broken:
            return Fail("The shop is shut.")
    return Done("done")


async def write(path):
    clock = ManualClock(WRITTEN_AT)
    async with Runtime(path, agents=[job], deps=World(broken=True), clock=clock) as runtime:
        runs = {}
        for does in [*WAITS, "paused", "cancelled", "unknown", "failed", "completed", "deleted"]:
            goal, budget = Goal("Pay up", ["Never twice"]), Budget(steps=20, cost_usd=5)
            runs[does] = await runtime.start(
                job, Job(does), run_id=does, goal=goal, budget=budget, tags={"a": "b"}
            )
            await runs[does].wait_idle()
        await runs["paused"].pause(by="operator")
        await runs["paused"].send("go", 7, message_id="m-1")
        await runs["cancelled"].cancel()
        await runs["deleted"].delete()
        await (await runs["completed"].fork(1, run_id="fork", state=Job("signal"))).wait_idle()
        await runtime.memory.put("user:1", "tone", "Prefers short answers")
        async with Runtime(path, clock=clock) as client:
            await client.start("later", {"does": "completed"}, run_id="created")
        await (await runtime.start(job, Job("killed"), run_id="killed")).result()


async def leave_a_command(path):
    """The dead owner's run is still its own, so this stays unread."""
    async with Runtime(path, clock=ManualClock(WRITTEN_AT)) as client:
        await (await client.get("killed")).send("unread")


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(write(sys.argv[1]))
    assert not SAMPLE.exists(), "The sample of a released format is never written again."
    assert subprocess.run([sys.executable, __file__, SAMPLE]).returncode == 9
    asyncio.run(leave_a_command(SAMPLE))
    with contextlib.closing(sqlite3.connect(SAMPLE)) as db:
        db.execute("VACUUM")
    shutil.rmtree(f"{SAMPLE}-owners")
