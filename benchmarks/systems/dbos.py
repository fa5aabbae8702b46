"""DBOS Transact with no telemetry. Messages are its steps' results."""

import asyncio
import os
import sqlite3

import probe
import sqlalchemy
from dbos import DBOS, SetWorkflowID

waiting = {}


@DBOS.step()
async def count(index):
    return probe.count(index)


@DBOS.step()
async def write(index):
    probe.count(index)
    return probe.write()


@DBOS.step()
async def message(index):
    return probe.message(index)


@DBOS.step()
async def refund(index):
    probe.refund()


STEPS = {"count": count, "write": write, "chat": message, "refund": refund}


@DBOS.workflow()
async def repeat(kind, steps):
    return len([await STEPS[kind](index) for index in range(steps)])


@DBOS.workflow()
async def gate():
    waiting.pop(DBOS.workflow_id).set()
    assert await DBOS.recv_async("approval", 3600)
    await count(0)


@sqlalchemy.event.listens_for(sqlalchemy.pool.Pool, "connect")
def make_durable(connection, _):
    if not isinstance(connection, sqlite3.Connection):
        return
    [(mode,)] = connection.execute("PRAGMA journal_mode=WAL").fetchall()
    connection.execute("PRAGMA synchronous=FULL")
    assert (mode, connection.execute("PRAGMA synchronous").fetchone()[0]) == ("wal", 2)


class System:
    longest_pause = 1.5
    """Between two timed approvals, to spread them over its poller's cycle."""

    async def open(self):
        quiet = {"enable_otlp": False, "log_level": "WARNING", "application_version": "1"}
        if "://" in probe.DATABASE:  # Several workers share it.
            place = {"system_database_url": probe.DATABASE, "executor_id": str(os.getpid())}
        else:
            place = {"system_database_url": f"sqlite:///{probe.DATABASE}"}
        DBOS(config={"name": "bench", **place, **quiet})
        DBOS.launch()

    async def run(self, kind, run_id, steps):
        with SetWorkflowID(run_id):
            return await repeat(kind, steps)

    async def resume(self, kind, run_id):
        await (await DBOS.retrieve_workflow_async(run_id)).get_result()

    async def park(self, run_id):
        reached = waiting[run_id] = asyncio.Event()
        with SetWorkflowID(run_id):
            await DBOS.start_workflow_async(gate)
        await reached.wait()

    async def approve(self, run_id):
        await DBOS.send_async(run_id, True, "approval")
        await self.resume("gate", run_id)
