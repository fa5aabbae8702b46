"""Encrypting a database that had no keys, and rotating a key."""

import asyncio
import random
import signal

import pytest

from perdure import Done, NotApplied, StorageError, tool
from perdure.core.events import RunRecovered
from perdure_storage.keys import generate, parse
from perdure_storage.sql import rekey
from support import marked
from support.marked import Customer, found, word
from support.postgres import connect, fresh_database
from support.runs import Latch, Tally, agent_of, agent_with, result, runtime_of
from support.stores import change, eventually, new_run, opened, process

OLD, NEW = generate(), generate()


def worker(database, keys):
    return runtime_of(*marked.AGENTS, database=database, notify=marked.tell, keys=keys)


async def require_whole(runtime):
    """Ann's runs can be read, and her business key is still taken."""
    assert [problem for problem in (await runtime.doctor()).problems if "rekey" not in problem.message] == []
    marked.paid.clear()
    assert word("ann", "large") in await result(await runtime.start(marked.paying, Customer("ann")))
    assert marked.paid == []
    assert len(await runtime.memory.search("user:ann", word("ann", "memory"))) == 1


async def test_keys_take_effect_at_once_and_a_rekey_encrypts_the_rest(database, monkeypatch):
    monkeypatch.setattr(rekey, "PAGE_ROWS", 7)
    async with worker(database, []) as runtime:
        await marked.plant(runtime, "ann")
    async with worker(database, [OLD]) as runtime:
        await marked.plant(runtime, "bob")
        assert found(database, "bob") == set()
        assert "input" in found(database, "ann")
        assert [problem.code for problem in (await runtime.health()).problems] == ["unencrypted"]
        assert [problem.code for problem in (await runtime.doctor()).problems] == ["encryption"]
        await require_whole(runtime)

        assert (await runtime.rekey()).values > 0
        assert found(database, "ann") == set()
        assert (await runtime.health()).ok
        assert (await runtime.doctor()).ok
        await require_whole(runtime)
        assert (await runtime.rekey()).values == 0


async def test_no_page_of_a_file_that_has_seen_much_change_keeps_a_plain_copy(path):
    sizes = random.Random(1)
    async with runtime_of(database=path) as runtime:
        for _ in range(4):
            await asyncio.gather(
                *(
                    runtime.memory.put("s", f"{sizes.randrange(600)}", "zqsecretqz " * sizes.randrange(1, 90))
                    for _ in range(500)
                )
            )
    async with runtime_of(database=path, keys=[OLD]) as runtime:
        await runtime.rekey()
        assert marked.raw(path).count(b"zqsecretqz") == 0


KILLED = """
import signal
from perdure_storage.keys import parse
async with opened(argv[0], agents=(), fsync=False, keys=parse(None)) as store:
    submit, left = store._batcher.submit, int(argv[1])
    async def counted(job):
        nonlocal left
        result = await submit(job)
        if not (left := left - 1):
            os.kill(os.getpid(), signal.SIGKILL)
        return result
    store._batcher.submit = counted
    await store.rekey()
"""


@pytest.mark.slow
@pytest.mark.timeout(900)  # It starts a process for each commit.
@pytest.mark.parametrize("before", [[], [OLD]], ids=["from plain", "from a key"])
async def test_a_rekey_killed_after_each_commit_loses_nothing(database, before, monkeypatch):
    async with worker(database, before) as runtime:
        await marked.plant(runtime, "ann")
    monkeypatch.setenv("PERDURE_KEYS", ",".join([NEW, *before]))
    for commits in range(1, 100):
        with process(KILLED, database, commits) as child:
            if (code := await asyncio.to_thread(child.wait, 120)) == 0:
                break
        assert code == -signal.SIGKILL
        async with worker(database, None) as runtime:
            await require_whole(runtime)
    assert code == 0
    assert commits > 15
    assert found(database, "ann") == set()
    async with worker(database, [NEW]) as runtime:
        assert (await runtime.doctor()).ok
        await require_whole(runtime)


async def test_the_old_key_is_needed_until_a_rekey_has_finished(database, monkeypatch):
    async def interrupted(*_):
        raise StorageError("interrupted")

    async with worker(database, [OLD]) as runtime:
        await marked.plant(runtime, "ann")
    async with worker(database, [NEW, OLD]) as runtime:
        with monkeypatch.context() as patch, pytest.raises(StorageError, match="interrupted"):
            patch.setattr(rekey, "_reseal", interrupted)
            await runtime.rekey()
        assert "rekey has not finished" in str(await runtime.doctor())
        with pytest.raises(StorageError, match="needs an older key"):
            await worker(database, [NEW]).__aenter__()
        await runtime.rekey()
    async with worker(database, [NEW]) as runtime:
        await require_whole(runtime)


