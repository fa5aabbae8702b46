"""A process forks while it has a SQLite store open."""

import os

import pytest

from support.neighbours import outsider
from support.stores import eventually, opened, process, row

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.parametrize("locks", ["", "locks.AVAILABLE = False"], ids=["native", "portable"]),
]


@pytest.fixture
def database(tmp_path):
    return str(tmp_path / "runs.db")


def forking(locks, script, database):
    return process(f"from perdure_storage.sqlite import locks\n{locks}\n{script}", database)


@pytest.mark.parametrize("agents", ["()", "[AGENT]"], ids=["client", "worker"])
def test_a_childs_commits_outlive_its_parents_store(database, locks, agents):
    script = f"""
(child_hears, to_child), (parent_hears, to_parent) = os.pipe(), os.pipe()

async def work():
    async with opened(argv[0]) as own:
        os.write(to_parent, b".")
        os.read(child_hears, 1)
        await own.create(new_run("child's"))
        os._exit(0)

async with opened(argv[0], {agents}) as store:
    await store.create(new_run("parent's"))
    if not (child := os.fork()):
        asyncio.run(work())
    os.close(to_parent)
    os.read(parent_hears, 1)
os.write(to_child, b".")
print(os.waitpid(child, 0)[1])
"""
    with forking(locks, script, database) as parent:
        assert parent.stdout.read() == "0\n"
    assert outsider(database, "SELECT count(*) FROM runs") == "[(2,)]"


async def test_a_child_does_not_keep_its_dead_parent_alive(database, locks):
    script = """
async with opened(argv[0]) as store:
    await store.create(new_run("a"))
    if not os.fork():
        print("forked", flush=True)
        sys.stdin.readline()
        print("still here", flush=True)
        os._exit(0)
    await asyncio.Event().wait()
"""
    with forking(locks, script, database) as parent:
        assert parent.stdout.readline() == "forked\n"
        async with opened(database, ()) as store:
            assert await store.reap() == 0
            parent.kill()
            await eventually(store.reap)
            assert ((await row(store, "a")).owner, await store.workers()) == (None, [])
        parent.stdin.close()
        assert parent.stdout.read() == "still here\n"


async def test_children_forked_amid_transactions_can_write_and_exit_without_harm(database, locks):
    script = """
import itertools, threading

async def visit(number):
    async with opened(argv[0], fsync=False) as own:
        await own.create(new_run(f"child {number}"))

def fork_children():
    for number in range(8):
        if not (child := os.fork()):
            asyncio.run(visit(number))
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0

async with opened(argv[0], fsync=False) as store:
    key = await store.create(new_run("a"))
    (forker := threading.Thread(target=fork_children)).start()
    for seq in itertools.count(1):
        await asyncio.gather(store.commit(change(key, seq)), store.load("a"))
        if not forker.is_alive():
            break
    print(seq + 1, flush=True)
    sys.stdin.readline()
"""
    with forking(locks, script, database) as parent:
        seq = int(parent.stdout.readline())
        async with opened(database, ()) as store:
            assert [worker.pid for worker in await store.workers()] == [parent.pid]
    everything = "SELECT count(*), max(seq), integrity_check FROM runs, pragma_integrity_check"
    assert outsider(database, everything) == f"[(9, {seq}, 'ok')]"
