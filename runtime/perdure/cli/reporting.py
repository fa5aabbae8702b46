"""Saying what came of a command. Each is on disk when it returns, whether or not a worker is up."""

import contextlib
from collections.abc import AsyncIterator

from perdure import Run, Runtime, Status
from perdure.cli import advice, output, wording
from perdure.cli.app import client
from perdure.frontend import standing

SETTLE_SECONDS = 2.0
"""How long a command waits to see what a worker makes of it."""


@contextlib.asynccontextmanager
async def commanding(db: str, run_id: str, done: str) -> AsyncIterator[Run]:
    """The run, to give a command to. Afterwards this says `done`, and reports on the run."""
    async with client(db) as runtime:
        run = await runtime.get(run_id)
        before = await run.snapshot()
        yield run
        await report(db, runtime, run, done, before.seq)


async def report(db: str, runtime: Runtime, run: Run, done: str, since: int | None = None) -> None:
    """Say what came of a command that was given after the event `since`, and what the run needs now."""
    now = await run.snapshot()
    served = any(now.agent in worker.agents for worker in await runtime.workers())
    if served:
        with contextlib.suppress(TimeoutError):
            await run.wait_idle(SETTLE_SECONDS)
        now = await run.snapshot()
    elif not (now.status.ended or now.status in (Status.PAUSED, Status.NEEDS_ATTENTION)):
        output.say(done)
        why = f"The command is stored, but no worker for agent {now.agent!r} is up."
        return output.remark(f"{why} Run {run.id} will go on when you start one.", "yellow")
    output.say(f"{done} Run {run.id} {standing(now.status)}.")
    async for event in run.events(now.seq if since is None else since):
        if event.kind == "signal.rejected":
            output.remark(f"The run rejected a signal. {event.data['error']}", "red")
    if now.reason and now.status not in (Status.COMPLETED, Status.PAUSED):
        if now.status != Status.CANCELLED:
            output.remark(wording.reworded(now.reason.message), "yellow")
        await advice.suggest(db, runtime, run)
    return None
