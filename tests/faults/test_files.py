"""Files that a runtime must refuse, and the files that it makes."""

import asyncio
import contextlib
import os
import random
import sqlite3
import stat
import tempfile
from pathlib import Path

import pytest

from perdure import Done, Runtime, StorageError
from support.runs import Tally, agent_with, idle, runtime_of
from support.world import run_python

PAGE = 4096


async def listen(ctx):
    return Done(await ctx.receive("go"))


agent = agent_with(listen)


def sql(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


async def fill(path):
    async with runtime_of(agent, database=path) as runtime:
        runs = [await runtime.start(agent, Tally(seen=["x" * 2000]), run_id=str(n)) for n in range(20)]
        await asyncio.gather(*map(idle, runs))


def overwrite(path, offset, size):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(random.Random(0).randbytes(size))


def replace_with_a_shop(path):
    path.unlink()
    sql(path, "CREATE TABLE runs (id)")


DAMAGE = {
    "cut in half": (lambda path: os.truncate(path, path.stat().st_size // 2), "restore a backup"),
    "cut to its header": (lambda path: os.truncate(path, 100), "restore a backup"),
    "cut inside its last page": (
        lambda path: os.truncate(path, path.stat().st_size - 100),
        "restore a backup",
    ),
    "header overwritten": (lambda path: overwrite(path, 0, 100), "not a Perdure database"),
    "schema overwritten": (lambda path: overwrite(path, 100, PAGE - 100), "restore a backup"),
    "tables overwritten": (lambda path: overwrite(path, PAGE, 40 * PAGE), "restore a backup"),
    "text": (lambda path: path.write_text("order,cents\n" * 99), "not a Perdure database"),
    "another program's": (replace_with_a_shop, "another program's"),
    "newer": (lambda path: sql(path, "PRAGMA user_version = 99"), "format 99.*Upgrade"),
}


@pytest.mark.parametrize("agents", [[agent], []], ids=["worker", "client"])
@pytest.mark.parametrize("kind", DAMAGE)
async def test_a_file_that_is_refused_is_named_and_left_as_it_was(path, kind, agents):
    await fill(path)
    damage, advice = DAMAGE[kind]
    damage(path)
    before, tasks = contents(path.parent), asyncio.all_tasks()
    with pytest.raises(StorageError, match=advice) as refusal:
        async with Runtime(path, agents=agents):
            pass
    assert str(path) in str(refusal.value)
    assert (contents(path.parent), asyncio.all_tasks()) == (before, tasks)


UNPRIVILEGED = """
import asyncio, os, sys
from perdure import StorageError
from support.runs import agent_of, runtime_of

async def said(work):
    try:
        print(await work)
    except StorageError as error:
        print(error)

async def read_and_send(path):
    async with runtime_of(database=path) as client:
        run = await client.get("0")
        print((await run.snapshot()).status)
        await run.send("go")

async def main(path):
    async with runtime_of(worker := agent_of(None)):  # Imports all that is needed, while it may.
        pass
    if os.geteuid() == 0:  # Root may write to anything.
        os.setuid(65534)
    await said(runtime_of(worker, database=path).__aenter__())
    await said(read_and_send(path))

asyncio.run(main(sys.argv[1]))
"""


async def test_a_read_only_file_is_refused_to_a_worker_and_can_be_read_by_a_client():
    with tempfile.TemporaryDirectory() as folder:
        await fill(path := Path(folder, "runs.db"))
        path.parent.chmod(0o777)
        path.chmod(0o444)
        before = path.read_bytes()
        to_worker, status, to_sender = run_python("-c", UNPRIVILEGED, path).stdout.splitlines()
        assert "runs.db is read-only" in to_worker
        assert status == "waiting_for_external_event"
        assert "right" in to_sender
        assert path.read_bytes() == before


def modes(folder):
    return {(file.is_dir(), stat.S_IMODE(file.stat().st_mode)) for file in folder.rglob("*")}


@pytest.fixture
def no_umask():
    umask = os.umask(0)
    yield
    os.umask(umask)


async def test_the_database_its_log_its_locks_and_its_backups_are_private(path, no_umask):
    async with runtime_of(agent, database=path) as runtime, runtime_of(database=path) as client:
        await client.start("agent", {})
        await runtime.backup(path.with_name("copy.db"))
        names = {file.name for file in path.parent.iterdir()}
        assert names == {"runs.db", "runs.db-wal", "runs.db-shm", "runs.db-owners", "copy.db"}
        assert len(list(Path(f"{path}-owners").iterdir())) == 2
        assert modes(path.parent) == {(False, 0o600), (True, 0o700)}


async def test_a_file_that_was_made_for_a_group_shares_its_log_and_locks_with_that_group(path):
    path.touch()
    path.chmod(0o660)
    async with runtime_of(agent, database=path) as runtime:
        await runtime.start(agent, {})
        assert modes(path.parent) == {(False, 0o660), (True, 0o770)}
