"""The inspector's queries on a large SQLite file.

The runs are rows made with SQL, with no events. One real, long run stands beside them.
"""

import statistics
import time

import httpx
import msgspec

from loads import copies
from perdure import Agent, Done, Runtime, tool
from perdure.web import inspector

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
    steps: int
    value: int = 0


long = Agent("long", Count)


@tool(effect="read")
async def count(number: int) -> int:
    return number + 1


@long.step
async def onward(ctx):
    ctx.state.value = await ctx.call(count, ctx.state.value)
    return onward if ctx.state.value < ctx.state.steps else Done()


async def build(path, runs, steps):
    async with Runtime(path, agents=[long], durability="process") as runtime:
        await (await runtime.start(long, Count(steps), run_id="long")).result()
    with copies.connected(path) as db:
        db.execute(ROWS, {"runs": runs})
        db.execute(TAGS)
        [(index,)] = db.execute("SELECT sql FROM sqlite_master WHERE name = 'words_by_start'")
        for statement in ("DROP INDEX words_by_start", WORDS, index):
            db.execute(statement)


async def inspect(system, runs, steps, *queries):
    """Each query's milliseconds of CPU, as the median of five requests in this process."""
    await build("runs.db", runs, steps)
    async with Runtime("runs.db") as runtime:
        transport = httpx.ASGITransport(inspector(runtime, authorize=lambda request: "measure"))
        client = httpx.AsyncClient(transport=transport, base_url="http://localhost/api/")

        async def cpu_ms(query):
            began = time.process_time()
            (await client.get(query)).raise_for_status()
            return (time.process_time() - began) * 1e3

        return {query: statistics.median([await cpu_ms(query) for _ in range(5)]) for query in queries}
