"""Starting a workload's other processes, and reading what a process uses. Linux only."""

import asyncio
import contextlib
import gc
import json
import os
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

now = time.perf_counter
"""The system's monotonic clock, so two processes' readings can be compared."""


def command(workload, *arguments):
    """For another workload of this system."""
    return [sys.executable, *sys.argv[:2], workload, *map(str, arguments)]


def child(workload, *arguments, dies=False):
    """Run another workload of this system in this folder, and return its figures."""
    done = subprocess.run(command(workload, *arguments), stdout=subprocess.PIPE, text=True, check=not dies)
    assert not dies or done.returncode == -9, done
    return None if dies else json.loads(done.stdout.splitlines()[-1])


def prepare(workload, *arguments):
    """Have that workload make the database, unless the folder came with one."""
    if not os.path.exists("runs.db"):
        child(workload, *arguments)


@contextlib.asynccontextmanager
async def beside(*command):
    """A process that has printed a line to say that it is ready, and that line. It ends with its input."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    try:
        line = await process.stdout.readline()
        assert line, f"{command} ended before it was ready."
        yield process, line.decode().strip()
    finally:
        process.stdin.close()
        await process.communicate()


async def ready(line="ready"):
    """The other side of `beside`. Returns at the next line of input, or at its end."""
    print(line, flush=True)
    await asyncio.to_thread(sys.stdin.readline)


def memory_mb(pid="self"):
    gc.collect()
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def cpu_seconds(pid):
    """Of all its threads. The clock's id is the one that C's `clock_getcpuclockid` gives."""
    return time.clock_gettime(~pid << 3 | 2)


def server_pids(database):
    """The processes of a PostgreSQL server on this machine that have this database open."""
    if "://" not in database:
        return []
    import psycopg

    with psycopg.connect(database) as db:
        sql = (
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
            " AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )
        return [pid for (pid,) in db.execute(sql)]


async def idle_cpu_percent(seconds):
    await asyncio.sleep(seconds / 4)
    began = time.process_time()
    await asyncio.sleep(seconds)
    return (time.process_time() - began) / seconds * 100


def file_mb():
    """The size of the database, once its log has been emptied into it."""
    with contextlib.closing(sqlite3.connect("runs.db")) as db:
        [(busy, _, _)] = db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    assert not busy
    return os.path.getsize("runs.db") / 1e6
