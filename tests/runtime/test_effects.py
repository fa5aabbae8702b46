"""The ledger: what each class of effect does when its outcome is known, and when it is not."""

import asyncio
import gc
import threading

import anyio.to_thread
import pytest

from perdure import (
    Call,
    Conflict,
    InvalidValue,
    NotApplied,
    NotFound,
    Retry,
    RunCancelled,
    RunFailed,
    Runtime,
    ToolFailed,
    tool,
)
from support.runs import Latch, agent_of, forever, kinds, result_of, running, seen

AT_ONCE = Retry(3, backoff=0)


def calling(the_tool, *arguments):
    return lambda ctx: ctx.call(the_tool, *arguments)


async def test_the_intent_is_on_disk_before_a_write_starts_and_the_ledger_keeps_the_rest(database):
    @tool(version=3)
    async def pay(call: Call, order: str, cents: int = 5) -> dict:
        async with Runtime(database) as other:
            [during] = await (await other.get(call.run_id)).effects()
        call.record(external_id="re_1", policy="v2")
        return {"status": during.status, "key": call.idempotency_key, "deps": call.deps}

    async with running(calling(pay, "o-1"), database, deps="bank") as run:
        result = await run.result()
        [effect] = await run.effects()
    assert result == effect.result == {"status": "started", "key": effect.id, "deps": "bank"}
    assert (effect.tool, effect.tool_version, effect.arguments) == ("pay", "3", {"order": "o-1", "cents": 5})
    assert (effect.status, effect.attempts, effect.external_id) == ("succeeded", 1, "re_1")
    assert effect.versions == {"policy": "v2"}
    assert effect.started_at <= effect.ended_at


async def test_keys_differ_between_databases_whose_runs_have_the_same_id():
    @tool
    async def key(call: Call) -> str:
        return call.idempotency_key

    assert await result_of(calling(key)) != await result_of(calling(key))


async def test_a_failed_read_raises_the_same_live_and_on_re_entry():
    tries, caught = [], []

    @tool(effect="read")
    async def look() -> None:
        tries.append(1)
        raise KeyError("gone")

    async def body(ctx):
        try:
            await ctx.call(look)
        except ToolFailed as failed:
            caught.append((failed.tool, failed.type, failed.message))
        if len(caught) == 1:
            raise OSError("once")

    await result_of(body)
    assert (caught, tries) == ([("look", "KeyError", "'gone'")] * 2, [1])


async def test_a_failure_that_escapes_fails_the_run_without_a_restart():
    @tool
    async def pay() -> None:
        raise NotApplied("card declined")

    async with running(calling(pay)) as run:
        with pytest.raises(RunFailed, match="card declined"):
            await run.result()
        snapshot = await run.snapshot()
        assert (snapshot.reason.code, snapshot.restarts) == ("tool_failed", 0)


@pytest.mark.parametrize(("error", "attempts"), [(OSError, [1, 2, 3]), (KeyError, [1])])
async def test_retry_covers_only_the_errors_that_it_names(error, attempts):
    made = []

    @tool(effect="read", retry=Retry(3, on=OSError, backoff=0))
    async def look(call: Call) -> None:
        made.append(call.attempt)
        raise error

    with pytest.raises(RunFailed):
        await result_of(calling(look))
    assert made == attempts


async def test_a_retry_honours_retry_after_and_survives_a_restart(database, clock):
    made, began = [], clock.now()

    @tool(retry=Retry(2, backoff=1))
    async def pay(call: Call) -> None:
        made.append((call.attempt, clock.now() - began))
        raise NotApplied("busy", retry_after=3600)

    async with running(calling(pay), database, clock=clock) as run:
        assert (await run.wait_idle()).reason.code == "retry"
    clock.advance(3599)
    async with running(calling(pay), database, clock=clock) as run:
        await run.wait_idle()
        clock.advance(1)
        with pytest.raises(RunFailed, match="busy"):
            await run.result()
    assert made == [(1, 0), (2, 3600)]


