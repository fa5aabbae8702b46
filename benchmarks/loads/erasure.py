"""How long it takes to erase one customer's ten runs. The runs past the first 200 are copies."""

import statistics
import time
from unittest import mock

from loads import copies
from loads.process import file_mb
from perdure import Runtime, current_context, tool, workflow
from perdure.upkeep import erase

REAL_RUNS, RUNS_EACH, CUSTOMERS_ERASED = 200, 10, 9


@tool
async def reply(text: str) -> str:
    return text


@workflow
async def ticket(text: str, stays_open: bool) -> str:
    await reply(text)
    return await current_context().receive("close", str) if stays_open else text


async def populate(path):
    async with Runtime(path, agents=[ticket], durability="process") as runtime:
        for number in range(REAL_RUNS):
            customer, nth = number % (REAL_RUNS // RUNS_EACH), number // (REAL_RUNS // RUNS_EACH)
            bound = ticket.bind(f"Ticket {number}. " * 10, stays_open=nth == 0)
            await (await runtime.start(bound, tags={"customer": f"c{customer}"})).wait_idle()


async def milliseconds(client, customer, **options):
    began = time.perf_counter()
    report = await client.erase(tags={"customer": f"c{customer}"}, **options)
    assert len(report.runs) == RUNS_EACH, report
    return (time.perf_counter() - began) * 1000


# So that every size does the same work. Compacting is timed apart.
@mock.patch.object(erase, "ALWAYS_COMPACT_BYTES", 0)
async def erasure(system, runs):
    await populate("runs.db")
    with copies.connected("runs.db") as db:
        for table in ("runs", "events", "tags"):
            copies.add(db, table, runs // REAL_RUNS - 1, **copies.NEW_RUN, value="value || '.' || n")
    figures = {"file_mb": file_mb()}
    async with Runtime("runs.db") as client:
        figures["ms"] = statistics.median([await milliseconds(client, n) for n in range(CUSTOMERS_ERASED)])
        return figures | {"compact_ms": await milliseconds(client, CUSTOMERS_ERASED, compact=True)}
