import asyncio
import itertools
import re
import uuid
from dataclasses import dataclass, field
from datetime import timedelta

import pytest

from perdure import ApprovalDenied, Call, InvalidValue, Limit, NotApplied, Retry, Run, ToolFailed, tool
from perdure.core import timing
from perdure.testing import answer, approve, crash_test, deny, send
from support.runs import Box, agent_of, forever


@dataclass
class Bank:
    payments: list = field(default_factory=list)


async def pay(call: Call, cents: int, memo: str = "") -> str:
    call.deps.payments.append((cents, memo, call.idempotency_key))
    return f"paid {cents}"


async def find(call: Call, cents: int) -> str:
    if not any(key == call.idempotency_key for *_, key in call.deps.payments):
        raise NotApplied
    return f"paid {cents}"


def payment(reconcile=find, **options):
    made = tool(**options)(pay)
    if reconcile:
        made.reconcile(reconcile)
    return made


def paying(payment):
    return agent_of(lambda ctx: ctx.call(payment, 5))


async def complaint(agent, **options):
    with pytest.raises(AssertionError) as caught:
        await crash_test(agent, Box(), options.pop("deps", Bank), **options)
    return str(caught.value)


async def test_a_sound_agent_is_crashed_before_and_after_every_commit():
    banks = []
    report = await crash_test(paying(payment()), Box(), lambda: banks.append(Bank()) or banks[-1])
    commits = ["run.started", "effect.started pay", "effect.succeeded pay", "step.completed only"]
    assert report.points == [f"{when} {commit}" for commit in commits for when in ("before", "after")]
    assert (report.parked, str(report)) == ([], "Safe at 8 crash points.")
    assert [len(bank.payments) for bank in banks] == [1] * 10


async def test_it_catches_a_write_declared_as_a_read():
    said = await complaint(paying(payment(None, effect="read")))
    assert "not safe against a crash before effect.succeeded pay." in said
    assert "world.payments holds [5, '', '<id>']: twice, but once in the clean run" in said


async def test_it_catches_a_side_effect_in_bare_step_code():
    async def body(ctx):
        ctx.deps.payments.append("bare")

    said = await complaint(agent_of(body))
    assert "before step.completed only" in said
    assert "world.payments holds 'bare': twice" in said


async def test_it_catches_uuid4_in_a_writes_arguments(monkeypatch):
    monkeypatch.setattr(timing, "DIVERGENCE_SECONDS", 0.05)
    write = payment()
    said = await complaint(agent_of(lambda ctx: ctx.call(write, 5, str(uuid.uuid4()))))
    assert "has diverged" in said
    assert "ctx.uuid()" in said


async def test_recorded_ids_and_times_may_differ_between_runs():
    write = payment()

    async def body(ctx):
        ctx.state.value = memo = f"{ctx.uuid()} {ctx.uuid().hex} {ctx.now()}"
        return [memo, await ctx.call(write, 5, memo)]

    assert (await crash_test(agent_of(body), Box(), Bank)).points


async def never_finds(call: Call, cents: int) -> str:
    raise NotApplied


async def always_finds(call: Call, cents: int) -> str:
    return f"paid {cents}"


async def finds_another_result(call: Call, cents: int) -> str:
    return (await find(call, cents)).upper()


@pytest.mark.parametrize(
    ("reconcile", "point", "problem"),
    [
        (never_finds, "before effect.succeeded pay", "pay landed twice"),
        (always_finds, "after effect.started pay", "pay never went out"),
        (finds_another_result, "before effect.succeeded pay", "result = 'PAID 5': once, but absent"),
    ],
)
async def test_it_catches_a_wrong_reconcile_even_with_no_view_of_the_world(reconcile, point, problem):
    said = await complaint(paying(payment(reconcile)), world=lambda bank: None)
    assert f"a crash {point}." in said
    assert problem in said


async def test_it_catches_an_idempotent_call_whose_destination_keeps_duplicates():
    assert "twice" in await complaint(paying(payment(None, effect="idempotent")))


async def test_the_failing_point_can_be_run_alone():
    agent = paying(payment(never_finds))
    said = await complaint(agent)
    point = re.search(r"pass at='(.*)'", said)[1]
    assert await complaint(agent, at=point) == said
    assert (await crash_test(agent, Box(), Bank, at="after run.started")).points == ["after run.started"]
    with pytest.raises(ValueError, match=r"Did you mean 'after effect.started pay'"):
        await crash_test(agent, Box(), Bank, at="after effect.started pai")


async def test_a_write_with_no_reconcile_is_settled_as_an_operator_would_and_listed():
    report = await crash_test(
        paying(payment(None)), Box(), Bank, check=lambda run, bank: len(bank.payments) == 1
    )
    assert report.parked == ["after effect.started pay", "before effect.succeeded pay"]
    assert "Needs a person after a crash before effect.succeeded pay." in str(report)


async def test_a_write_that_the_crash_cuts_short_is_left_parked():
    write, released = payment(), {}

    @tool
    async def slow(call: Call) -> None:
        await released.setdefault(call.idempotency_key, asyncio.Event()).wait()

    async def body(ctx):
        waiting = asyncio.create_task(ctx.call(slow))
        await ctx.call(write, 5)
        for event in released.values():
            event.set()
        await waiting

    at = "before effect.succeeded pay"
    assert (await crash_test(agent_of(body), Box(), Bank, at=at)).parked == [at]


