"""The contract of every store: claiming runs, and who is alive."""

import asyncio
import contextlib
import os
import signal
import threading

import pytest

from perdure_storage.errors import Stale
from perdure_storage.records import Want
from support.stores import AGENT, WANT, change, eventually, new_run, opened, process, row, send, status_row

OWNER = """
async with opened(argv[0]) as store:
    await store.create(new_run("a"))
    if "fork" in argv and os.fork() == 0:
        sys.stdin.read()
        print("the child outlived it", flush=True)
        os._exit(0)
    print(store.owner, flush=True)
    await asyncio.Event().wait()
"""


def waiting(run_id, wake_at, agent=AGENT, **fields):
    return new_run(run_id, agent=agent, release=True, wake_at=wake_at, status_row=status_row(**fields))


def ids(claimed):
    return [stored.row.id for stored in claimed]


async def test_a_claim_takes_the_longest_due_of_the_runs_it_can_execute(store, other):
    runs = [waiting("second", 2.0), waiting("first", 1.0), waiting("third", 3.0), waiting("future", 11.0)]
    runs += [waiting("never", None), waiting("foreign", 0.5, "other"), waiting("newer", 0.0, version=2)]
    for run in [*runs, waiting("suspect", 0.0, deaths=3), new_run("owned")]:
        await store.create(run)

    assert await other.due([WANT, Want("other", 1), Want("idle", 1)], 2) == {AGENT: 1.0, "other": 0.5}
    claimed = await other.claim(WANT, 10.0, 2, 2)
    assert claimed == [await store.load("first"), await store.load("second")]
    assert {(stored.row.owner, stored.row.wake_at) for stored in claimed} == {(other.owner, None)}
    assert ids(await other.claim(WANT, 10.0, 9, 2)) == ["third"]
    assert await other.claim(WANT, 10.0, 9, 2) == []
    assert await other.due([WANT], 2) == {AGENT: 11.0}
    assert sorted(await other.owned(with_unread=False)) == [(i, AGENT) for i in ("first", "second", "third")]


async def test_stores_that_claim_at_once_share_the_runs(store, other):
    await asyncio.gather(*(store.create(waiting(f"run-{n}", 1.0)) for n in range(60)))

    async def claim_all(who):
        taken = []
        while some := await who.claim(WANT, 10.0, 7, 0):
            taken += ids(some)
        return taken

    ours, theirs = await asyncio.gather(claim_all(store), claim_all(other))
    assert sorted(ours + theirs) == sorted(f"run-{n}" for n in range(60))


async def test_suspects_are_claimed_one_at_a_time_least_suspected_first(store, other):
    for run_id, wake_at, deaths in [("worst", 1.0, 5), ("bad", 2.0, 3), ("future", 20.0, 3), ("ok", 0.0, 2)]:
        await store.create(waiting(run_id, wake_at, deaths=deaths))
    await store.create(waiting("foreign", 0.0, "other", deaths=3))

    assert await store.suspects_due([WANT], 2) == 1.0
    assert (await store.claim_suspect([WANT], 10.0, 2)).row.id == "bad"
    claims = await asyncio.gather(*(who.claim_suspect([WANT], 10.0, 2) for who in (store, other)))
    assert ids(filter(None, claims)) == ["worst"]
    assert await store.suspects_due([WANT], 2) == 20.0
    assert await store.suspects_due([], 2) is None


async def test_wake_makes_due_only_what_it_names(store):
    parked = {"status": "needs_attention", "reason": "version"}
    runs = [waiting("match", None, **parked), waiting("newer", None, version=2, **parked)]
    runs += [waiting("foreign", None, "other", **parked), new_run("owned", status_row=status_row(**parked))]
    for run in [*runs, waiting("other reason", None, status="needs_attention", reason="budget")]:
        await store.create(run)

    await store.wake([WANT], "needs_attention", [])
    assert await store.due([WANT], 0) == {}
    await store.wake([WANT], "needs_attention", ["version", "tool"])
    everything = await store.rows([run.id for run in runs] + ["other reason"])
    assert [found.id for found in everything if found.wake_at is not None] == ["match"]


