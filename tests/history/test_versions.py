import asyncio

import msgspec
import pytest

from history.kit import errands, go, lose, make, sign
from perdure import Agent, Call, Done, Runtime, StorageError, SyncRuntime, tool
from support.runs import Tally, idle, result, runtime_of, waiting


class Second(msgspec.Struct):
    count: int


class Third(msgspec.Struct):
    total: int


def release(version, state, step, body=go, **migrations):
    """An agent of one step, which makes a write, waits in `body`, and returns its version and state."""
    agent = Agent("agent", state, version=version)

    @agent.step(name=step)
    async def only(ctx):
        await ctx.call(make, "before the wait")
        return Done([version, msgspec.structs.astuple(ctx.state)[0], await body(ctx)])

    for name, (function, steps) in migrations.items():
        agent.migrate(from_version=int(name.removeprefix("from_")), steps=steps)(function)
    return agent


TO_SECOND = (lambda state: {"count": state["n"] + 10}, {"first": "second"})
TO_THIRD = (lambda state: {"total": state["count"] * 2}, {"second": "third"})


@pytest.fixture
def deploy(path, world, clock):
    return lambda *agents, database=path: runtime_of(*agents, database=database, deps=world, clock=clock)


async def left_waiting(deploy, body=go, **options):
    async with deploy(agent := release(1, Tally, "first", body), **options) as runtime:
        return await (await waiting(runtime, agent, Tally(1), run_id="run")).pending()


async def woken(runtime):
    run = await runtime.get("run")
    await run.send("go", "hello")
    await idle(run)
    return run


async def test_a_chain_of_migrations_carries_a_waiting_run_through_renamed_steps(deploy, database, world):
    await left_waiting(deploy, database=database)
    async with deploy(
        release(3, Third, "third", from_2=TO_THIRD, from_1=TO_SECOND), database=database
    ) as runtime:
        run = await woken(runtime)
        assert await result(run) == [3, 22, "hello"]
        found = await run.checkpoints()
        assert [(c.kind, c.schema_version, c.next_step) for c in found] == [
            ("run.created", 1, "first"),
            ("run.migrated", 3, "third"),
            ("step.completed", 3, None),
        ]
        assert [await run.state_at(c.id) for c in found] == [{"n": 1, "seen": []}, Third(22), Third(22)]
        assert (await run.explain()).versions["agent"] == 3
    assert world.done() == ["before the wait"]


async def test_a_request_and_a_timer_carry_over(deploy, clock):
    async def body(ctx):
        await ctx.sleep(100)
        return await ctx.call(sign, "deal")

    await left_waiting(deploy, body)
    clock.advance(100)
    async with deploy(release(2, Second, "second", body, from_1=TO_SECOND)) as runtime:
        run = await runtime.get("run")
        assert (await idle(run)).agent_version == 2
        [request] = await run.pending()
    async with deploy(release(3, Third, "third", body, from_1=TO_SECOND, from_2=TO_THIRD)) as runtime:
        await (run := await runtime.get("run")).approve(request.id)
        assert await result(run) == [3, 22, "did deal"]


async def test_the_old_version_wins_if_it_is_registered_and_new_runs_get_the_newest(deploy):
    await left_waiting(deploy)
    async with deploy(release(2, Second, "second", from_1=TO_SECOND), release(1, Tally, "first")) as runtime:
        assert (await runtime.check()).migrating == 0
        assert await result(await woken(runtime)) == [1, 1, "hello"]
        assert (await (await waiting(runtime, "agent", {"count": 0})).snapshot()).agent_version == 2


async def test_a_run_goes_to_the_newest_version_that_can_migrate_it(deploy):
    await left_waiting(deploy)
    async with deploy(release(2, Second, "second", from_1=TO_SECOND), release(3, Third, "third")) as runtime:
        assert await result(await woken(runtime)) == [2, 11, "hello"]


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ((2, Second, "second", {}), "version_mismatch", "migrate(from_version=1)"),
        ((3, Third, "third", {"from_2": TO_THIRD}), "version_mismatch", "migrate(from_version=1)"),
        ((2, Second, "second", {"from_1": (lambda s: s["m"], {})}), "version_mismatch", "raised KeyError"),
        ((2, Second, "second", {"from_1": (lambda s: None, {})}), "version_mismatch", "None, not a dict"),
        ((2, Second, "second", {"from_1": (lambda s: s, {})}), "version_mismatch", "count"),
        ((2, Second, "second", {"from_1": (TO_SECOND[0], {})}), "step_missing", "no step 'first'"),
        ((1, Second, "first", {}), "state_mismatch", "count"),
        ((1, Tally, "firsts", {}), "step_missing", "Did you mean 'firsts'"),
    ],
)
async def test_code_that_does_not_fit_parks_the_run_as_check_foresaw(deploy, world, change, code, words):
    await left_waiting(deploy)
    agent = release(*change[:3], **change[3])
    report = await deploy(agent).check()
    [problem] = report.problems
    assert (report.ok, problem.run_id, problem.reason.code) == (False, "run", code)
    assert words in str(report)
    async with deploy(agent) as runtime:
        snapshot = await (await woken(runtime)).snapshot()
        assert (snapshot.status, snapshot.reason, snapshot.agent_version) == (
            "needs_attention",
            problem.reason,
            1,
        )
    async with deploy(release(2, Second, "second", from_1=TO_SECOND)) as runtime:
        assert await result(await runtime.get("run")) == [2, 11, "hello"]
    assert world.done() == ["before the wait"]


