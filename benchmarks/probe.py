"""The bodies of the steps, the same for every system, and what they record."""

import base64
import os
import random
import signal
import time
from pathlib import Path

DATABASE = os.environ.get("BENCH_DATABASE", "runs.db")
"""A postgresql:// URL, in the workloads that can use one."""
starts = []
"""The index and time of each step that has begun in this process."""
approved_at = None
"""When the last call that needed approval began, in a system that has such calls."""
kill_at = None
kill_after_refund = False
_random = random.Random(1)


def count(index):
    if index == kill_at:
        os.kill(os.getpid(), signal.SIGKILL)
    starts.append((index, time.perf_counter()))
    return index + 1


def message(index):
    """1 KB that does not compress away."""
    count(index)
    return {"role": "assistant", "content": base64.b64encode(_random.randbytes(768)).decode()}


def write():
    """A side effect that costs nothing, so that only its bookkeeping is timed."""
    return "receipt"


def refund(reference="-"):
    with open("refunds", "a") as bank:
        bank.write(f"{reference}\n")
    if kill_after_refund:
        os.kill(os.getpid(), signal.SIGKILL)


def refunds():
    return Path("refunds").read_text().split()


async def make_durable(connection):
    """Put an aiosqlite connection at the durability that all are compared at, and check that it took."""
    [(mode,)] = await connection.execute_fetchall("PRAGMA journal_mode=WAL")
    await connection.execute_fetchall("PRAGMA synchronous=FULL")
    [(synchronous,)] = await connection.execute_fetchall("PRAGMA synchronous")
    assert (mode, synchronous) == ("wal", 2)