async def test_an_idempotent_call_runs_again_with_the_same_key_then_parks():
    keys = []

    @tool(effect="idempotent", retry=AT_ONCE)
    async def put(call: Call) -> None:
        keys.append(call.idempotency_key)
        raise ConnectionError

    async with running(calling(put)) as run:
        snapshot = await run.wait_idle()
        [effect] = await run.effects()
    assert (snapshot.status, effect.status, keys) == ("needs_attention", "unknown", [effect.id] * 3)


async def test_not_applied_does_not_clear_the_doubt_that_an_earlier_attempt_left():
    @tool(effect="idempotent", retry=Retry(2, backoff=0))
    async def put(call: Call) -> None:
        raise ConnectionError if call.attempt == 1 else NotApplied

    async with running(calling(put)) as run:
        assert (await run.wait_idle()).status == "needs_attention"
        assert [effect.status for effect in await run.effects()] == ["unknown"]


@pytest.fixture
def doubtful():
    """A write whose first attempt raises, a step that would catch any error, and what they did."""
    attempts = []

    @tool(retry=AT_ONCE, settle=10)
    async def pay(call: Call, cents: int) -> str:
        attempts.append(call.idempotency_key)
        if len(attempts) == 1:
            raise ConnectionResetError
        return "second"

    async def body(ctx):
        try:
            return await ctx.call(pay, 5)
        except Exception as error:
            return f"saw {error!r}"

    return pay, body, attempts


async def test_a_write_that_raises_parks_until_it_is_resolved(database, doubtful):
    _, body, attempts = doubtful
    async with running(body, database) as run:
        snapshot = await run.wait_idle()
        [effect] = await run.effects()
        assert (snapshot.status, snapshot.reason.code) == ("needs_attention", "unknown_outcome")
        assert effect.id in snapshot.reason.message
        await run.redrive()
        assert (await run.wait_idle()).status == "needs_attention"
        await run.resolve(effect.id, result="found by hand")
        assert (await run.result(), len(attempts)) == ("found by hand", 1)


async def test_a_new_worker_that_cannot_help_a_parked_run_leaves_it_as_it_was(database, doubtful, clock):
    async with running(agent := agent_of(doubtful[1]), database, clock=clock) as run:
        before = await run.wait_idle()
    clock.advance(3600)
    async with running(agent, database, clock=clock) as run:
        assert await run.wait_idle() == before


async def test_a_write_whose_tool_is_missing_or_unclear_parks_the_run(path):
    def define():
        @tool(name="defined_nowhere_else")
        async def wire() -> str:
            raise ConnectionResetError

        return wire

    async def reason(body):
        async with running(body, path) as run:
            return (await run.wait_idle()).reason.code

    async def calls_it(ctx):
        return await ctx.call(tools[-1])

    async def does_not(ctx):
        pass

    tools = [define()]
    assert await reason(calls_it) == "unknown_outcome"
    tools.clear()
    gc.collect()  # Now the process has no tool of that name.
    assert await reason(does_not) == "tool_missing"
    tools += [define(), define()]
    assert await reason(does_not) == "tool_ambiguous"
    tools[-1].reconcile(lambda: "found")
    assert await reason(calls_it) == "done"


async def test_a_write_resolved_as_not_applied_runs_again_with_the_same_key(database, doubtful):
    _, body, attempts = doubtful
    async with running(body, database) as run:
        await run.wait_idle()
        await run.resolve(attempts[0], applied=False)
        assert (await run.result(), attempts[1:]) == ("second", attempts[:1])


async def test_a_bad_resolve_is_refused_and_changes_nothing(doubtful):
    _, body, attempts = doubtful
    async with running(body) as run:
        before = await run.wait_idle()
        for error, effect_id, how in [
            (NotFound, "nonsense", {"result": "x"}),
            (InvalidValue, attempts[0], {}),
            (InvalidValue, attempts[0], {"result": 5}),
            (InvalidValue, attempts[0], {"result": "x", "applied": False}),
        ]:
            with pytest.raises(error):
                await run.resolve(effect_id, **how)
        assert await run.snapshot() == before
        await run.resolve(attempts[0], result="x")
        await run.result()
        with pytest.raises(Conflict):
            await run.resolve(attempts[0], applied=False)