async def test_only_its_owner_can_set_a_run_aside(store, other):
    await store.create(new_run("a"))
    await other.set_aside("a", "needs_attention", "unreadable", "not mine")
    assert (await row(store, "a")).status == "running"

    await store.set_aside("a", "needs_attention", "unreadable", "event 1 is damaged")
    found = await row(store, "a")
    assert (found.status, found.reason, found.owner) == ("needs_attention", "unreadable", None)
    assert (found.message, found.wake_at) == ("event 1 is damaged", None)


@pytest.mark.parametrize("forks", ["alone", "fork"])
async def test_a_killed_owner_loses_its_runs_and_a_stopped_one_does_not(database, store, other, forks):
    await store.create(new_run("ours"))
    with process(OWNER, database, forks) as child:
        owner = int(child.stdout.readline())
        child.send_signal(signal.SIGSTOP)
        assert await store.reap() == 0
        assert {worker.id: worker.pid for worker in await store.workers()}[owner] == child.pid

        child.kill()
        child.wait()

        async def reap():
            return sum(await asyncio.gather(store.reap(), other.reap()))

        assert await eventually(reap) == 1
        child.stdin.close()
        assert child.stdout.read() == ("the child outlived it\n" if forks == "fork" else "")

    assert {worker.id for worker in await store.workers()} == {store.owner, other.owner}
    [claimed] = await store.claim(WANT, 0.0, 9, 1)
    assert (claimed.row.id, claimed.row.deaths) == ("a", 1)
    await store.commit(change(claimed.row.key, 1))


async def test_a_forked_child_that_exits_leaves_its_parent_alive(database, store):
    script = """
async with opened(argv[0]) as store:
    key = await store.create(new_run("a"))
    if os.fork() == 0:
        os._exit(0)
    os.wait()
    await store.commit(change(key, 1))
    print("committed", flush=True)
    await asyncio.Event().wait()
"""
    with process(script, database) as child:
        assert child.stdout.readline() == "committed\n"
        assert await store.reap() == 0


async def test_a_closed_store_is_dead_at_once(database, store):
    async with opened(database) as first, opened(database) as second:
        key = await first.create(new_run("a"))
        await second.create(new_run("b"))
        assert await store.reap() == 0
    assert await store.reap() == 2
    with pytest.raises(Stale):
        await store.commit(change(key, 1))


async def test_a_store_that_lingers_is_alive_until_its_function_returns(database, store):
    finished = threading.Event()
    async with opened(database) as leaving:
        await leaving.create(new_run("a"))
        await leaving.close(linger=finished.wait)
        try:
            for _ in range(20):
                assert await store.reap() == 0
        finally:
            finished.set()
        assert await eventually(store.reap) == 1


async def test_a_client_is_no_worker_but_is_alive_while_it_owns_a_run(database, store):
    await store.create(waiting("a", None))
    async with opened(database, agents=()) as client:
        await send(client, "a")
        [worker] = await client.workers()
        assert (worker.id, worker.pid, worker.agents) == (store.owner, os.getpid(), (AGENT,))
        assert await store.reap() == 0
    assert await store.reap() == 1


async def test_many_processes_can_be_the_first_to_open_a_database(database):
    script = """
store = store_for(argv[0])
print(flush=True)
sys.stdin.readline()
await store.open([AGENT])
print(await store.create(new_run(str(os.getpid()))))
await store.close()
"""
    with contextlib.ExitStack() as stack:
        children = [stack.enter_context(process(script, database)) for _ in range(5)]
        for child in children:
            child.stdout.readline()
        for child in children:
            child.stdin.close()
        assert sorted(int(child.stdout.read()) for child in children) == [1, 2, 3, 4, 5]


async def test_a_store_left_open_does_not_keep_its_process_from_exiting(database):
    script = """
global store
store = store_for(argv[0])
await store.open([AGENT])
await store.create(new_run("a"))
"""
    with process(script, database) as child:
        assert child.wait(60) == 0
