"""Notices, roles, and finding requests and usage by tag."""

import shutil
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import pytest

from perdure import (
    Agent,
    Call,
    Done,
    InvalidValue,
    NotAllowed,
    Notice,
    Runtime,
    current_context,
    tool,
    workflow,
)
from perdure.testing import answer, approve, crash_test
from release.format_1 import SAMPLE
from service.kit import grows, rests, results
from support.runs import Box, agent_of, idle, result, runtime_of
from support.stores import eventually


@tool(approval=True, approvers="finance", name="pay_with_a_role")
async def pay(memo: str) -> str:
    return "paid"


@tool(name="write_that_is_lost")
async def lost() -> None:
    raise ConnectionError


@workflow
async def work(does: str, memo: str = "") -> str:
    if does == "fail":
        raise InvalidValue("no such order")
    if does == "ask":
        return await current_context().ask("Which?", approvers="legal")
    return await (pay(memo) if does == "pay" else lost())


@tool(name="tell_people")
async def tell(call: Call, notice: Notice) -> None:
    call.deps.append(notice)


@workflow
async def alert(notice: Notice) -> None:
    await tell(notice)


async def notices(runtime):
    return (await runtime.list(agent="alert")).items


async def test_a_request_a_park_and_a_failure_each_make_one_notice(database):
    told, memo = [], "long " * 5000
    async with runtime_of(work, database=database, deps=told, notify=alert) as runtime:
        for count, does in enumerate(["pay", "ask", "lose", "fail"], 1):
            await idle(await runtime.start(work.bind(does, memo), run_id=does, tags={"tenant": "a"}))
            assert len(await notices(runtime)) == count
            await grows(told, count)
        assert [notice.request for notice in told] == [*await runtime.pending(), None, None]
    assert [(n.kind, n.run_id, n.agent, n.tags) for n in told] == [
        (kind, run_id, "work", {"tenant": "a"})
        for kind, run_id in [("request", "pay"), ("request", "ask"), ("parked", "lose"), ("failed", "fail")]
    ]
    assert (told[0].request.arguments, told[0].request.approvers) == ({"memo": memo}, "finance")
    assert (told[1].message, "no such order" in told[3].message) == ("Which?", True)


async def test_a_worker_without_the_notifier_makes_notices_until_it_is_removed(database):
    told = []
    async with runtime_of(work, alert, database=database, notify=alert):
        pass
    for notify in (None, False):
        async with runtime_of(work, database=database, notify=notify) as runtime:
            await idle(await runtime.start(work.bind("pay"), run_id=str(notify)))
    async with runtime_of(database=database, deps=told, notify=alert) as runtime:
        await results([await runtime.get(summary.id) for summary in await notices(runtime)])
    assert [notice.run_id for notice in told] == ["None"]


async def test_a_run_that_each_new_worker_parks_again_is_announced_once(database):
    def version(number):
        return agent_of(lambda ctx: ctx.receive("go"), version=number)

    async with runtime_of(version(1), database=database, deps=[], notify=alert) as runtime:
        await idle(run := await runtime.start("agent", {}, run_id="run"))
    async with runtime_of(database=database) as client:
        await (await client.get("run")).send("go")
    for _ in range(3):
        async with runtime_of(version(2), database=database) as runtime:
            await rests(run := await runtime.get("run"), "version_mismatch")

            async def tried():
                [row] = await runtime._engine.store.rows([run.id])
                return row.wake_at is None and row.owner is None

            await eventually(tried)
            assert len(await notices(runtime)) == 1


async def test_a_notifiers_runs_and_their_descendants_send_no_notices(database):
    clumsy = Agent("alert", Notice)

    @clumsy.step
    async def fail_through_a_child(ctx):
        return Done(await work("fail"))

    async with runtime_of(work, database=database, notify=clumsy) as runtime:
        await idle(await runtime.start(work.bind("fail")))
        [notice] = await notices(runtime)
        await rests(await runtime.get(notice.id), "operation_failed")
        assert len(await notices(runtime)) == 1


async def test_a_request_that_waited_for_its_key_is_announced_with_its_large_arguments(database):
    @tool(approval=True, once=lambda: "key")
    async def send(text: str) -> None: ...

    agent, told = agent_of(lambda ctx: send("x" * 50_000)), []
    async with runtime_of(agent, database=database, deps=told, notify=alert) as runtime:
        await runtime.start(agent, {})
        await grows(told, 1)
    assert told[0].request.arguments == {"text": "x" * 50_000}


async def test_a_notice_carries_any_arguments_that_a_tool_can_take():
    @tool(approval=True)
    async def odd(data: bytes, amount: Decimal, ratio: float, when: datetime, extra: Any) -> None: ...

    given = b"\xff", Decimal("1.10"), 1e308, datetime(2030, 1, 1, tzinfo=UTC), {"big": [2**70]}
    agent, told = agent_of(lambda ctx: odd(*given)), []
    async with runtime_of(agent, deps=told, notify=alert) as runtime:
        await runtime.start(agent, {})
        await grows(told, 1)
        assert [told[0].request] == await runtime.pending(), told


