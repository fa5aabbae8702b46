"""`python benchmarks/inspector.py [RUNS]` times the inspector's queries on a large SQLite file.

The runs are rows made with SQL, with no events. One real run of 10,000 steps stands beside them.
It needs the extras `web` and `bench`.
"""

import asyncio
import contextlib
import sqlite3
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx
import msgspec

from perdure import Agent, Done, Runtime, tool
from perdure.web import inspector

STEPS = 10_000
ROWS = """
WITH RECURSIVE numbers(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n <= :runs)
INSERT INTO runs (key, id, agent, version, fingerprint, status, step, seq, created_at, updated_at,
                  cost_usd, preview)
SELECT n, 'run-' || n, 'agent-' || (n % 5), 1, '',
       CASE WHEN n % 10000 = 0 THEN 'needs_attention' WHEN n % 100 = 0 THEN 'failed' ELSE 'completed' END,
       'pay', 1, n, n, 0.01, '{"order":"o' || (n * 7919 % 1000003) || '"}'
FROM numbers
"""
TAGS = "INSERT INTO tags SELECT 'customer', 'c' || (key % 1000), key, 0 FROM runs"
WORDS = """
INSERT INTO words SELECT key, CASE column1 WHEN 1 THEN key WHEN 2 THEN 'c' || (key % 1000)
    WHEN 3 THEN 'customer' WHEN 4 THEN 'o' || (key * 7919 % 1000003) WHEN 5 THEN 'order' ELSE 'run' END,
    column1 IN (4, 5)
FROM runs CROSS JOIN (VALUES (1), (2), (3), (4), (5), (6)) WHERE key > 1
"""


class Count(msgspec.Struct):
    value: int = 0


long = Agent("long", Count)


@tool(effect="read")
async def count(number: int) -> int:
    return number + 1


@long.step
async def onward(ctx):
    ctx.state.value = await ctx.call(count, ctx.state.value)
    return onward if ctx.state.value < STEPS else Done()


async def build(path, runs):
    async with Runtime(path, agents=[long], durability="process") as runtime:
        await (await runtime.start(long, Count(), run_id="long")).result()
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA cache_size = -500000")
        db.execute(ROWS, {"runs": runs})
        db.execute(TAGS)
        [(index,)] = db.execute("SELECT sql FROM sqlite_master WHERE name = 'words_by_start'")
        for statement in ("DROP INDEX words_by_start", WORDS, index):
            db.execute(statement)


async def main(path, runs):
    await build(path, runs)
    searches = ("c57", "o12345", f"run-{runs // 2}", "order", "run-1", "o1 c57", "nothing", "o1 o2")
    queries = [
        *("overview", *(f"runs?search={words}" for words in searches), "runs?in_doubt=true"),
        *("runs", f"runs?cursor={runs // 100}", "runs?status=failed&status=needs_attention"),
        *("runs?agent=agent-3", "runs?tag=customer=c7", "inbox"),
        *("runs?agent=agent-3&status=failed", "runs?agent=nobody&status=completed", "runs?version=2"),
        *("run?id=long", "run/timeline?id=long", "run/explanation?id=long"),
    ]
    async with Runtime(path) as runtime:
        transport = httpx.ASGITransport(inspector(runtime, authorize=lambda request: "measure"))
        client = httpx.AsyncClient(transport=transport, base_url="http://localhost/api/")
        for query in queries:
            seconds, cpu = [], time.process_time()
            for _ in range(5):
                began = time.perf_counter()
                (await client.get(query)).raise_for_status()
                seconds.append(time.perf_counter() - began)
            median, cpu = statistics.median(seconds), (time.process_time() - cpu) / len(seconds)
            print(f"{query:<45}{1000 * median:8.1f} ms {1000 * cpu:8.1f} ms of CPU", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder) / "runs.db", int(sys.argv[1]) if sys.argv[1:] else 1_000_000))