async def test_an_ended_runs_write_can_be_resolved(doubtful):
    _, body, attempts = doubtful
    async with running(body) as run:
        await run.wait_idle()
        await run.cancel()
        await run.resolve(attempts[0], result="landed")
        assert (await run.wait_idle()).status == "cancelled"
        assert [(e.status, e.result) for e in await run.effects()] == [("succeeded", "landed")]


async def test_reconcile_gets_the_arguments_and_the_key(doubtful):
    pay, body, attempts = doubtful

    @pay.reconcile
    async def find(call: Call, cents: int) -> str:
        return f"{cents} under {call.idempotency_key}"

    assert await result_of(body) == f"5 under {attempts[0]}"
    assert len(attempts) == 1


@pytest.mark.parametrize(("lands_late", "result", "sent"), [(True, "late", 1), (False, "second", 2)])
async def test_not_found_is_believed_only_after_settle(doubtful, clock, lands_late, result, sent):
    (pay, body, attempts), landed = doubtful, []

    @pay.reconcile
    async def find(cents: int) -> str:
        if not landed:
            raise NotApplied
        return "late"

    async with running(body, clock=clock) as run:
        await seen(run, "effect.checked")
        landed += [True] * lands_late
        assert len(attempts) == 1
        clock.advance(10)
        assert (await run.result(), len(attempts)) == (result, sent)


async def test_a_reconcile_that_keeps_failing_parks_the_run(doubtful, clock):
    pay, body, attempts = doubtful

    @pay.reconcile
    async def find(cents: int) -> str:
        raise OSError("the bank is down")

    async with running(body, clock=clock) as run:
        for count in (1, 2):
            await seen(run, "effect.checked", count)
            clock.advance(5)
        reason = (await run.wait_idle()).reason
    assert (reason.code, len(attempts)) == ("reconcile_failed", 1)
    assert "the bank is down" in reason.message


@pytest.mark.parametrize("nothing", [None, False])
async def test_a_reconcile_that_returns_nothing_does_not_pass_for_a_payment(doubtful, clock, nothing):
    pay, body, _ = doubtful
    pay.reconcile(lambda: nothing)
    async with running(body, clock=clock) as run:
        assert "Raise NotApplied" in (await seen(run, "effect.checked")).data["error"]["message"]
        assert [effect.status for effect in await run.effects()] == ["unknown"]


@pytest.mark.parametrize("way_out", ["found", "not applied", "cancel", "not applied, then cancel"])
async def test_a_reconcile_that_hangs_can_be_got_out_of(doubtful, way_out):
    (pay, body, attempts), latch = doubtful, Latch()

    @pay.reconcile
    async def find() -> str:
        await latch()

    async with running(body) as run:
        await latch.reached()
        if "," in way_out:
            await run.pause()
        if way_out != "cancel":
            await run.resolve(attempts[0], **({"result": "x"} if way_out == "found" else {"applied": False}))
        if "cancel" in way_out:
            await run.cancel()
            with pytest.raises(RunCancelled):
                await run.result()
        else:
            assert await run.result() == ("x" if way_out == "found" else "second")


async def test_a_thread_that_never_returns_can_be_resolved(clock):
    began, release = threading.Event(), threading.Event()

    @tool(timeout=30)
    def stuck() -> str:
        began.set()
        release.wait(60)

    async with running(calling(stuck), clock=clock) as run:
        await asyncio.to_thread(began.wait)
        clock.advance(30)
        assert (await run.wait_idle()).reason.code == "overdue"
        await run.resolve((await run.effects())[0].id, result="seen at the bank")
        assert await run.result() == "seen at the bank"
        release.set()


@pytest.mark.parametrize(("effect", "status"), [("read", "failed"), ("write", "unknown")])
async def test_a_timeout_fails_a_read_and_leaves_a_write_unknown(clock, effect, status):
    latch = Latch()
    slow = tool(effect=effect, timeout=30, name="slow")(latch.__call__)
    async with running(calling(slow), clock=clock) as run:
        await latch.reached()
        clock.advance(30)
        await run.wait_idle()
        assert [(e.status, e.error.type) for e in await run.effects()] == [(status, "TimeoutError")]


def in_executor(function):
    return asyncio.get_running_loop().run_in_executor(None, function)