async def test_a_script_plays_the_people_and_a_week_passes():
    gated, seen = payment(approval=True), []

    async def body(ctx):
        story = [await ctx.call(gated, 5)]
        with pytest.raises(ApprovalDenied):
            await ctx.call(gated, 6)
        story += [await ctx.ask("How many?", int), await ctx.receive("go")]
        with pytest.raises(TimeoutError):
            await ctx.receive("late", timeout=timedelta(days=1))
        await ctx.sleep(timedelta(weeks=1))
        return story

    async def check(run, bank):
        seen.append(await run.result())

    script = [approve(arguments={"cents": 4}), deny(), answer(3), send("go", "now"), 90000, send("late")]
    report = await crash_test(agent_of(body), Box(), Bank, script=script, check=check, max_points=15)
    assert len(set(report.points)) == 15
    assert seen == [["paid 4", 3, "now"]] * (15 + 2)


@pytest.mark.slow
async def test_children_limits_and_retries():
    write = payment(limit=Limit(1, per=5))
    child = agent_of(lambda ctx: ctx.call(write, ctx.state.value), "child")

    @tool(effect="read", retry=Retry(2, backoff=8))
    def busy() -> None:
        raise ConnectionError

    async def body(ctx):
        with pytest.raises(ToolFailed):
            await ctx.call(busy)
        return await ctx.map(child, [Box(1), Box(2)])

    report = await crash_test(agent_of(body), Box(), Bank, agents=[child])
    assert {"after child.spawned", "before effect.succeeded pay #2"} <= {*report.points}


async def test_a_world_in_files_is_compared_by_what_they_hold(tmp_path):
    folders = (tmp_path / str(n) for n in itertools.count())

    async def deps():
        (folder := next(folders)).mkdir()
        return folder

    @tool(effect="read")
    def log(call: Call) -> None:
        with (call.deps / "log.txt").open("a") as file:
            print("a line", file=file)

    said = await complaint(agent_of(lambda ctx: ctx.call(log)), deps=deps)
    assert "world['log.txt'] holds 'a line': twice" in said


async def test_the_users_check_runs_after_each_crash():
    async def check(run, bank):
        assert (await run.effects())[0].attempts == 1, "it was tried again"

    said = await complaint(paying(payment()), check=check)
    assert "after effect.started pay" in said
    assert "it was tried again" in said
    assert "returned False" in await complaint(paying(payment()), check=lambda run, bank: False)


async def test_a_clean_run_that_does_not_end_as_expected_proves_nothing():
    gated = paying(payment(approval=True))
    said = await complaint(gated)
    assert "with no crash at all" in said
    assert "waiting_for_human" in said
    assert "expects an open question" in await complaint(gated, script=[answer(1)])
    assert "is failed. pay failed with AttributeError" in await complaint(
        paying(payment(None, effect="read")), deps=None
    )
    assert (await crash_test(gated, Box(), Bank, expect="waiting_for_human")).points


async def test_what_varies_by_itself_is_not_blamed_on_a_crash():
    shared = Bank()
    said = await complaint(paying(payment()), deps=lambda: shared)
    assert said.startswith("Two runs of agent 'agent' differ with no crash at all.")


async def test_a_run_that_hangs_fails_in_time():
    assert "did not settle within 0.2 s" in await complaint(agent_of(lambda ctx: forever()), timeout=0.2)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"deps": Bank()}, TypeError, "afresh for each run"),
        ({"agent": "agent"}, TypeError, "takes an Agent"),
        ({"state": 5}, InvalidValue, "must be a Box"),
        ({"script": [approve]}, TypeError, "with its parentheses"),
        ({"script": ["approve"]}, TypeError, "cues such as approve"),
        ({"script": [-1]}, ValueError, "not negative"),
        ({"max_points": 0}, ValueError, "1 or more"),
        ({"expect": "done"}, ValueError, "'done'"),
    ],
)
async def test_bad_input_is_refused(options, error, words):
    with pytest.raises(error, match=words):
        await crash_test(**{"agent": paying(payment()), "state": Box()} | options)


@pytest.mark.parametrize(("verb", "cue"), [("approve", approve()), ("deny", deny()), ("answer", answer("a"))])
async def test_a_cue_skips_a_request_that_its_first_decision_has_closed(monkeypatch, verb, cue):
    decide, guarded = getattr(Run, verb), tool(pay, approval=True)

    async def decide_slowly(run, *arguments, **options):
        await decide(run, *arguments, **options)
        await run.wait_idle()

    async def either(ctx):
        asks = [ctx.ask(f"{n}?") if verb == "answer" else ctx.call(guarded, n) for n in (1, 2)]
        tasks = [asyncio.ensure_future(ask) for ask in asks]
        [first], [other] = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        other.cancel()
        return first.exception() is None

    def check(run, bank):
        assert len(bank.payments) == (verb == "approve")

    monkeypatch.setattr(Run, verb, decide_slowly)
    await crash_test(agent_of(either), {}, Bank, script=[cue], check=check, at="before run.started")
