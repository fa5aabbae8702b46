"""The workflows whose runs are in the samples of format 2, and the program that wrote those files.

A database has keys or has none, so there are two. `format-2-plain.db` has none. `format-2.db` has the same
runs: the first few are plain, as in any database that is given keys late, and the rest are encrypted.
Both also hold the runs that `format_1.py` makes.

`python tests/release/format_2.py --replace` writes both again. They stand for users' databases, so once the
format is released that is never done, and the workflows never change.
"""

import asyncio
import base64
import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from perdure import Attachment, Call, Fail, Limit, Notice, Runtime, current_context, tool, workflow
from perdure.ai import ModelAgent, ScriptedModel, SubAgent, Task
from perdure.testing import ManualClock
from release import format_1
from release.format_1 import WRITTEN_AT, World

ENCRYPTED = Path(__file__).with_name("format-2.db")
PLAIN = Path(__file__).with_name("format-2-plain.db")
KEY = base64.urlsafe_b64encode(b"the sample's key is not a secret").decode()
TAGS = {"tenant": "acme"}
DUE = datetime(2030, 3, 31, 3, 30, tzinfo=ZoneInfo("Europe/Berlin"))
PHOTO = Attachment(b"\x89PNG of a parcel", "image/png", name="parcel.png")


@tool(name="repay_in_format_2", once=lambda order: order, settle=0)
async def repay(call: Call, order: str) -> str:
    call.deps.sent.append((call.run_id, order))
    if order == "lost":
        raise ConnectionError
    return f"repaid {order}" + "." * 9000 * (order == "early")


@tool(name="waive_in_format_2", approval=True, approvers="finance")
async def waive(call: Call, cents: int) -> int:
    call.deps.sent.append((call.run_id, "waive"))
    return cents


@tool(name="look_up_in_format_2", limit=Limit(1, per=3600, shared="provider", fair_by="tenant"))
async def look_up(call: Call) -> str:
    call.deps.sent.append((call.run_id, "look up"))
    call.charge(tokens=7)
    return "found"


@tool(name="post_in_format_2")
async def post(call: Call, about: str) -> None:
    call.deps.sent.append((about, "notice"))


@workflow
async def claim(order: str) -> str:
    return (await repay(order)).rstrip(".")


@workflow
async def ticket(does: str, due: datetime = DUE) -> object:
    ctx = current_context()
    ctx.emit(f"Working on {does}")
    match does:
        case "waiver":
            return await waive(500)
        case "question":
            return await ctx.ask("How many?", int, details={"most": 5}, approvers="stock")
        case "look up":
            return await look_up()
        case "child":
            return await ticket("zone", due)
        case "zone":
            await ctx.receive("go")
            return f"{due.tzinfo} for {ctx.tags['tenant']}"
        case "long":  # Enough events for the run to be saved whole, as a head.
            for line in range(12):
                await post(f"line {line}")
            return await ctx.receive("go", str)
        case "failure" if ctx.deps.broken:
            return Fail("The desk is shut.")
    return does


@workflow
async def counter(count: int) -> int:
    if await current_context().receive("more", bool):
        counter.continue_with(count + 1)
    return count


@workflow(queue=Limit(concurrent=1, shared="syncs", each="tenant"))
async def sync(after: str | None = None) -> str:
    return await current_context().receive(after, str) if after else "synced"


@workflow
async def report(title: str) -> str:
    return title


@workflow
async def alert(notice: Notice) -> None:
    if notice.kind != "request":
        await current_context().sleep(7200)  # So that some notices are still to be delivered.
    await post(f"{notice.kind} of {notice.run_id}")


clerk = ModelAgent("clerk", ScriptedModel({waive.name: {"cents": 300}}, "Waived."), tools=[waive])
lead = ModelAgent(
    "lead", ScriptedModel({"clerk": {"prompt": "Waive the fee."}}, "Settled."), tools=[SubAgent(clerk)]
)
AGENTS = [claim, ticket, counter, sync, report, lead]

RUNS = {
    "claim": claim.bind("o-1"),
    "second claim": claim.bind("o-1"),
    "erased claim": claim.bind("o-2"),
    "lost claim": claim.bind("lost"),
    "waiting claim": claim.bind("lost"),
    "waiver": ticket.bind("waiver"),
    "stock question": ticket.bind("question"),
    "within the limit": ticket.bind("look up"),
    "over the limit": ticket.bind("look up"),
    "parent": ticket.bind("child"),
    "failure": ticket.bind("failure"),
    "long": ticket.bind("long"),
    "counter": counter.bind(0),
    "first sync": sync.bind("go"),
    "queued sync": sync.bind(),
}


async def _settled(runtime):
    """Wait for the children, the notices and the ticks too."""
    while busy := {each.id for each in await runtime.list(status=["created", "running"])} - {"queued sync"}:
        await (await runtime.get(busy.pop())).wait_idle()


async def write(path, key):
    sys.tracebacklimit = 0  # Stored tracebacks would name this machine's folders.
    clock = ManualClock(WRITTEN_AT - 180)
    options = {"agents": AGENTS, "deps": World(broken=True), "clock": clock, "notify": alert}
    async with Runtime(path, **options) as runtime:
        await (await runtime.start(claim.bind("early"), run_id="early claim", tags=TAGS)).result()
        await (await runtime.start(counter.bind(10), run_id="early counter", tags=TAGS)).wait_idle()
    if key:
        os.environ["PERDURE_KEYS"] = key
    async with Runtime(path, clock=clock) as client:
        await client.schedule("minutely", "report", {"title": "Figures"}, every=60, tags=TAGS)
    clock.advance(180)  # Three ticks pass with no worker, and only the last is caught up.
    async with Runtime(path, **options) as runtime:
        await runtime.schedule("nightly", report.bind("Digest"), cron="0 2 * * *", zone="Europe/Berlin")
        await (await runtime.schedule("paused", report.bind("Stock"), every=3600)).pause()
        for run_id, bound in RUNS.items():
            await (await runtime.start(bound, run_id=run_id, tags=TAGS)).wait_idle()
        await (await runtime.get("counter")).send("more", True)
        task = Task("Settle this complaint.", attachments=[PHOTO])
        await (await runtime.start(lead, task, run_id="lead", tags=TAGS)).wait_idle()
        await _settled(runtime)
        await runtime.erase(run_ids=["erased claim"])
    await format_1.write(path)  # It ends by killing this process.


def _write_sample(path, key):
    path.unlink(missing_ok=True)
    program = "import asyncio, sys, release.format_2 as f; asyncio.run(f.write(*sys.argv[1:]))"
    writer = subprocess.run([sys.executable, "-c", program, path.resolve(), key], cwd=sys.path[0])
    assert writer.returncode == 9
    os.environ["PERDURE_KEYS"] = key
    asyncio.run(format_1.leave_a_command(path))
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("VACUUM")
    shutil.rmtree(f"{path}-owners")


if __name__ == "__main__":
    assert "--replace" in sys.argv, "The samples of a released format are never written again."
    os.environ.pop("PERDURE_KEYS", None)
    _write_sample(PLAIN, "")
    _write_sample(ENCRYPTED, KEY)