def in_task(function):
    return asyncio.create_task(asyncio.to_thread(function))


def with_deadline(function):
    return asyncio.wait_for(in_executor(function), 60)


async def gathered(function):
    return (await asyncio.gather(asyncio.to_thread(function), asyncio.sleep(0)))[0]


@pytest.mark.parametrize(
    "to_thread",
    [None, asyncio.to_thread, anyio.to_thread.run_sync, in_executor, in_task, with_deadline, gathered],
)
async def test_a_thread_that_outlives_its_timeout_has_its_late_result_recorded(clock, to_thread):
    began, release, looked = threading.Event(), threading.Event(), []

    def blocking() -> str:
        began.set()
        release.wait(20)
        return "late"

    async def wrapped() -> str:
        return await to_thread(blocking)

    slow = tool(timeout=30, settle=0)(wrapped if to_thread else blocking)

    @slow.reconcile
    async def find() -> str:
        looked.append(True)
        raise NotApplied

    async with running(calling(slow), clock=clock) as run:
        await asyncio.to_thread(began.wait)
        clock.advance(3600)
        stuck = await seen(run, "effect.stuck")
        with pytest.raises(Conflict, match="still running"):
            await run.resolve(stuck.data["id"], applied=False)
        release.set()
        assert (await run.result(), looked) == ("late", [])


@pytest.mark.parametrize("returned", [object(), float("nan"), "\ud800", 5])
async def test_a_result_that_cannot_be_stored_never_runs_the_write_again(database, returned):
    attempts = []

    @tool(retry=AT_ONCE)
    async def pay(call: Call) -> str:
        attempts.append(call.idempotency_key)
        return returned

    async with running(calling(pay), database) as run:
        with pytest.raises(RunFailed, match="did happen"):
            await run.result()
        await run.redrive()
        assert (await run.wait_idle()).status == "failed"
        await run.resolve(attempts[0], result="by hand")
        await run.redrive()
        assert (await run.result(), len(attempts)) == ("by hand", 1)


async def test_odd_text_in_an_error_is_kept(database):
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    @tool(effect="read")
    async def look(odd: bool) -> None:
        raise ValueError("a\0b\ud800") if odd else Unprintable()

    async def body(ctx):
        failures = await asyncio.gather(ctx.call(look, True), ctx.call(look, False), return_exceptions=True)
        return [failed.message for failed in failures]

    assert await result_of(body, database) == ["a\\x00b\\ud800", "(its message could not be printed)"]


async def test_a_large_value_is_stored_once_and_comes_back_as_its_type(path):
    @tool(effect="read")
    async def fetch(page: int) -> bytes:
        return bytes(range(256)) * 4000

    async def body(ctx):
        return {type(await ctx.call(fetch, page)).__name__ for page in range(10)}.pop()

    assert await result_of(body, path) == "bytes"
    assert path.stat().st_size < 2_000_000


@pytest.mark.parametrize(("write_between", "prices"), [(False, [1, 2]), (True, [1, 1])])
async def test_a_fresh_read_is_fetched_again_unless_a_write_came_after_it(write_between, prices):
    got, market = [], iter([1, 2])

    @tool(effect="read", fresh=True)
    async def price() -> int:
        return next(market)

    @tool
    async def buy() -> None: ...

    async def body(ctx):
        got.append(await ctx.call(price))
        if write_between:
            await ctx.call(buy)
        if len(got) == 1:
            raise OSError("once")

    await result_of(body)
    assert got == prices


async def test_a_step_that_cancels_its_own_write_cannot_cut_it_short():
    latch, finished = Latch(), []

    @tool
    async def pay() -> None:
        await latch()
        finished.append(True)

    @tool(effect="read")
    async def hang() -> None:
        await forever()

    async def body(ctx):
        calls = [asyncio.create_task(ctx.call(each)) for each in (pay, hang)]
        await latch.reached()
        for call in calls:
            call.cancel()

    async with running(body) as run:
        await seen(run, "effect.deferred")
        latch.open()
        await run.result()
        assert (finished, (await kinds(run)).count("effect.succeeded")) == ([True], 1)
