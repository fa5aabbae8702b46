"""`check(rehearse=True)` finds the waiting runs that a deploy would make diverge."""

import asyncio
import hashlib

import pytest

from history.kit import go, mail, make, peek, sign
from perdure import SyncRuntime, current_context, workflow
from perdure.ai import ModelAgent, ScriptedModel
from perdure.steps import finding
from support.runs import agent_of, idle, runtime_of, waiting


def doing(*actions, **options):
    """A workflow of these actions, each `(tool, what)` or a function of `ctx`."""

    @workflow(**options)
    async def job() -> None:
        for action in actions:
            await (action(current_context()) if callable(action) else action[0](action[1]))

    return job


def ask(question):
    return lambda ctx: ctx.ask(question)


def together(*calls):
    return lambda ctx: asyncio.gather(*(tool(what) for tool, what in calls))


async def stumble(ctx):
    raise KeyError("oops")


@pytest.fixture
def rehearsed(path, world):
    """The problem, if any, that `new` has with the run that `old` has left waiting."""

    async def rehearsed(old, new, then=None, state=None):
        async with runtime_of(old, database=path, deps=world) as runtime:
            await waiting(runtime, old, state, run_id="run")
        if then:
            async with runtime_of(database=path) as client:
                await then(await client.get("run"))

        def everything():
            return world.done(), list(world.reads), hashlib.sha256(path.read_bytes()).digest()

        before, runtime = everything(), runtime_of(new, database=path, deps=world)
        assert (await runtime.check()).ok
        report = await runtime.check(rehearse=True)
        assert (report.checked, everything()) == (1, before)
        return report.problems[0].reason if report.problems else None

    return rehearsed


A, B, SIGN = (make, "a"), (mail, "b"), (sign, "s")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([A, B, SIGN], [A, B, SIGN]),
        ([A, B, go], [B, A, go]),
        ([A, B, go], [together(A, B), go]),
        ([A, go], [A, (make, "new"), stumble]),
        ([(peek, "gone"), A, ask("Why?")], [A, ask("Why?")]),
        ([A, lambda ctx: ctx.sleep(100)], [A, lambda ctx: ctx.sleep(200)]),
        ([(peek, "nothing is owed"), go], [stumble]),
        ([(make.keyed("k"), "a"), B, go], [(make.keyed("k"), "other"), B, go]),
        ([(peek.keyed("k"), "a prompt"), A, go], [(peek.keyed("k"), "an edited prompt"), A, go]),
    ],
)
async def test_a_harmless_change_is_no_problem(rehearsed, old, new):
    assert await rehearsed(doing(*old), doing(*new)) is None


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ([A, go], [(make, "c"), go], 'It asks for make(what="c"), where the run asked for make(what="a").'),
        ([A, B, go], [A, go], 'It no longer asks for mail(what="b").'),
        ([A, go], [], 'It no longer asks for make(what="a").'),
        ([A, go], [B, A, go], 'It asks for mail(what="b"), where the run asked for make(what="a").'),
        ([A, go], [stumble], "It raises KeyError: 'oops'"),
        ([SIGN], [(sign, "t")], 'It asks for sign(what="t"), where the run asked for sign(what="s").'),
        ([(sign.keyed("k"), "s")], [(sign.keyed("k"), "t")], 'It asks for sign(what="t")'),
        ([SIGN], [], 'It no longer asks for sign(what="s").'),
        ([ask("Why?")], [ask("How?")], 'an answer to "How?", where the run asked for an answer to "Why?".'),
    ],
)
async def test_a_write_or_a_request_that_is_not_asked_for_again_diverges(rehearsed, old, new, message):
    reason = await rehearsed(doing(*old), doing(*new))
    assert reason.code == "diverges"
    assert message in reason.message


@pytest.mark.parametrize(("old", "new"), [([A, go], [(peek, "new"), A, go]), ([SIGN], [(mail, "new"), SIGN])])
async def test_what_lies_behind_an_unrecorded_call_cannot_be_vouched_for(rehearsed, old, new):
    reason = await rehearsed(doing(*old), doing(*new))
    assert reason.code == "may_diverge"
    assert '(what="new"), whose outcome is not recorded' in reason.message


async def test_a_step_that_hangs_is_given_up(rehearsed, monkeypatch):
    monkeypatch.setattr(finding, "REHEARSAL_SECONDS", 0.05)
    reason = await rehearsed(doing(A, go), doing(lambda ctx: asyncio.Event().wait(), A))
    assert (reason.code, "after 0.05 s" in reason.message) == ("may_diverge", True)


async def test_a_model_agent_may_have_its_instructions_edited(rehearsed):
    def release(instructions, *replies):
        return ModelAgent("model", ScriptedModel(*replies), instructions=instructions, tools=[make, sign])

    old = release("Be kind.", {"make": {"what": "a"}, "sign": {"what": "s"}})
    assert await rehearsed(old, release("Be brief."), state={"prompt": "Go."}) is None


async def test_a_paused_run_is_rehearsed_too(rehearsed):
    assert (await rehearsed(doing(A, go), doing(go), lambda run: run.pause())).code == "diverges"


async def test_a_rehearsal_has_the_deps_and_goes_through_migrations_and_hooks(rehearsed):
    async def use_deps(ctx):
        assert not ctx.deps.refuses("a")

    new = doing(use_deps, A, SIGN, version=2)
    new.migrate(from_version=1)(dict)

    @new.on_resume
    async def look(ctx):
        await peek("live")

    assert await rehearsed(doing(A, SIGN), new) is None


async def test_every_run_is_rehearsed_on_either_store_and_none_is_touched(database, world):
    def release(limit):
        async def body(ctx):
            await ctx.memory.put("scope", "seen", ctx.state.value)
            ctx.emit("working")
            await make(str(min(ctx.state.value, limit)))
            await go(ctx)

        return agent_of(body)

    async def exports():
        async with runtime_of(database=database) as client:
            return [await (await client.get(row.id)).export() for row in await client.list()]

    async with runtime_of(old := release(9), database=database, deps=world) as runtime:
        for value in range(5):
            await idle(await runtime.start(old, {"value": value}, run_id=f"r{value}"))
        assert (await runtime.check(rehearse=True)).ok
    before = await exports()
    report = await asyncio.to_thread(SyncRuntime(database, agents=[release(2)]).check, rehearse=True)
    assert [problem.run_id for problem in report.problems] == ["r4", "r3"]
    assert str(report).startswith("5 unfinished runs checked: 0 would be migrated, and 2 would not go on.")
    assert (await exports(), len(world.done())) == (before, 5)
    async with runtime_of(release(2), database=database, deps=world) as runtime:
        for value, code in ((2, "done"), (3, "diverged")):
            await (run := await runtime.get(f"r{value}")).send("go")
            assert (await idle(run)).reason.code == code
