"""The application: a worker's runtime, how a job is started, and how a parent is warmed up."""

import asyncio
import gc
import tempfile
from pathlib import Path

from perdure import Runtime
from perdure_storage.keys import generate
from soak import jobs, programs
from soak.journal import Journal
from soak.tools import ROLE


def worker_runtime(database, agents, journal, keys):
    return Runtime(database, agents=agents, notify=programs.notifier, deps=journal, keys=keys)


async def start(runtime, job):
    """By the agent's name, so that a client can do it too."""
    match job.agent:
        case "langgraph":
            state = {"input": {"messages": [{"role": "user", "content": job.prompt}]}}
        case "openai-agents":
            state = {"input": job.prompt}
        case _:
            state = {"prompt": job.prompt}
    return await runtime.start(job.agent, state, run_id=job.run_id, tags=job.tags)


def warm_up(agents):
    """Do a job with each agent, so that no worker spends its short life on imports and caches."""
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(_rehearse(agents, Path(folder)))
    gc.collect()
    gc.freeze()  # Otherwise each worker's first collection would copy every page of its parent.


async def _rehearse(agents, folder):
    names = {agent.name for agent in agents}
    samples = [each for each in map(jobs.job, range(2 * len(jobs.AGENTS))) if each.agent in names]
    async with worker_runtime(
        folder / "runs.db", agents, Journal(folder / "journal"), [generate()]
    ) as runtime:
        for run in [await start(runtime, each) for each in samples]:
            await run.wait_idle()
            for request in await run.pending():
                await run.approve(request.id, roles=[ROLE])
