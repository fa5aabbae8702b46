"""A write that is made once for a business key."""

import asyncio

import pytest

from perdure import (
    ApprovalDenied,
    Call,
    Limit,
    NotApplied,
    Retention,
    Retry,
    RunFailed,
    ToolFailed,
    current_context,
    tool,
    workflow,
)
from perdure.testing import approve, crash_test
from perdure_storage.transfer import copy
from service.kit import Desk, grows, nothing_is_held, rests, results
from support.postgres import fresh_database
from support.runs import agent_of, result, runtime_of

LARGE = "." * 20_000


def ticket_with(**options):
    """A workflow that refunds an order. The desk may be given the errors that its next calls raise."""

    @tool(once=lambda order: order, **options)
    async def refund(call: Call, order: str, cents: int) -> str:
        receipt = await call.deps.serve(f"{order} {cents}")
        for error in getattr(call.deps, "errors", ()):
            raise error
        return receipt + LARGE

    @refund.compensate
    async def take_back(call: Call, result: str, order: str, cents: int) -> None:
        await call.deps.serve(f"undo {order}")

    @workflow
    async def ticket(order: str = "o1", cents: int = 5, linger: bool = False) -> str:
        try:
            said = (await refund(order, cents)).removesuffix(LARGE)
        except (ToolFailed, ApprovalDenied) as error:
            said = f"{type(error).__name__}: {error}"
        if linger:
            await current_context().receive("go")
        return said

    return ticket, refund


async def decide(run, verb="approve", **options):
    await rests(run, "approval")
    await getattr(run, verb)((await run.pending())[0].id, **options)


async def test_the_first_call_holds_the_key_and_the_others_wait_on_disk_for_its_result(database):
    (ticket, _), desk = ticket_with(), Desk("o1 5")
    options = {"database": database, "deps": desk}
    async with runtime_of(ticket, **options) as a, runtime_of(ticket, **options) as b:
        first = await a.start(ticket.bind())
        await grows(desk.calls, 1)
        same, other = await b.start(ticket.bind()), await b.start(ticket.bind(cents=6))
        assert "refund" in await rests(same, "once")
        await rests(other, "once")
        assert await result(await b.start(ticket.bind("o2"))) == "o2 5"
        desk.let_go("o1 5")
        assert await results([first, same, await a.start(ticket.bind())]) == ["o1 5"] * 3
        assert "other arguments" in await result(other)
        [made], [reused] = await first.effects(), await same.effects()
        assert (reused.reused_from, reused.attempts, made.reused_from) == (made.id, 0, None)
        await first.delete()
        assert (await same.effects())[0].result == "o1 5" + LARGE
        assert (await a.doctor()).ok
        await nothing_is_held(a)
    assert desk.calls == ["o1 5", "o2 5"]


async def test_calls_that_race_in_one_run_and_on_several_workers_write_once(database):
    (_, refund), desk = ticket_with(limit=Limit(concurrent=1, shared="bank")), Desk()
    agent = agent_of(lambda ctx: asyncio.gather(*(refund(order, 5) for order in ctx.state.value)))
    options = {"database": database, "deps": desk}
    async with runtime_of(agent, **options) as a, runtime_of(agent, **options) as b:
        orders = ["abca", "cbab", "bcac", "acbb"]
        runs = await asyncio.gather(*((a, b)[n % 2].start(agent, {"value": o}) for n, o in enumerate(orders)))
        assert ["".join(said[0] for said in each) for each in await results(runs)] == orders
        await nothing_is_held(a)
    assert sorted(desk.calls) == ["a 5", "b 5", "c 5"]


async def test_a_write_that_did_not_happen_frees_the_key(database):
    (ticket, _), desk = ticket_with(), Desk("o1 5")
    desk.errors = iter([NotApplied("refused")])
    async with runtime_of(ticket, database=database, deps=desk) as runtime:
        first = await runtime.start(ticket.bind())
        await grows(desk.calls, 1)
        await rests(second := await runtime.start(ticket.bind(cents=6)), "once")
        desk.let_go("o1 5")
        assert ("refused" in await result(first), await result(second)) == (True, "o1 6")


