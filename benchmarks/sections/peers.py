"""Perdure beside Burr, LangGraph and DBOS. A peer that takes many times as long is repeated less often."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import chart
import harness
import targets
from harness import Job, compare, in_turn, job, once, prepared, size
from tables import NAMES, note, peers_row, peers_table, row, table, versus

CHART = Path(__file__).resolve().parents[2] / "docs" / "benchmark.svg"
MODULES = {"perdure": "perdure", "burr": "burr.core", "langgraph": "langgraph.graph", "dbos": "dbos"}
TIME_IMPORT = (
    "import time; began = time.perf_counter(); import {}; took = time.perf_counter() - began;"
    "import json; print(json.dumps(dict(ms=took * 1e3)))"
)


def throughput():
    runs, steps, long = size((200, 25, 1000), (4, 5, 20))
    measured = {}

    def measure(title, *workload, **repeats):
        results = compare(*workload, **repeats)
        versus(title, results, "steps_per_s", more_is_better=True)
        rates = measured[title] = {system: figures["steps_per_s"] for system, figures in results.items()}
        return rates["perdure"] / rates["burr"]

    peers_table("Steps per second")
    many, repeats = f"{runs} concurrent runs of {steps} steps", {"perdure": 9, "burr": 9}
    targets.record("count", measure(many, "count", runs, steps, **repeats, bare=7, langgraph=1, dbos=1))
    writing = f"{many}, with a write in each step"
    targets.record("write", measure(writing, "write", runs, steps, **repeats, langgraph=1, dbos=1))
    measure(f"One run of {long:,} steps", "count", 1, long, **repeats, bare=7, langgraph=1, dbos=1)

    table("Steps per second", "Perdure", "An actor with no features", "Perdure's share")
    for title, rates in measured.items():
        if "bare" in rates:
            row(title, rates["perdure"], rates["bare"], f"{rates['perdure'] / rates['bare']:.0%}")
    if not harness.quick:
        panels = {
            f"{title} (steps per second)": {name: rates[system] for system, name in NAMES.items()}
            for title, rates in measured.items()
        }
        CHART.write_text(chart.draw(panels))


def resume():
    """Each system's run is killed once, and each measurement resumes a copy of what that left."""
    few, usual, many = size((100, 2000, 10_000), (2, 10, 20))
    repeats = {(system, usual): n for system, n in zip(NAMES, (9, 5, 9, 1), strict=True)}
    repeats |= {("perdure", few): 5, ("perdure", many): 5}
    with contextlib.ExitStack() as stack:
        jobs = {}
        for (system, steps), count in repeats.items():
            killed = stack.enter_context(prepared(job(system, "make_killed_run", steps)))
            jobs[system, steps] = job(system, "resume", steps, repeats=count, copy_of=killed)
        found = in_turn(jobs)
    peers_table("Milliseconds")
    versus(f"Resume after a kill at {usual:,} steps", {name: found[name, usual] for name in NAMES}, "ms")
    for steps in few, many:
        versus(f"The same at {steps:,} steps", {"perdure": found["perdure", steps]}, "ms")
    targets.record("resume", found["langgraph", usual]["ms"] / found["perdure", usual]["ms"])


def latency():
    peers_table("Milliseconds")
    jobs = {system: job(system, "approve", size(20, 2), repeats=5) for system in NAMES}
    found = in_turn(jobs | {"dbos": job("dbos", "approve", size(5, 1))})  # Each waits for its poll.
    versus("From an approval to the approved work", found, "call_ms")
    versus("From an approval to the next step", found, "ms")
    targets.record("approve", found["langgraph"]["ms"] / found["perdure"]["ms"])
    jobs = {system: Job(("-c", TIME_IMPORT.format(name)), size(5, 1)) for system, name in MODULES.items()}
    versus("Import", in_turn(jobs), "ms")


def growth():
    steps, more, fewer = size((2000, 10_000, 500), (20, 40, 20))
    peers_table("Steps that each add a 1 KB message")
    found = compare("chat", steps, perdure=3, langgraph=1, dbos=1)
    versus(f"{steps:,} to the conversation: seconds", found, "seconds")
    versus(f"{steps:,} to the conversation: file, MB", found, "file_mb")
    title = "A step among the last tenth, over one among the first"
    peers_row(title, found, lambda system: f"{found[system]['slowdown']:.2f}")
    found = compare("chat", more, perdure=1)
    peers_row(f"The same over {more:,} steps", found, lambda system: f"{found[system]['slowdown']:.2f}")
    found = compare("state", fewer, perdure=3, burr=1, langgraph=1)  # The peers' files grow with its square.
    versus(f"{fewer:,} to a list in the state: seconds", found, "seconds")
    versus(f"{fewer:,} to a list in the state: file, MB", found, "file_mb")


def safety():
    table("One run each", *NAMES.values())
    refunds = (once(job(system, "crash"))["refunds"] for system in NAMES)
    row("Refunds sent, when the process is killed just after the first", *refunds)
    if not shutil.which("strace"):
        note("The count of fsyncs is skipped: install strace.")
        return
    runs, steps, long = size((200, 25, 1000), (4, 5, 20))
    row(f"fsyncs in one run of {long:,} steps", *(fsyncs(system, 1, long) for system in NAMES))
    row(f"fsyncs in {runs} concurrent runs of {steps} steps", fsyncs("perdure", runs, steps), "", "", "")


def fsyncs(system, runs, steps):
    with tempfile.NamedTemporaryFile("r") as trace:
        strace = ("strace", "-f", "--seccomp-bpf", "-e", "trace=fsync,fdatasync", "-o", trace.name)
        once(job(system, "count", runs, steps, under=strace))
        return sum("sync(" in call for call in trace)
