"""Records for tests of the stores, and a process that owns a run."""

import asyncio
import contextlib
import subprocess
import sys
from pathlib import Path

from perdure_storage.connect import store_for
from perdure_storage.records import Commit, EventRow, Extras, Guard, NewRun, Post, StatusRow, Usage, Want

AGENT = "refund"
WANT = Want(AGENT, 1)
FREE = Usage()


def status_row(status="running", *, reason=None, message=None, version=1, deaths=0, budget=None):
    return StatusRow(status, reason, message, version, deaths, status == "completed", budget)


def change(
    key, seq, *, events=1, kind="step.completed", charge=FREE, head=None, logs=(), guard=None, **extras
):
    """A commit on top of `seq`, made at the time `seq`. Without extras it is a plain one."""
    rows = [EventRow(n, float(n), kind, b'{"n":%d}' % n) for n in range(seq + 1, seq + events + 1)]
    extras = Extras(**extras) if extras else None
    return Commit(key, seq, float(seq), "pay", rows, charge, head, logs, extras, guard or Guard())


def new_run(
    run_id, *, agent=AGENT, tags=None, parent=None, attached=False, origin=None, copied=None, **first
):
    """A run with one event, so that its next commit is on top of 1."""
    commit = change(0, 0, kind="run.created", **{"status_row": status_row(), **first})
    return NewRun(
        run_id, agent, f"input of {run_id}", commit, tags or {}, parent, attached, origin, copied or {}
    )


async def send(store, run_id, body=b"hello", **named):
    return await store.post(Post(run_id, 5.0, body, **named), lambda stored: True)


async def row(store, run_id):
    [found] = await store.rows([run_id])
    return found


@contextlib.asynccontextmanager
async def opened(database, agents=(AGENT,), **options):
    store = store_for(database, **options)
    await store.open(agents)
    try:
        yield store
    finally:
        await store.close()


@contextlib.contextmanager
def process(body, *arguments):
    """Run `body` in a process of its own, with top-level await, this module's names, and pipes."""
    indented = "".join(f"    {line}\n" for line in body.splitlines())
    script = (
        f"import asyncio, os, sys\nsys.path.insert(0, {str(Path(__file__).parents[1])!r})\n"
        f"from support.stores import *\nasync def main(*argv):\n{indented}asyncio.run(main(*sys.argv[1:]))"
    )
    command = [sys.executable, "-c", script, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


async def eventually(question, seconds=30):
    """The first true answer. For what the server does in its own time, such as noticing a death."""
    async with asyncio.timeout(seconds):
        while not (answer := await question()):
            await asyncio.sleep(0.01)
    return answer
