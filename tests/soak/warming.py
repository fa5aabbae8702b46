"""Does a job with each agent before any worker is forked, so that none spends its short life on imports."""

import importlib
import tempfile
from pathlib import Path

from perdure_storage.keys import generate
from soak import jobs, service
from soak.journal import Journal
from soak.tools import ROLE


async def warm_up():
    importlib.import_module("perdure_storage.postgres.store")
    with tempfile.TemporaryDirectory() as folder:
        journal = Journal(Path(folder, "journal"))
        async with service.worker_runtime(Path(folder, "runs.db"), journal, [generate()]) as runtime:
            runs = [await service.start(runtime, jobs.job(number)) for number in range(2 * len(jobs.AGENTS))]
            for run in runs:
                await run.wait_idle()
                for request in await run.pending():
                    await run.approve(request.id, roles=[ROLE])
                await run.wait_idle()
