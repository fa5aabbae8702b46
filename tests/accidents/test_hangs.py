"""No caller and no run waits for what cannot come, and none gets a false answer."""

import asyncio
import subprocess
import sys

import pytest

from accidents import victim
from perdure import (
    Conflict,
    NotApplied,
    NotFound,
    Retention,
    Retry,
    RunEnded,
    RunFailed,
    tool,
)
from perdure.client import steering
from perdure_storage.connect import store_for
from support.runs import (
    PATIENCE,
    Latch,
    Wrapped,
    agent_of,
    forever,
    idle,
    result,
    running,
    runtime_of,
    seen,
    waiting,
)
from support.world import KILLED, child_environment, run_python

# Rollback


async def test_a_rollback_returns_when_its_only_worker_dies(database):
    command = [sys.executable, victim.__file__, database, "undo"]
    with subprocess.Popen(command, env=child_environment(), stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        async with runtime_of(database=database) as client, asyncio.timeout(PATIENCE):
            run = await client.get("run")
            await run.rollback()
            assert [effect.status for effect in await run.effects()] == ["succeeded", "started"]
        assert worker.wait() == KILLED


async def test_a_rollback_returns_when_the_only_worker_is_too_old_for_the_run(database, monkeypatch):
    monkeypatch.setattr(steering, "WORKER_CHECK_SECONDS", 0.01)
    monkeypatch.setattr(steering, "UNCLAIMED_SECONDS", 0.05)
    async with running(agent_of(lambda ctx: ctx.receive("go"), version=2), database) as run:
        await idle(run)
    async with runtime_of(agent_of(forever), database=database) as old, asyncio.timeout(PATIENCE):
        assert (await (await old.get("run")).rollback()).status == "running"


# Requests and streams


async def answer_once(ctx):
    await ctx.reply(await ctx.receive("ask"))
    await ctx.receive("close")


async def test_a_request_with_the_id_of_a_send_is_refused(database):
    async with running(answer_once, database) as run:
        await run.send("ask", 1, "m")
        for _ in ("perhaps unread", "read"):
            with pytest.raises(Conflict, match="kept no reply"):
                await run.request("ask", 1, "m")
            await idle(run)


async def test_a_request_ends_with_its_run(database):
    async with running(answer_once, database) as run:
        asking = asyncio.ensure_future(run.request("never received"))
        await run.request("ask")
        await run.cancel()
        with pytest.raises(RunEnded):
            await asking


@pytest.mark.parametrize("reply", ["receipt", None])
async def test_a_repeated_request_gets_its_reply_until_that_is_pruned(database, reply):
    async with runtime_of(agent := agent_of(answer_once), database=database) as runtime:
        run = await runtime.start(agent, {})
        assert await run.request("ask", reply, "m", PATIENCE) == reply
        await run.send("close")
        await idle(run)
        assert await run.request("ask", reply, "m", PATIENCE) == reply
        await runtime.prune(Retention(payloads=0))
        with pytest.raises(NotFound, match="pruned"):
            await run.request("ask", reply, "m", PATIENCE)


@pytest.mark.parametrize("fate", ["deleted", "pruned", "replaced"])
async def test_a_stream_says_that_its_run_has_gone(database, fate):
    agent = agent_of(lambda ctx: ctx.receive("go"))
    async with runtime_of(agent, database=database) as runtime, runtime_of(database=database) as client:
        run = await waiting(runtime, agent, run_id="run")
        stream = (await client.get("run")).events(follow=True)
        await anext(stream)
        await run.send("go")
        await idle(run)
        await (
            runtime.prune(Retention(runs=0)) if fate == "pruned" else run.delete(free_id=fate == "replaced")
        )
        if fate == "replaced":
            await waiting(runtime, agent, run_id="run")
        with pytest.raises(NotFound, match="deleted"):
            async with asyncio.timeout(PATIENCE):
                _ = [event async for event in stream]


# Runs that others need


@pytest.mark.parametrize("way", ["map", "spawn"])
async def test_a_child_is_kept_for_a_parent_that_can_be_redriven(database, way):
    declined = {1}

    @tool
    async def charge(line: int) -> int:
        if line in declined:
            raise NotApplied
        return line

    async def fan_out(ctx):
        if way == "map":
            return await ctx.map(line, [{"value": 0}, {"value": 1}], concurrency=1)
        return [await ctx.join(await ctx.spawn(line, {"value": n}, run_id=f"line {n}")) for n in (0, 1)]

    line = agent_of(lambda ctx: ctx.call(charge, ctx.state.value), "line")
    async with runtime_of(parent := agent_of(fan_out), line, database=database) as runtime:
        run = await runtime.start(parent, {})
        with pytest.raises(RunFailed):
            await result(run)
        failed, paid = [await runtime.get(child.id) for child in await runtime.list(parent=run.id)]
        for child in (failed, paid):
            await idle(child)
            with pytest.raises(Conflict, match="would need it after a redrive"):
                await child.delete()
        declined.clear()
        await failed.redrive()
        await result(failed)
        await run.redrive()
        assert await result(run) == [0, 1]
        await idle(run)
        await paid.delete()


async def test_a_join_of_a_deleted_run_fails(database):
    agent = agent_of(lambda ctx: ctx.join(ctx.state.value) if ctx.state.value else asyncio.sleep(0))
    async with runtime_of(agent, database=database) as runtime:
        await idle(other := await runtime.start(agent, {}))
        await other.delete()
        with pytest.raises(RunFailed, match="has been deleted"):
            await result(await runtime.start(agent, {"value": other.id}))


async def test_a_join_of_a_run_that_is_deleted_just_as_it_opens_fails(database):
    latch = Latch()

    async def commit(real, change):
        if any(event.kind == "join.opened" for event in change.events):
            await latch()
        await real(change)

    joiner, joined = (
        agent_of(lambda ctx: ctx.join("joined")),
        agent_of(lambda ctx: ctx.receive("go"), "joined"),
    )
    store = Wrapped(store_for(database, fsync=False), commit=commit)
    async with runtime_of(joiner, joined, database=store) as runtime:
        other = await waiting(runtime, joined, run_id="joined")
        run = await runtime.start(joiner, {})
        await latch.reached()
        await other.cancel()
        await idle(other)
        await other.delete()
        latch.open()
        with pytest.raises(RunFailed, match="has been deleted"):
            await result(run)


# User code that misbehaves


def refuse(*_):
    raise LookupError("not now")


def leave(*_):
    raise SystemExit


HOSTILE = {
    "retry_after": {"retry_after": property(refuse)},
    "retry_after that exits": {"retry_after": property(leave)},
    "str": {"__str__": refuse, "__repr__": refuse},
    "str that exits": {"__str__": leave},
    "missing attributes": {"__getattr__": refuse},
    "notes": {"__notes__": property(refuse)},
    "cause": {"__cause__": property(refuse)},
    "truth": {"__bool__": refuse},
    "equality": {"__eq__": refuse, "__hash__": refuse},
}
hostile = pytest.mark.parametrize(
    "error", [type("Odd", (Exception,), members) for members in HOSTILE.values()], ids=HOSTILE
)


@hostile
@pytest.mark.parametrize("threaded", [False, True], ids=["async", "def"])
async def test_any_error_of_a_tool_is_recorded(error, threaded):
    def fail() -> None:
        raise error

    async def fail_async() -> None:
        raise error

    for effect, code in [("read", "tool_failed"), ("write", "unknown_outcome")]:
        made = tool(effect=effect, retry=Retry(2, backoff=0))(fail if threaded else fail_async)
        async with running(lambda ctx, made=made: ctx.call(made)) as run:
            assert (await idle(run)).reason.code == code


@hostile
async def test_any_error_of_a_step_is_recorded(error):
    async def fail(ctx):
        raise error

    async with running(fail) as run:
        snapshot = await idle(run)
        assert (snapshot.reason.code, snapshot.error.type) == ("crashed", "Odd")


@pytest.fixture
def stubborn():
    """Makes a tool that catches each cancellation until the latch is opened. `cut` is set by the first."""
    latch, cut = Latch(), asyncio.Event()

    def make(effect):
        @tool(effect=effect, timeout=60)
        async def stubborn() -> str:
            while True:
                try:
                    await latch()
                    return "late"
                except asyncio.CancelledError:
                    cut.set()

        return stubborn

    yield make, latch, cut
    latch.open()


@pytest.mark.parametrize(("cause", "status"), [("timeout", "failed"), ("cancel", "cancelled")])
async def test_a_read_that_swallows_its_cancellation_is_left_behind(stubborn, clock, cause, status):
    make, latch, cut = stubborn
    read = make("read")
    async with running(lambda ctx: ctx.call(read), clock=clock) as run:
        await latch.reached()
        clock.advance(60) if cause == "timeout" else await run.cancel()
        await cut.wait()
        clock.advance(10)
        assert (await idle(run)).status == status
        latch.open()


async def test_a_write_that_swallows_its_cancellation_is_overdue_and_then_recorded(stubborn, clock):
    make, latch, cut = stubborn
    write = make("write")
    async with running(lambda ctx: ctx.call(write), clock=clock) as run:
        await latch.reached()
        clock.advance(60)
        await cut.wait()
        clock.advance(10)
        assert (await idle(run)).reason.code == "overdue"
        latch.open()
        assert await result(run) == "late"


# A runtime in the wrong place

FORK = """
import asyncio, os, signal, sys
from support.runs import agent_of, runtime_of, waiting

async def in_the_child(runtime, run):
    for call in (runtime.list, run.snapshot, run.cancel, run.result, lambda: memory.get("a", "b")):
        try:
            await call()
        except RuntimeError as error:
            print(error, flush=True)
    await runtime.__aexit__(None, None, None)

def fork(*arguments):
    if not (child := os.fork()):
        signal.alarm(10)
        asyncio.run(in_the_child(*arguments))
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

async def main():
    global memory
    async with runtime_of(agent := agent_of(lambda ctx: ctx.receive("go")), database=sys.argv[1]) as runtime:
        run, memory = await waiting(runtime, agent), runtime.memory
        await asyncio.to_thread(fork, runtime, run)
        await run.send("go", "the parent is unharmed")
        print(await run.result(10))

asyncio.run(main())
"""


def test_a_runtime_that_is_used_after_a_fork_says_so(database):
    *refusals, last = run_python("-c", FORK, database).stdout.splitlines()
    assert ["does not survive a fork" in line for line in refusals] == [True] * 5
    assert last == "the parent is unharmed"


@pytest.mark.parametrize("verb", ["cancel", "result", "events"])
async def test_a_runtime_that_is_used_from_another_loop_says_so(database, verb):
    async with running(lambda ctx: ctx.receive("go"), database) as run:
        await idle(run)
        call = seen(run, "run.completed") if verb == "events" else getattr(run, verb)()
        with pytest.raises(RuntimeError, match="use a SyncRuntime"):
            await asyncio.to_thread(asyncio.run, call)
        await run.send("go", 1)
        assert await result(run) == 1