@pytest.mark.parametrize("applied", [True, False])
async def test_an_unknown_outcome_holds_the_key_even_after_a_cancel(database, applied):
    (ticket, _), desk = ticket_with(settle=0), Desk()
    desk.errors = iter([ConnectionError()])
    async with runtime_of(ticket, database=database, deps=desk) as runtime:
        await rests(first := await runtime.start(ticket.bind()), "unknown_outcome")
        await first.cancel()
        await rests(second := await runtime.start(ticket.bind()), "once")
        verdict = {"result": "by hand"} if applied else {"applied": False}
        await first.resolve((await first.effects())[0].id, **verdict)
        assert await result(second) == ("by hand" if applied else "o1 5")
    assert len(desk.calls) == 2 - applied


async def test_a_write_that_a_person_finds_after_it_was_given_up_takes_its_key_back(database):
    (ticket, refund), desk = ticket_with(settle=0, retry=Retry(1)), Desk()
    desk.errors = iter([ConnectionError()])

    @refund.reconcile
    async def never_finds(order: str, cents: int) -> str:
        raise NotApplied

    async with runtime_of(ticket, database=database, deps=desk) as runtime:
        await rests(first := await runtime.start(ticket.bind()), "attempts_exhausted")
        await first.resolve((await first.effects())[0].id, result="by hand")
        assert await results([first, await runtime.start(ticket.bind())]) == ["by hand"] * 2
    assert len(desk.calls) == 1


@pytest.mark.parametrize("command", ["pause", "cancel", "interrupt"])
async def test_a_holder_that_is_stopped_before_it_sends_leaves_the_key(database, clock, command):
    (ticket, _), desk = ticket_with(limit=Limit(1, per=60, shared="bank")), Desk()
    async with runtime_of(ticket, database=database, deps=desk, clock=clock) as runtime:
        await result(await runtime.start(ticket.bind("o0")))
        await rests(first := await runtime.start(ticket.bind()), "limit")
        await rests(second := await runtime.start(ticket.bind()), "once")
        await getattr(first, command)()
        await rests(second, "limit")
        clock.advance(60)
        assert await result(second) == "o1 5"
        if command != "cancel":
            await first.resume()
            assert await result(first) == "o1 5"
        await nothing_is_held(runtime)
    assert desk.calls == ["o0 5", "o1 5"]


async def test_nobody_approves_a_write_that_has_been_made_and_a_denial_takes_no_key(database):
    (ticket, _), desk = ticket_with(approval=True), Desk()
    async with runtime_of(ticket, database=database, deps=desk) as runtime:
        denied, approved, open_ = [await runtime.start(ticket.bind()) for _ in range(3)]
        await rests(open_, "approval")
        await decide(denied, "deny")
        assert "ApprovalDenied" in await result(denied)
        await decide(approved)
        assert await results([approved, open_, await runtime.start(ticket.bind())]) == ["o1 5"] * 3
        assert await runtime.pending() == []
    assert desk.calls == ["o1 5"]


async def test_the_key_comes_from_the_arguments_as_edited(database):
    (ticket, _), desk = ticket_with(approval=True), Desk()
    async with runtime_of(ticket, database=database, deps=desk) as runtime:
        said = []
        for order, edit in [("o1", {"order": "o2"}), ("o1", {"order": "o2"}), ("o1", {"cents": 4})]:
            await decide(run := await runtime.start(ticket.bind(order)), arguments=edit)
            said.append(await result(run))
        assert said == ["o2 5", "o2 5", "o1 4"]
        assert await result(await runtime.start(ticket.bind("o2"))) == "o2 5"
        assert "other arguments" in await result(await runtime.start(ticket.bind("o1")))
        await decide(run := await runtime.start(ticket.bind("o3")), arguments={"order": ""})
        assert "must give a key" in await result(run)
        await nothing_is_held(runtime)
    assert desk.calls == ["o2 5", "o1 4"]


