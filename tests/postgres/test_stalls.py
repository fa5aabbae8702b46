"""A stopped server process, a frozen worker, a fork, and a process with no descriptors left."""

import asyncio
import contextlib
import os
import signal
import uuid
from dataclasses import dataclass

import pytest

from perdure import Agent, Done, Runtime
from perdure_storage.errors import Stale, StorageError
from perdure_storage.postgres import stalls
from support.postgres import connect, query
from support.stores import WANT, change, eventually, new_run, opened, process, row, send


@dataclass
class Nothing:
    pass


idler = Agent("idler", Nothing)


@idler.step
async def finish(ctx):
    return Done()


@pytest.fixture
def own_url(cluster):
    name = f"test_{uuid.uuid4().hex}"
    return f"{cluster.url}?application_name={name}&schema={name}"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(stalls, "LOOK_SECONDS", 0.25)


def backends(url, condition="true"):
    ours = "application_name = current_setting('application_name') AND pid != pg_backend_pid()"
    return [pid for (pid,) in query(url, f"SELECT pid FROM pg_stat_activity WHERE {ours} AND {condition}")]


@contextlib.contextmanager
def stopped(pids):
    assert pids
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


async def test_stopped_backends_fail_their_callers_and_their_runs_go_on(own_url, impatient):
    async with opened(own_url) as store:
        key = await store.create(new_run("a"))
        with stopped(backends(own_url)):
            for answer in await asyncio.gather(
                store.commit(change(key, 1, events=5)), store.load("a"), return_exceptions=True
            ):
                assert isinstance(answer, StorageError)
                assert "stopped answering" in str(answer)
            assert await store.reap() == 1  # Though the stopped backend holds the old name's lock.
            assert [worker.id for worker in await store.workers()] == [store.owner]
            assert len(await store.claim(WANT, 1.0, 9, 1)) == 1
        async with asyncio.timeout(30):
            while len(backends(own_url)) > 2:
                await asyncio.sleep(0.01)
        assert (await row(store, "a")).seq == 1  # The commit that it woke up to was refused.


@pytest.mark.slow
async def test_a_server_that_has_stopped_altogether_fails_its_callers(own_url, impatient):
    async with opened(own_url) as store:
        [(postmaster,)] = query(own_url, "SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1)::int")
        with (
            stopped([postmaster, *backends(own_url)]),
            pytest.raises(StorageError, match="stopped answering"),
        ):
            await store.create(new_run("a"))


async def test_a_slow_statement_is_waited_for(own_url, monkeypatch):
    looks, look = [], stalls.sign_of_stall

    async def counted(*arguments):
        with monkeypatch.context() as patient:  # With the time to connect, however busy the machine is.
            patient.setattr(stalls, "LOOK_SECONDS", 30)
            looks.append(await look(*arguments))
        return looks[-1]

    async def looked_enough():
        return len(looks) > 3

    async with opened(own_url) as store:
        owner, holder = store.owner, await connect(own_url)
        await holder.execute("SELECT pg_advisory_lock(1)")
        monkeypatch.setattr(stalls, "sign_of_stall", counted)
        monkeypatch.setattr(stalls, "LOOK_SECONDS", 0.01)
        slow = store._write(lambda db: db.run("SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock(1)"))
        await eventually(looked_enough)
        await holder.close()
        await slow
        assert store.owner == owner


@pytest.mark.slow
async def test_a_backend_that_stops_inside_a_statement_is_given_up_at_the_timeout(own_url, impatient):
    async with opened(f"{own_url}&answer_timeout=1") as store:
        endless = store._write(lambda db: db.run("SELECT pg_sleep(5)"))
        pids = await eventually(lambda: asyncio.to_thread(backends, own_url, "wait_event = 'PgSleep'"))
        with stopped(pids), pytest.raises(StorageError, match="answer_timeout of 1 "):
            await endless


async def test_shutdown_does_not_wait_for_a_stall_to_be_noticed(own_url, monkeypatch):
    monkeypatch.setattr(stalls, "LOOK_SECONDS", 3600)
    monkeypatch.setattr("perdure.engine.engine.HALT_SECONDS", 0.1)
    monkeypatch.setattr("perdure_storage.postgres.store.CLOSE_TIMEOUT_SECONDS", 0.1)
    with contextlib.ExitStack() as stack:
        async with asyncio.timeout(30), Runtime(own_url, agents=[idler], shutdown_grace=0) as runtime:
            stack.enter_context(stopped(backends(own_url)))
            callers = asyncio.gather(runtime.start(idler, Nothing()), runtime.list(), return_exceptions=True)
            await asyncio.sleep(0.05)
        assert [type(answer) for answer in await asyncio.wait_for(callers, 30)] == [StorageError] * 2


