"""Through a real PgBouncer: session mode works, and the other modes are refused before they are harmed."""

import asyncio
import contextlib

import asyncpg
import pytest

from perdure_storage.connect import store_for
from perdure_storage.errors import StorageError
from perdure_storage.postgres import pooling
from support.postgres import pooler, query
from support.stores import AGENT, WANT, eventually, new_run, opened

TRACES = """
SELECT FROM pg_settings WHERE source = 'session' AND name != 'client_encoding'
UNION ALL SELECT FROM pg_prepared_statements
UNION ALL SELECT FROM pg_listening_channels()
UNION ALL SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


@contextlib.asynccontextmanager
async def clients(url, count):
    found = [await asyncpg.connect(url) for _ in range(count)]
    try:
        yield found
    finally:
        for client in found:
            await client.close()


@pytest.mark.parametrize("mode", ["transaction", "statement"])
@pytest.mark.parametrize(("size", "in_turn"), [(1, 0), (3, 0), (3, 1)])
async def test_a_pooler_that_lends_sessions_is_refused_and_they_are_untouched(cluster, mode, size, in_turn):
    with pooler(cluster, pool_mode=mode, default_pool_size=size, server_round_robin=in_turn) as url:
        async with clients(url, size) as application:
            await asyncio.gather(*(client.execute("SELECT pg_sleep(0.05)") for client in application))
            for agents in ([AGENT], []):
                with pytest.raises(StorageError, match="use session mode"):
                    await store_for(f"{url}?schema=lent").open(agents)
            # The sleep has each client look at another of the pool's sessions.
            looks = [client.execute(f"SELECT pg_sleep(0.05); {TRACES}") for client in application]
            assert await asyncio.gather(*looks) == ["SELECT 0"] * size
    assert query(cluster.url, "SELECT FROM pg_namespace WHERE nspname = 'lent'") == []


async def test_a_busy_transaction_pooler_is_refused_too(cluster):
    async def work(client):
        while not done:
            await client.execute("SELECT pg_sleep(random() / 500)")

    done = False
    with pooler(cluster, pool_mode="transaction", default_pool_size=3) as url:
        async with clients(url, 4) as application:
            working = asyncio.gather(*map(work, application))
            try:
                for _ in range(20):
                    with pytest.raises(StorageError, match="use session mode"):
                        await store_for(f"{url}?schema=lent").open([AGENT])
            finally:
                done = True
                await working


async def test_session_mode_works_and_frees_the_runs_of_one_who_left(cluster):
    with pooler(cluster, pool_mode="session") as url:
        async with opened(f"{url}?schema=sessions") as staying:
            async with opened(f"{url}?schema=sessions") as leaving:
                await leaving.create(new_run("a"))
                assert await staying.reap() == 0
            assert await eventually(staying.reap) == 1
            assert len(await staying.claim(WANT, 1.0, 9, 1)) == 1


@pytest.mark.parametrize("limit", ["default_pool_size", "max_client_conn"])
async def test_session_mode_needs_only_two_connections(cluster, limit, monkeypatch):
    monkeypatch.setattr(pooling, "FULL_POOL_SECONDS", 0.2)
    with pooler(cluster, pool_mode="session", **{limit: 2}) as url:
        async with opened(f"{url}?schema={limit}") as store:
            assert await store.create(new_run("a"))
