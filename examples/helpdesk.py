"""A help desk for several tenants, on three workers, of which one is killed in the middle of a refund.

    python examples/helpdesk.py [DATABASE]

It has a provider's quota that tenants share fairly, a queue for each customer, one refund for each order,
notices, an approver's role, nightly schedules and a health check. The model is scripted, and the bank and
the chat are files. Each worker is this command:

    HELPDESK_FOLDER=. perdure worker helpdesk.py --notify helpdesk.py:alert --deps helpdesk.py:outside
"""

import asyncio
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from perdure import Call, Limit, NotAllowed, NotApplied, Notice, Runtime, current_context, tool, workflow

TENANTS = {"acme": "Europe/Berlin", "bolt": "America/Chicago"}


def outside() -> Path:
    return Path(os.environ["HELPDESK_FOLDER"])


def record(path: Path, *words: object) -> None:
    with path.open("a") as file:
        print(*words, file=file)


def records(path: Path) -> list[list[str]]:
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


# The workers' code


@tool(effect="read", limit=Limit(5, per=0.5, shared="model", fair_by="tenant"))
async def ask_model(call: Call[Path], prompt: str) -> str:
    record(call.deps / "model", time.time(), call.run_id)
    call.charge(tokens=100)
    return "refund" if "broken" in prompt else "answered"


@tool(approval=True, approvers="finance", once=lambda tenant, order_id: f"{tenant}/{order_id}", timeout=30)
async def refund(call: Call[Path], tenant: str, order_id: str) -> str:
    record(call.deps / "bank", call.idempotency_key, order_id, os.getpid())
    await asyncio.sleep(10)  # The bank is slow to answer, which leaves time for the kill.
    return f"refunded {order_id}"


@refund.reconcile
async def find_refund(call: Call[Path], tenant: str, order_id: str) -> str:
    if all(key != call.idempotency_key for key, *_ in records(call.deps / "bank")):
        raise NotApplied
    return f"refunded {order_id}"


@tool(effect="idempotent")
async def post_to_chat(call: Call[Path], text: str) -> None:
    (call.deps / f"chat-{call.idempotency_key}").write_text(text)


@workflow(queue=Limit(concurrent=1, shared="tickets", each="customer"))
async def ticket(order_id: str, text: str) -> str:
    verdict = await ask_model(text)
    return await refund(current_context().tags["tenant"], order_id) if verdict == "refund" else verdict


@workflow
async def digest(tenant: str) -> None:
    await ask_model(f"Sum up the day of {tenant}.")


@workflow
async def alert(notice: Notice) -> None:
    who = notice.request.approvers if notice.request else "on-call"
    await post_to_chat(f"@{who} of {notice.tags['tenant']}: {notice.run_id}: {notice.message}")


# The application's code. Its runtime has no agents, so it executes nothing.


async def open_ticket(runtime: Runtime, tenant: str, number: int, customer: str, order_id: str, text: str):
    """The id comes from the ticket, so a message that is delivered twice starts one run."""
    tags = {"tenant": tenant, "customer": f"{tenant}/{customer}"}
    return await runtime.start(ticket.bind(order_id, text), run_id=f"{tenant}-{number}", tags=tags)


async def until(look):
    while not (found := look()):
        await asyncio.sleep(0.02)
    return found


async def play_a_day(runtime: Runtime, folder: Path, workers: dict[int, subprocess.Popen]) -> None:
    for tenant, zone in TENANTS.items():  # Safe at every start-up.
        nightly = await runtime.schedule(
            f"digest-{tenant}", digest.bind(tenant), cron="0 2 * * *", zone=zone, tags={"tenant": tenant}
        )
    while len(await runtime.workers()) < len(workers):
        await asyncio.sleep(0.05)

    flood = await asyncio.gather(
        *(open_ticket(runtime, "acme", n, f"c-{n}", f"o-{n}", "Where is it?") for n in range(30))
    )
    first = await open_ticket(runtime, "bolt", 1, "ann", "o-17", "It arrived broken.")
    second = await open_ticket(runtime, "bolt", 2, "ann", "o-17", "Hello? It is broken!")
    await first.wait_idle()
    print(f"{second.id}: {(await second.wait_idle()).reason.message}")
    for run in flood:
        await run.result()
    served = [run_id for _, run_id in records(folder / "model")]
    print(f"{first.id} came after {len(flood)} tickets of acme, and was call {served.index(first.id) + 1}")

    print("chat:", *await until(lambda: "".join(path.read_text() for path in folder.glob("chat-*")).split()))
    [request] = await runtime.pending(tags={"tenant": "bolt"}, approvers="finance")
    try:
        await first.approve(request.id, by="sam", roles=["support"])
    except NotAllowed:
        print("sam of support may not approve it")
    await first.approve(request.id, by="fay", roles=["finance"])

    [(_, _, pid)] = await until(lambda: records(folder / "bank"))
    workers[int(pid)].kill()
    print("fay of finance approved it, and the worker was killed before the bank had answered")
    for run in (first, second):
        print(f"{run.id}: {await run.result()}")
    print("refunds at the bank:", len(records(folder / "bank")))

    await (await nightly.run_now()).result()
    for tenant in TENANTS:
        print(f"{tenant} used {(await runtime.usage(tags={'tenant': tenant})).tokens} tokens")
    print("healthy:", (await runtime.health()).ok)


async def main(folder: Path, database: str) -> None:
    command = [sys.executable, "-m", "perdure", "worker", __file__, "--create", "--log-level", "error"]
    command += ["--notify", f"{__file__}:alert", "--deps", f"{__file__}:outside"]
    environment = os.environ | {"PERDURE_DB": database, "HELPDESK_FOLDER": str(folder)}
    with contextlib.ExitStack() as stack:
        workers = {}
        for _ in range(3):
            worker = stack.enter_context(subprocess.Popen(command, env=environment))
            workers[worker.pid] = worker
            stack.callback(worker.terminate)
        async with asyncio.timeout(90), Runtime(database) as runtime:
            await play_a_day(runtime, folder, workers)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("HELPDESK_FOLDER", scratch))
        asyncio.run(main(folder, sys.argv[1] if sys.argv[1:] else f"{folder}/runs.db"))
