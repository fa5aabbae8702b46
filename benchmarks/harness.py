"""Takes measurements: each in a process and a folder of its own, and the contenders in turn."""

import compileall
import contextlib
import importlib.util
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import disk

WORKLOADS = Path(__file__).resolve().with_name("workloads.py")
NO_TRACING = dict.fromkeys(["LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"], "false")
TIMEOUT_SECONDS = 300

quick = False
"""Whether this run only checks that the sections work."""


def size(full, tiny):
    return tiny if quick else full


@dataclass(frozen=True)
class Job:
    arguments: tuple
    """Python's. What it prints last is its figures, as JSON."""
    repeats: int = 1
    copy_of: str | None = None
    """A folder whose files it starts with."""
    database: object = lambda: contextlib.nullcontext("runs.db")
    """Makes a context manager that gives a new database's path or URL."""
    under: tuple = ()
    """A program that runs Python."""


def job(system, workload, *arguments, repeats=1, **options):
    return Job((WORKLOADS, system, workload, *arguments), size(repeats, 1), **options)


def compile_perdure():
    """As pip did the peers. An editable install has no bytecode, and each import would compile it."""
    for package in ("perdure", "perdure_actors", "perdure_storage"):
        compileall.compile_dir(Path(importlib.util.find_spec(package).origin).parent, quiet=1)


def execute(job, folder):
    command = [*job.under, sys.executable, *map(str, job.arguments)]
    with job.database() as database:
        environment = os.environ | NO_TRACING | {"BENCH_DATABASE": database}
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True, process_group=0
        ) as process:
            try:
                printed, _ = process.communicate(timeout=TIMEOUT_SECONDS)
            finally:
                with contextlib.suppress(ProcessLookupError):  # Nothing that it started may outlive it.
                    os.killpg(process.pid, signal.SIGKILL)
        disk.sample()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, " ".join(command))
    return json.loads(printed.splitlines()[-1])


@contextlib.contextmanager
def prepared(job):
    """The folder as the job leaves it, for others to start from."""
    with tempfile.TemporaryDirectory() as folder:
        execute(job, folder)
        yield folder


def once(job):
    with tempfile.TemporaryDirectory() as folder:
        if job.copy_of:
            subprocess.run(["cp", "-a", f"{job.copy_of}/.", folder], check=True)
            # Otherwise the first commit that is timed would write the whole copy.
            subprocess.run(["sync", folder, *filter(Path.is_file, Path(folder).iterdir())], check=True)
        return execute(job, folder)


def in_turn(jobs):
    """Each job's median figures, by its name. They take turns, so that a slow moment falls on all alike.

    A job with fewer repeats than the others has its turns spread evenly among theirs.
    """
    turns = [((n + 0.5) / job.repeats, name) for name, job in jobs.items() for n in range(job.repeats)]
    taken = {name: [] for name in jobs}
    for _, name in sorted(turns, key=lambda turn: turn[0]):
        taken[name].append(once(jobs[name]))
    return {
        name: {figure: statistics.median(each[figure] for each in all_) for figure in all_[0]}
        | {"repeats": len(all_)}
        for name, all_ in taken.items()
    }


def compare(workload, *arguments, **repeats):
    """One workload on several systems, each named with its number of repeats."""
    return in_turn({system: job(system, workload, *arguments, repeats=n) for system, n in repeats.items()})


def ours(workload, *arguments, **options):
    return in_turn({"perdure": job("perdure", workload, *arguments, **options)})["perdure"]
