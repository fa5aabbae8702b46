import asyncio
import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from support.programs import EXAMPLES, run_example
from support.runs import PATIENCE, runtime_of
from support.stores import eventually, opened, row


@pytest.mark.slow
def test_expense():
    assert run_example("expense").splitlines() == [
        "-- a new process, for the employees",
        "hotel: waiting for approval of 24000 cents",
        "train: waiting for approval of 8900 cents",
        "-- the limit for hotels drops to 18000 cents",
        "-- a new process, for the manager",
        "hotel: the manager approves 24000 cents",
        "train: the manager approves 8900 cents",
        "hotel: waiting for approval of 18000 cents",
        "train: paid 8900 cents",
        "-- a new process, for the manager",
        "hotel: the manager approves 18000 cents",
        "hotel: paid 18000 cents",
        "payments made: 2",
    ]


def test_sync_script():
    assert run_example("sync_script").splitlines() == [
        "waiting_for_human",
        "asked: deploy {'version': '2.4.0', 'percent': 100}",
        "2.4.0 serves 10% of traffic",
    ]


@pytest.mark.slow
def test_batch():
    output = run_example("batch", 600)
    assert 300 <= int(re.search(r"killed with (\d+) of 600", output)[1]) < 600
    words = sum(100 + number % 7 for number in range(600))
    assert f"finished: 600 entries for 600 documents, {words} words" in output


def test_service():
    assert run_example("service").splitlines() == [
        "t-1 is waiting_for_human: Thank you for asking about your invoice. We are looking into it.",
        "t-1 was sent",
        "t-2 was stopped",
    ]


@contextlib.asynccontextmanager
async def two_workers(folder):
    """A client of the service under uvicorn. Each request has a new connection, so any worker may get it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"service:app --workers 2 --host 127.0.0.1 --port {port} --log-level warning"
    server = subprocess.Popen(
        [sys.executable, "-m", "uvicorn", "--app-dir", EXAMPLES, *options.split()],
        env=os.environ | {"SERVICE_FOLDER": str(folder)},
        start_new_session=True,
    )
    limits = httpx.Limits(max_keepalive_connections=0)
    try:
        async with httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{port}", limits=limits, timeout=PATIENCE, trust_env=False
        ) as client:
            yield client
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


async def read_events(client, run_id, got, until):
    """Add to `got` as a browser would, up to an event of that kind: it reconnects with the last id it saw."""
    while True:
        headers = {"Last-Event-ID": got[-1]["id"]} if got else {}
        with contextlib.suppress(httpx.ReadError, httpx.RemoteProtocolError):
            async with client.stream("GET", f"/runs/{run_id}/events", headers=headers) as reply:
                assert reply.headers["content-type"].startswith("text/event-stream")
                fields = {}
                async for line in reply.aiter_lines():
                    if line:
                        fields.update([line.split(": ", 1)])
                        continue
                    got.append(dict(fields))
                    if fields["event"] == until:
                        return
                raise AssertionError(f"The stream ended without {until}.")


async def test_service_under_two_workers_of_which_one_is_killed(path):
    question = " ".join(f"part-{n}" for n in range(30))
    async with (
        runtime_of(database=path) as runtime,
        opened(path, ()) as store,
        two_workers(path.parent) as client,
    ):

        async def both_are_up():
            return len(await runtime.workers()) == 2

        async def is_listening():
            with contextlib.suppress(httpx.ConnectError):
                return (await client.get("/runs/t")).status_code == 404

        await eventually(both_are_up, 60)
        await eventually(is_listening)
        for _ in range(2):
            assert (await client.put("/runs/t", json={"question": question})).status_code == 200
        await read_events(client, "t", got := [], until="effect.streamed")
        pids = {worker.id: worker.pid for worker in await runtime.workers()}
        os.kill(pids[(await row(store, "t")).owner], signal.SIGKILL)
        await read_events(client, "t", got, until="run.suspended")

        ticket = (await client.get("/runs/t")).json()
        [request] = ticket["pending"]
        assert ticket["status"] == "waiting_for_human"
        for _ in range(2):
            approval = await client.post(f"/runs/t/requests/{request['id']}/approve", json={"by": "lead"})
            assert approval.status_code == 204
        await read_events(client, "t", got, until="run.completed")
        assert (await client.get("/runs/t")).json() == {
            "status": "completed",
            "result": "sent",
            "pending": [],
        }

        await client.put("/runs/stopped", json={"question": question})
        await read_events(client, "stopped", stopped := [], until="effect.streamed")
        assert (await client.post("/runs/stopped/stop")).status_code == 204
        await read_events(client, "stopped", stopped, until="run.completed")
        assert (await client.get("/runs/stopped")).json()["result"] == "stopped"

        refusals = await asyncio.gather(
            client.put("/runs/t", json={"question": "another"}),
            client.post("/runs/t/stop"),
            client.post("/runs/t/requests/nope/approve", json={"by": "lead"}),
            client.get("/runs/t/events", headers={"Last-Event-ID": "soon"}),
        )
        assert [reply.status_code for reply in refusals] == [409, 409, 404, 422]

    assert [int(event["id"]) for event in got] == list(range(1, len(got) + 1))
    assert {"run.recovered", "effect.superseded"} <= {event["event"] for event in got}
    words = []
    for event in got:
        words = (
            []
            if event["event"] == "effect.superseded"
            else words + json.loads(event["data"]).get("chunks", [])
        )
    [sent] = path.with_name("outbox.txt").read_text().splitlines()
    assert sent.split()[1:] == words
    assert question in sent
