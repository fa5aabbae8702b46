"""Real processes to kill, at the price of a fork: one server for each driver imports its SDKs once."""

import asyncio
import contextlib
import dataclasses
import importlib
import json
import os
import signal
import subprocess
import sys
import traceback

from adapters.shop import Shop
from perdure import Runtime
from support.world import child_environment

RUN_ID = "job"


async def work(shop, database, prompt, budget=None):
    """Start the run or resume it, and return its snapshot once it can go no further."""
    agent = shop.adapter.build(shop)
    async with Runtime(database, agents=[agent], durability="process") as runtime:
        run = await runtime.start(agent, shop.adapter.state(prompt), run_id=RUN_ID, budget=budget)
        return await run.wait_idle(timeout=60)


class Workers:
    def __init__(self, driver):
        self._server = subprocess.Popen(
            [sys.executable, "-m", __name__, driver],
            env=child_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._pid = None

    def work(self, shop, database, prompt):
        """Do `work` in a new process, and return its exit code."""
        print(
            json.dumps([dataclasses.asdict(shop), str(database), prompt]), file=self._server.stdin, flush=True
        )
        self._pid = int(self._server.stdout.readline())
        code = int(self._server.stdout.readline())
        self._pid = None
        return code

    def kill(self):
        """Kill the process that is at work."""
        os.kill(self._pid, signal.SIGKILL)

    def close(self):
        if self._pid:
            with contextlib.suppress(ProcessLookupError):
                self.kill()
        self._server.communicate()


def _serve(driver):
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Whatever a framework prints stays out of the reports.
    importlib.import_module(f"adapters.drivers.{driver}")
    for module in ("genai_prices.data", "openai.resources", "anthropic.resources"):  # Otherwise loaded late.
        if module.startswith("genai") or module.partition(".")[0] in sys.modules:
            importlib.import_module(module)
    for line in sys.stdin:
        fields, database, prompt = json.loads(line)
        if (pid := os.fork()) == 0:
            try:
                asyncio.run(work(Shop(**fields), database, prompt))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        print(pid, file=reports)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), file=reports)


if __name__ == "__main__":
    _serve(sys.argv[1])