async def test_a_rotation_beside_live_workers_one_of_which_lacks_the_key(database):
    made, rotated, held = [], asyncio.Event(), Latch()

    @tool
    async def write(run_id: str, n: int) -> None:
        made.append((run_id, n))

    async def count(ctx):
        await ctx.call(write, ctx.run_id, ctx.state.n)
        ctx.state.n += 1
        return Done(ctx.state.n) if rotated.is_set() else count

    async def wait_then_write(ctx):
        await held()
        await ctx.call(write, ctx.run_id, 0)
        return 1

    busy, stranded = agent_with(count, name="busy"), agent_of(wait_then_write, "stranded")
    async with runtime_of(busy, database=database, keys=[OLD, NEW]) as ready:
        runs = [await ready.start(busy, Tally(), run_id=f"busy-{n}") for n in range(3)]
        async with runtime_of(stranded, database=database, keys=[OLD]) as lacking:
            await lacking.start(stranded, {}, run_id="stranded")
            await held.reached()
            async with runtime_of(database=database, keys=[NEW, OLD]) as operator:
                await operator.rekey()
            rotated.set()
            held.open()
            counts = {run.id: await result(run) for run in runs}
            with pytest.raises(StorageError, match="lacks its current key"):
                await lacking.start(stranded, {})
            assert not (await lacking.health()).ok
        assert ("stranded", 0) not in made
    async with runtime_of(stranded, database=database, keys=[NEW]) as runtime:
        counts["stranded"] = await result(await runtime.get("stranded"))
        assert (await runtime.doctor()).problems == []
    assert marked.sql(database, "SELECT run FROM events WHERE kind = $1", RunRecovered.kind) == []
    assert sorted(made) == sorted((run_id, n) for run_id, total in counts.items() for n in range(total))


@pytest.mark.parametrize(
    "keys", [pytest.param([], marks=pytest.mark.slow), [OLD]], ids=["no key", "the old key"]
)
async def test_a_worker_that_lacks_the_key_frees_each_run_once_its_writes_have_ended(database, keys):
    made, thinking, paying = [], Latch(), Latch()

    @tool
    async def pay() -> str:
        await paying()
        made.append("paid")
        return "paid"

    @pay.reconcile
    async def look_up() -> str:
        if not made:
            raise NotApplied
        return "found"

    async def think(ctx):
        if ctx.deps == "lacking":
            await thinking()
        return ctx.deps

    async def write(ctx):
        return await ctx.call(pay)

    agents = agent_of(think, "thinker"), agent_of(write, "writer")
    async with runtime_of(*agents, database=database, keys=keys, deps="lacking") as lacking:
        for agent in agents:
            await lacking.start(agent, {}, run_id=agent.name)
        await thinking.reached()
        await paying.reached()
        owner = "SELECT owner FROM runs WHERE id = 'writer'"
        before = marked.sql(database, owner)
        async with runtime_of(*agents, database=database, keys=[NEW, OLD], deps="ready") as ready:
            await ready.rekey()
            assert await result(await ready.get("thinker")) == "ready"
            assert marked.sql(database, owner) == before
            paying.open()
            assert await result(await ready.get("writer")) == "found"
    assert made == ["paid"]
    assert marked.sql(database, "SELECT run FROM events WHERE kind = $1", RunRecovered.kind) == []


@pytest.mark.parametrize("keys", [[], [OLD], [OLD, NEW]], ids=["no key", "the old key", "both"])
async def test_even_a_plain_commit_checks_the_key(database, keys):
    async with opened(database, keys=parse(keys)) as store:
        key = await store.create(new_run("run"))
        async with opened(database, keys=parse([NEW, OLD])) as operator:
            await operator.rekey()
            if NEW in keys:
                await store.commit(change(key, 1))
            else:
                with pytest.raises(StorageError, match="is encrypted"):
                    await store.commit(change(key, 1))
            assert len(await operator.events("run")) == 1 + (NEW in keys)
            assert await operator.altered() == []


async def test_a_rekey_waits_for_an_append_that_was_sealed_under_the_old_key():
    async def waiting(mode):
        sql = "SELECT count(*) FROM pg_locks WHERE relation = 'runs'::regclass AND mode = $1"
        return await blocker.fetchval(sql, mode)

    with fresh_database() as url:
        async with opened(url, keys=parse([OLD])) as store, opened(url, keys=parse([NEW, OLD])) as operator:
            key = await store.create(new_run("run"))
            blocker = await connect(url)
            await blocker.execute("BEGIN; SELECT FROM runs FOR UPDATE")
            appending = asyncio.ensure_future(store.commit(change(key, 1)))
            await eventually(lambda: waiting("RowExclusiveLock"))
            rekeying = asyncio.ensure_future(operator.rekey())
            await eventually(lambda: waiting("ExclusiveLock"))
            await blocker.close()
            await asyncio.gather(appending, rekeying)
            assert [event.body for event in await operator.events("run")] == [b'{"n":1}', b'{"n":2}']