@pytest.mark.parametrize("notify", ["alert", work, Agent("plain", Box), True])
def test_a_notifier_must_take_a_notice(notify):
    with pytest.raises(TypeError, match="one Notice"):
        Runtime(":memory:", notify=notify)


async def test_only_the_role_decides(database):
    async with runtime_of(work, database=database) as runtime, runtime_of(database=database) as client:
        for does in ("pay", "ask"):
            await idle(await runtime.start(work.bind(does), run_id=does))
        (paying, asking), (approval, question) = (
            [await client.get(id_) for id_ in ("pay", "ask")],
            await client.pending(),
        )
        before = [(await run.snapshot()).seq for run in (paying, asking)]
        for roles in ([], ["Finance", "fin", "sales"]):
            for verb in (paying.approve, paying.deny, paying.revoke):
                with pytest.raises(NotAllowed, match="'finance'"):
                    await verb(approval.id, by="bob", roles=roles)
            with pytest.raises(NotAllowed, match="'legal'"):
                await asking.answer(question.id, "this", roles=[*roles, "finance"])
        for roles in ("finance", None, [7]):
            with pytest.raises(InvalidValue, match="role"):
                await paying.approve(approval.id, roles=roles)
        assert [(await run.snapshot()).seq for run in (paying, asking)] == before

        await paying.approve(approval.id, roles=iter(["sales", "finance"]))
        await asking.answer(question.id, "this", roles={"legal"})
        assert await results([paying, asking]) == ["paid", "this"]


@pytest.mark.parametrize(
    "options", [{"approvers": "finance"}, *({"approval": True, "approvers": role} for role in ("", ["a"]))]
)
def test_a_bad_role_is_refused_when_it_is_given(options):
    with pytest.raises((ValueError, InvalidValue), match="approvers="):
        tool(**options)


async def test_a_scripts_cues_take_roles():
    await crash_test(work, {"does": "ask"}, script=[answer("this", roles=["legal"])], max_points=3)
    await crash_test(work, {"does": "pay"}, script=[approve(roles=["finance"])], max_points=3)
    with pytest.raises(AssertionError, match="NotAllowed"):
        await crash_test(work, {"does": "pay"}, script=[approve()])


@tool(effect="read", name="spend_tokens")
async def spend(call: Call, tokens: int) -> None:
    call.charge(tokens=tokens)


@workflow
async def family(tokens: int, below: list[dict[str, str]]) -> list[dict[str, str]]:
    """A line of descent, each with the tags that it is given. The last asks for an approval."""
    ctx = current_context()
    await spend(tokens)
    if not below:
        await pay("")
        return [dict(ctx.tags)]
    child = await ctx.spawn(family.bind(tokens * 10, below[1:]), tags=below[0])
    return [dict(ctx.tags), *await ctx.join(child)]


async def test_tags_are_inherited_and_filter_requests_and_usage(database):
    a, b, both = {"tenant": "a"}, {"tenant": "b"}, {"tenant": "a", "team": "x"}
    async with runtime_of(family, work, database=database) as runtime:
        root = await runtime.start(family.bind(1, [{}, b, both]), tags=a)
        await idle(await runtime.start(work.bind("ask"), tags=b))
        [request] = await eventually(root.pending)

        async def found(**filters):
            return [each.approvers for each in await runtime.pending(**filters)]

        assert request.tags == both
        assert [await found(tags=tags) for tags in (a, both, b, b | {"team": "x"})] == [
            *(["finance"], ["finance"], ["legal"], [])
        ]
        assert await found(approvers="legal", limit=1) == ["legal"]
        assert await found(approvers=["legal", "finance"], tags=a) == ["finance"]
        assert await found(approvers=[]) == []
        assert [(await runtime.usage(tags=tags)).tokens for tags in (a, b, both)] == [1011, 100, 1000]

        await root.approve(request.id, roles=["finance"])
        assert await result(root) == [a, a, b, both]
        [child] = (await runtime.list(parent=root.id)).items
        assert (child.tags, len((await runtime.list(tags=a)).items)) == ({}, 2)
        fork = await (await runtime.get(child.id)).fork(1)
        assert (await result(fork))[0] == a


@pytest.mark.parametrize("through", ["migration", "backup"])
async def test_the_children_in_a_database_of_format_1_inherit_their_tags(path, through):
    shutil.copy(SAMPLE, path)
    async with runtime_of(database=path) as client:
        if through == "backup":
            path = (await client.backup(path.with_name("backup.db"))).path
        else:
            await client.memory.put("scope", "name", "A write migrates it.")
    async with runtime_of(database=path) as client:
        ids = [child.id for child in (await client.list(parent="children")).items]
        assert list((await client._engine.store.tags([*ids, "fork"])).values()) == [{"a": "b"}] * 4
