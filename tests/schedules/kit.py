"""An agent to schedule, and ways to wait for a schedule."""

import asyncio
from datetime import UTC, datetime

from perdure import current_context, workflow
from support.runs import PATIENCE

START = datetime(2027, 3, 1, tzinfo=UTC)


@workflow
async def job(name: str = "job", wait: bool = False) -> str:
    if wait:
        await current_context().receive("go")
    return name


def at(minute, schedule="s"):
    """The id of the run of a tick, that many minutes after START."""
    return f"{schedule}@2027-03-01T00:{minute:02}:00Z"


async def until(ask):
    async with asyncio.timeout(PATIENCE):
        while not (answer := await ask()):
            await asyncio.sleep(0.005)
    return answer


async def find(runtime, schedule="s"):
    return next(each for each in await runtime.schedules() if each.id == schedule)


async def caught_up(runtime, clock, schedule="s"):
    """The schedule, once a worker has dealt with every tick that has come."""

    async def look():
        found = await find(runtime, schedule)
        return found.next_at.timestamp() > clock.now() and found

    return await until(look)


async def started(runtime, schedule="s"):
    """The ids of its runs, oldest first."""
    return [run.id for run in await runtime.list(tags={"schedule": schedule}, limit=1000)][::-1]


async def run_of(runtime, run_id):
    """The run, once it exists."""

    async def exists():
        return run_id in await started(runtime, run_id.partition("@")[0])

    await until(exists)
    return await runtime.get(run_id)