async def test_only_its_maker_undoes_a_write_and_that_frees_the_key(database):
    (ticket, _), desk = ticket_with(), Desk()
    async with runtime_of(ticket, database=database, deps=desk) as runtime:
        await result(maker := await runtime.start(ticket.bind()))
        await rests(reuser := await runtime.start(ticket.bind(linger=True)), "signal")
        await result(await maker.fork(1, effects="repeat"))
        await reuser.rollback()
        assert desk.calls == ["o1 5"]
        await maker.rollback()
        await reuser.resume()
        await reuser.send("go")
        assert await result(reuser) == "o1 5"
    assert desk.calls == ["o1 5", "undo o1", "o1 5"]


async def test_a_key_outlives_its_result_and_its_run_until_the_tombstone_goes(database, clock):
    (ticket, _), desk = ticket_with(), Desk()
    async with runtime_of(ticket, database=database, deps=desk, clock=clock) as runtime:
        await result(await runtime.start(ticket.bind()))
        for retention in (Retention(payloads=1), Retention(runs=1), Retention(ids=1)):
            assert desk.calls == ["o1 5"]
            clock.advance(10)
            await runtime.prune(retention)
            said = await result(await runtime.start(ticket.bind()))
            assert said == "o1 5" if retention.ids else "has been pruned" in said
        assert (await runtime.doctor()).ok


async def test_a_key_is_a_hash_that_a_backup_and_a_copy_keep(path, tmp_path):
    (ticket, _), desk = ticket_with(), Desk()
    async with runtime_of(ticket, database=path, deps=desk) as runtime:
        await result(run := await runtime.start(ticket.bind("secret-order")))
        await result(await runtime.start(ticket.bind()))
        await run.delete()
        await runtime.backup(backup := tmp_path / "backup.db")
    assert b"secret-order" not in backup.read_bytes()
    with fresh_database() as url:
        await copy(path, url)
        for database in (backup, url):
            async with runtime_of(ticket, database=database, deps=desk) as runtime:
                assert await result(await runtime.start(ticket.bind())) == "o1 5"
                assert "pruned" in await result(await runtime.start(ticket.bind("secret-order")))
    assert len(desk.calls) == 2


@pytest.mark.slow
async def test_a_crash_at_any_commit_writes_once():
    _, refund = ticket_with(approval=True)

    @refund.reconcile
    async def find(call: Call, order: str, cents: int) -> str:
        if f"{order} {cents}" not in call.deps.calls:
            raise NotApplied
        return f"{order} {cents}{LARGE}"

    agent = agent_of(lambda ctx: asyncio.gather(refund("o1", 5), refund("o1", 5)))

    def check(run, desk):
        assert desk.calls == ["o1 5"]

    report = await crash_test(agent, {}, Desk, script=[approve()], check=check, world=lambda d: d.calls)
    assert (len(report.points) > 10, report.parked) == (True, [])


@pytest.mark.parametrize("key", [None, "", object()])
async def test_a_key_that_guards_nothing_stops_the_call(key):
    @tool(once=lambda: key)
    async def send(call: Call) -> None:
        call.deps.append("sent")

    agent, sent = agent_of(lambda ctx: send()), []
    async with runtime_of(agent, deps=sent) as runtime:
        with pytest.raises(RunFailed, match="once="):
            await result(await runtime.start(agent, {}))
    assert sent == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"once": "order"}, "plain function"),
        ({"once": asyncio.sleep}, "plain function"),
        ({"once": lambda invoice, year, line: invoice}, "parameters of its tool"),
        ({"once": lambda order: order, "effect": "read"}, "a read needs no guard"),
    ],
)
def test_a_bad_once_is_refused_when_it_is_given(options, message):
    async def refund(order: str) -> None: ...

    with pytest.raises((TypeError, ValueError), match=message):
        tool(**options)(refund)
