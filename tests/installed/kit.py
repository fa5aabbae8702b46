"""For the programs that .ci/wheel runs: with_EXTRA.py, where Perdure is installed with that extra alone."""

import os
import subprocess
import sys
from pathlib import Path

from perdure import Runtime

ROOT = Path(__file__).resolve().parents[2]
PERDURE = Path(sys.executable).with_name("perdure")


def finished(*words, **env):
    return subprocess.run(words, env=os.environ | env, capture_output=True, text=True, timeout=200)


def command(*words, **env):
    return finished(PERDURE, *words, **env)


def succeeds(process):
    """What the process printed."""
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def example(name):
    return succeeds(finished(sys.executable, ROOT / f"examples/{name}.py"))


async def result_of(workflow, database="runs.db", **options):
    async with Runtime(database, agents=[workflow], **options) as runtime:
        run = await runtime.start(workflow.bind(), run_id="first")
        return await run.result()
