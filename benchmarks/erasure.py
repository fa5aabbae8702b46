"""How long it takes to erase one customer, among few runs and among many.

    python benchmarks/erasure.py [RUNS ...]

It makes 1,000 real runs, ten for each customer, and copies their rows to reach each size.
"""

import asyncio
import contextlib
import sqlite3
import statistics
import sys
import tempfile
import time
from pathlib import Path

from perdure import Runtime, current_context, tool, workflow
from perdure.upkeep import erase

REAL_RUNS, RUNS_EACH, CUSTOMERS_ERASED = 1000, 10, 9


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


def multiply(source, path, runs):
    renamed = {"key": "key + :shift", "run": "run + :shift"}
    renamed |= {column: f"{column} || '.' || :shift" for column in ("id", "value")}
    with contextlib.closing(sqlite3.connect(source)) as old, contextlib.closing(sqlite3.connect(path)) as db:
        old.backup(db)
        db.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; PRAGMA cache_size = -200000")
        for table in ("runs", "events", "tags"):
            values = ", ".join(
                renamed.get(row[1], row[1]) for row in db.execute(f"PRAGMA table_info({table})")
            )
            db.execute(f"CREATE TEMP TABLE some_{table} AS SELECT * FROM {table}")
            shifts = ({"shift": shift} for shift in range(REAL_RUNS, runs, REAL_RUNS))
            db.executemany(f"INSERT INTO {table} SELECT {values} FROM some_{table}", shifts)
        db.commit()
        db.execute("PRAGMA journal_mode = WAL")


async def milliseconds(client, customer, **options):
    began = time.perf_counter()
    report = await client.erase(tags={"customer": f"c{customer}"}, **options)
    assert len(report.runs) == RUNS_EACH, report
    return (time.perf_counter() - began) * 1000


async def main(sizes):
    erase.ALWAYS_COMPACT_BYTES = 0  # So that every size does the same work. Compacting is timed apart.
    with tempfile.TemporaryDirectory() as folder:
        await populate(source := Path(folder, "source.db"))
        for runs in sizes:
            multiply(source, path := Path(folder, f"{runs}.db"), runs)
            async with Runtime(path) as client:
                plain = statistics.median([await milliseconds(client, n) for n in range(CUSTOMERS_ERASED)])
                compacting = await milliseconds(client, CUSTOMERS_ERASED, compact=True)
            megabytes = path.stat().st_size / 2**20
            print(
                f"{runs:>9,} runs, {megabytes:.0f} MB: {plain:.0f} ms; with compact=True {compacting:.0f} ms"
            )


if __name__ == "__main__":
    asyncio.run(main([int(size) for size in sys.argv[1:]] or [1000, 100_000]))