async def test_an_edit_that_keeps_the_version_and_the_types_just_works(deploy):
    class Wider(Tally):
        extra: str = "new"

    async def body(ctx):
        return [await go(ctx), ctx.state.extra]

    await left_waiting(deploy)
    async with deploy(release(1, Wider, "first", body)) as runtime:
        assert await result(await woken(runtime)) == [1, 1, ["hello", "new"]]


async def test_an_older_worker_leaves_a_newer_run_alone(deploy):
    async with deploy(new := release(2, Second, "second")) as runtime:
        await waiting(runtime, new, Second(5), run_id="run")
    async with deploy(release(1, Tally, "first")) as runtime:
        await (await runtime.get("run")).send("go")
        assert "newer than any here" in str(await runtime.check())
    async with deploy(new) as runtime:
        assert await result(await runtime.get("run")) == [2, 5, None]


async def test_check_changes_nothing_and_counts_only_unfinished_runs_of_its_agents(deploy, database):
    old, other = release(1, Tally, "first"), errands(go, name="other")
    async with deploy(old, other, database=database) as runtime:
        runs = [await waiting(runtime, agent) for agent in (old, old, old, other)]
        await runs[0].cancel()
        await idle(runs[0])
        before = [await run.export() for run in runs]
        report = await Runtime(database, agents=[release(2, Second, "second", from_1=TO_SECOND)]).check()
        assert (report.ok, report.checked, report.migrating) == (True, 2, 2)
        assert [await run.export() for run in runs] == before


async def test_check_tells_a_tool_from_another_of_its_name(deploy):
    agent = errands((lose, "a"))
    async with deploy(agent) as runtime:
        await idle(await runtime.start(agent, {}))

    @tool(name="lose")
    async def namesake(call: Call) -> None:
        pass

    assert (await deploy(errands(go)).check()).problems == []


async def test_a_migration_in_the_middle_of_a_visit_hides_no_write_from_a_fork_or_a_rollback(deploy, world):
    await left_waiting(deploy)
    async with deploy(release(2, Second, "second", from_1=TO_SECOND)) as runtime:
        run = await woken(runtime)
        migration = (await run.checkpoints())[1]
        assert (await idle(await run.fork(migration.id))).reason.code == "signal"
        assert world.done() == ["before the wait"]
        assert (await run.rollback(migration.id)).state == Second(11)
    assert world.done() == ["before the wait", "undo before the wait"]


@pytest.mark.parametrize(("state", "count"), [(None, 11), ({"n": 5, "seen": []}, 15), (Second(5), 5)])
async def test_a_fork_from_an_old_version_is_migrated_unless_its_state_is_of_the_new(deploy, state, count):
    await left_waiting(deploy)
    async with deploy(release(2, Second, "second", from_1=TO_SECOND)) as runtime:
        fork = await (await woken(runtime)).fork(1, state=state)
        await fork.send("go")
        assert await result(fork) == [2, count, None]


async def test_a_rollback_past_a_migration_migrates_again(deploy):
    async def twice(ctx):
        return [await go(ctx), await go(ctx)]

    await left_waiting(deploy, twice)
    async with deploy(release(2, Second, "second", twice, from_1=TO_SECOND)) as runtime:
        run = await woken(runtime)
        assert (await run.rollback()).agent_version == 1
        await run.resume()
        assert (await idle(run)).state == Second(11)


async def test_check_on_a_database_that_is_not_there_creates_none(database, tmp_path):
    agents = [errands(go)]
    for _ in range(2):
        with pytest.raises(StorageError, match=r"no database at|[Nn]o runtime has used"):
            await Runtime(database, agents=agents).check()
    with pytest.raises(StorageError):
        await asyncio.to_thread(SyncRuntime(database, agents=agents).check)
    assert list(tmp_path.iterdir()) == []
    assert (await Runtime(":memory:", agents=agents).check()).ok
