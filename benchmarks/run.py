"""Every speed figure of the manual, from one run. Prints Markdown tables, and draws the chart. Linux only.

It needs the `bench` extra. It counts fsyncs if strace is installed, and measures PostgreSQL if a server is.
"""

import argparse
import os
import platform
import sqlite3
import time
import traceback
from importlib.metadata import version

import disk
import harness
import targets
from sections import models, operations, peers, scale, service
from tables import note, row, table

SECTIONS = {
    section.__name__: section
    for section in (
        *(peers.throughput, peers.resume, peers.latency, peers.growth, peers.safety),
        *(models.chats, models.langgraph),
        *(scale.processes, scale.sizes, scale.waiting, scale.host, scale.stalls),
        *(operations.options, operations.erasure, operations.inspector),
        *(service.service, service.postgres),
    )
}
PACKAGES = (
    *("perdure", "apache-burr", "langgraph", "langgraph-checkpoint-sqlite", "dbos"),
    *("langchain", "pydantic-ai-slim", "openai", "opentelemetry-sdk"),
)


def introduce():
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores,"
        f" Python {platform.python_version()}, SQLite {sqlite3.sqlite_version};"
        f" {', '.join(f'{name} {version(name)}' for name in PACKAGES)}."
    )
    note("Figures are medians of the repeats. In brackets is how many times better Perdure is.")
    if harness.quick:
        note("This is a quick run, at tiny sizes. Its figures mean nothing.")


def run_section(name):
    """Its seconds, its peak of disk, and whether it finished."""
    note(f"## {name}")
    began, disk.peak_mb, finished = time.perf_counter(), 0, True
    try:
        SECTIONS[name]()
    except Exception as error:
        traceback.print_exc()
        note(f"**This section failed:** {error}")
        finished = False
    return time.perf_counter() - began, disk.peak_mb, finished


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="run these sections")
    parser.add_argument("--quick", action="store_true", help="only check that they work, at tiny sizes")
    arguments, began = parser.parse_args(), time.perf_counter()
    harness.quick = arguments.quick
    harness.compile_perdure()
    introduce()
    with disk.watched():
        costs = {name: run_section(name) for name in arguments.only}
    targets.report()
    note("## This run")
    table("Section", "Seconds", "Peak disk, MB")
    for name, (seconds, megabytes, finished) in costs.items():
        row(name if finished else f"{name} (**failed**)", round(seconds), round(megabytes))
    row(
        "All", round(time.perf_counter() - began), round(max(megabytes for _, megabytes, _ in costs.values()))
    )
    return not all(finished for *_, finished in costs.values())


if __name__ == "__main__":
    raise SystemExit(main())