async def test_a_row_that_a_frozen_process_holds_stops_only_what_needs_it(url):
    async with opened(f"{url}&lock_timeout=100ms") as store:
        parent, free = [await store.create(new_run(run_id)) for run_id in ("parent", "free")]
        held = await store.create(new_run("held", parent="parent", attached=True))
        frozen = await connect(url)
        await frozen.execute("BEGIN; SELECT FROM runs WHERE id = 'held' FOR UPDATE")
        for seq in (1, 2, 3):
            *refused, committed = await asyncio.gather(
                store.commit(change(held, 1)),
                send(store, "held"),
                store.commit(change(parent, 1, broadcasts=[(b"stop", False)])),
                store.commit(change(free, seq)),
                return_exceptions=True,
            )
            assert ["holds a lock on run 'held'" in str(each) for each in refused] == [True] * 3
            assert committed is None
            # Only the first batch waits for the lock. Another that did would never end.
            await store._write(lambda db: db.run("SET lock_timeout = 0"))
        await frozen.execute("ROLLBACK")
        await frozen.close()
        await store.commit(change(held, 1))
        with pytest.raises(Stale):
            await store.commit(change(free, 3))


async def test_a_held_row_does_not_keep_a_dead_owners_other_runs(url, store):
    async with opened(url) as dying:
        for run_id in "ab":
            await dying.create(new_run(run_id))
    frozen = await connect(url)
    await frozen.execute("BEGIN; SELECT FROM runs WHERE id = 'a' FOR UPDATE")
    assert await eventually(store.reap) == 1
    await frozen.close()
    assert await eventually(store.reap) == 1


EXHAUST = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
taken = []
def exhaust():
    with contextlib.suppress(OSError):
        while True:
            taken.append(os.dup(0))
"""

FORKS = """
from perdure_storage.postgres import wire
def fork():
    if os.fork() == 0:
        sys.stdin.read()
        os._exit(0)
store = store_for(argv[0])
await store.open()
if argv[1] == "during the handshake":
    made = wire.Wire.__init__
    def fork_first(*arguments):
        wire.Wire.__init__ = made
        fork()
        made(*arguments)
    wire.Wire.__init__ = fork_first
await store.create(new_run("a"))
if argv[1] == "with no descriptor left":
    exhaust()
    fork()
print("forked", flush=True)
await asyncio.sleep(600)
"""


@pytest.mark.parametrize("when", ["during the handshake", "with no descriptor left"])
async def test_a_forked_child_does_not_keep_its_dead_parent_alive(url, store, when):
    with process(EXHAUST + FORKS, url, when) as parent:
        assert parent.stdout.readline() == "forked\n"
        assert await store.reap() == 0
        parent.kill()
        assert await eventually(store.reap, 10) == 1


async def test_a_forked_child_that_ends_its_connections_leaves_its_parents_alone(url):
    script = """
async with opened(argv[0]) as store:
    key = await store.create(new_run("a"))
    if (child := os.fork()) == 0:
        try:
            for db in (store._writer, store._reader):
                with contextlib.suppress(Exception):
                    db.driver.terminate()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    await store.commit(change(key, 1))
    print((await row(store, "a")).owner == store.owner)
"""
    with process(script, url) as parent:
        assert parent.stdout.read() == "True\n"


async def test_no_descriptor_left_is_said_plainly_and_passes(url):
    script = """
from perdure_storage.errors import StorageError
async def attempt():
    try:
        async with opened(argv[0]):
            print("opened")
    except StorageError as error:
        print(error)
for spare in (0, 9, 0, 1, 9):  # Before the driver is loaded, and after.
    exhaust()
    for _ in range(spare):
        os.close(taken.pop())
    await attempt()
    await asyncio.sleep(0)
"""
    with process(EXHAUST + script, url) as child:
        said = ["none" if "no file descriptors are left" in line else line.strip() for line in child.stdout]
    assert said == ["none", "opened", "none", "none", "opened"]
