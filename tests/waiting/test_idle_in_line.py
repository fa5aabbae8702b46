"""`wait_idle` returns for a run that a limit holds back, and not for one that is about to be let through."""

from perdure import Limit, current_context, tool, workflow
from support.runs import PATIENCE, runtime_of


@workflow(queue=Limit(concurrent=1, shared="desk"))
async def at_the_desk() -> None:
    await current_context().receive("go")


@tool(effect="read", limit=Limit(5, per=3600, shared="hourly"))
async def rationed() -> None:
    pass


@workflow
async def hourly() -> None:
    await rationed()


async def reason(run):
    now = await run.wait_idle(PATIENCE)
    return now.status, now.reason.code


async def test_in_a_queue(database):
    async with runtime_of(at_the_desk, database=database) as runtime:
        first, second = [await runtime.start(at_the_desk.bind()) for _ in range(2)]
        assert await reason(first) == ("waiting_for_external_event", "signal")
        assert await reason(second) == ("created", "limit")
        await first.send("go")
        await first.result(PATIENCE)
        assert await reason(second) == ("waiting_for_external_event", "signal")


async def test_at_a_shared_limit(database):
    async with runtime_of(hourly, database=database) as runtime:
        found = [await reason(await runtime.start(hourly.bind())) for _ in range(6)]
        assert found == [("completed", "done")] * 5 + [("waiting_for_external_event", "limit")]
