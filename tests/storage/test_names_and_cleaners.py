"""A SQLite database gains a second name, or its files lose theirs."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from perdure_storage.errors import StorageError
from perdure_storage.sqlite import locks
from support.neighbours import linux_only, outsider, read_folder
from support.runs import agent_of, runtime_of
from support.stores import new_run, opened, process, row

IDS = "SELECT id FROM runs ORDER BY key"
TRY_TO_OPEN = """
try:
    async with opened(argv[0]) as store:
        print("reaped", await store.reap())
except Exception as error:
    print(repr(error))
"""


@pytest.fixture
def database(tmp_path):
    return str(tmp_path / "runs.db")


@pytest.fixture(params=["native", "portable"])
def either_kind_of_locks(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(locks, "AVAILABLE", False)


def another_opens(database):
    with process(TRY_TO_OPEN, database) as other:
        return other.stdout.read().strip()


def replace(path):
    os.replace(shutil.copy(path, f"{path}.copy"), path)


ACCIDENTS = {"removed": os.unlink, "renamed": lambda path: os.rename(path, f"{path}.1"), "replaced": replace}


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
@pytest.mark.parametrize("accident", ACCIDENTS)
async def test_no_commit_is_acknowledged_once_a_file_has_lost_its_name(
    database, accident, suffix, either_kind_of_locks
):
    async with opened(database) as store:
        await store.create(new_run("before"))
        ACCIDENTS[accident](database + suffix)
        for attempt in (
            store.create(new_run("first")),
            store.create(new_run("second")),
            store.load("before"),
        ):
            with pytest.raises(StorageError, match=f"runs.db{suffix} was removed, renamed or replaced"):
                await attempt
    if suffix or accident == "renamed":
        survivors = outsider(database if suffix else f"{database}.1", IDS)
        assert "before" in survivors
        assert "second" not in survivors


@linux_only
@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
@pytest.mark.parametrize("accident", ["removed", "replaced"])
async def test_no_second_process_starts_on_what_is_left(database, store, accident, suffix):
    await store.create(new_run("a"))
    ACCIDENTS[accident](database + suffix)
    assert another_opens(database).lower().count("stop th") == 1


async def test_a_commit_whose_log_is_removed_half_way_is_not_acknowledged(database, store):
    async def work(db):
        await db.run("INSERT INTO settings VALUES ('a', 'b')")
        os.unlink(f"{database}-wal")

    with pytest.raises(StorageError, match="was removed"):
        await store._write(work)


async def test_an_idle_process_saves_what_a_removed_log_held_before_it_is_killed(database):
    script = """
async with opened(argv[0]) as store:
    await store.create(new_run("a"))
    for suffix in ("-wal", "-shm"):
        os.unlink(argv[0] + suffix)
    await store.changed()
    os.kill(os.getpid(), 9)
"""
    with process(script, database) as worker:
        assert worker.wait() == -9
    assert outsider(database, IDS) == "[('a',)]"


async def test_a_backup_that_is_moved_over_a_live_file_is_not_given_its_log(database, tmp_path):
    async with opened(backup := tmp_path / "backup.db") as store:
        await store.create(new_run("restored"))
    async with opened(database) as store:
        await store.create(new_run("live", events=500))
        os.replace(backup, database)
    assert outsider(database, IDS) == "[('restored',)]"


async def test_work_goes_on_once_a_renamed_folder_is_back(tmp_path):
    (folder := tmp_path / "data").mkdir()
    async with opened(folder / "runs.db") as store:
        folder.rename(tmp_path / "elsewhere")
        with pytest.raises(StorageError):
            await store.create(new_run("a"))
        (tmp_path / "elsewhere").rename(folder)
        await store.create(new_run("b"))
        assert (await row(store, "b")).owner == store.owner


@linux_only
async def test_an_owner_outlives_the_owners_folder(database, store):
    await store.create(new_run("a"))
    shutil.rmtree(f"{database}-owners")
    assert another_opens(database) == "reaped 0"


async def test_a_worker_is_listed_again_after_the_owners_folder_is_removed(database, either_kind_of_locks):
    async with opened(database) as store, opened(database, ()) as client:
        await store.create(new_run("a"))
        shutil.rmtree(f"{database}-owners")
        await store.changed()
        read_folder(database)
        assert (await client.reap(), [worker.id for worker in await client.workers()]) == (0, [store.owner])


@pytest.mark.parametrize("call", ["mkdir", "open"])
async def test_a_worker_starts_though_the_owners_folder_is_removed_as_it_is_made(database, monkeypatch, call):
    real, removed = getattr(os, call), []

    def then_remove(path, *arguments, **options):
        made = real(path, *arguments, **options)
        if "-owners" in str(path) and not removed:
            removed.append(path)
            shutil.rmtree(f"{database}-owners")
        return made

    monkeypatch.setattr(os, call, then_remove)
    async with runtime_of(agent_of(asyncio.sleep), database=database) as runtime:
        assert removed
        assert [worker.pid for worker in await runtime.workers()] == [os.getpid()]


async def test_a_hard_link_is_refused_and_the_name_in_use_goes_on(database, store, tmp_path):
    await store.create(new_run("a"))
    os.link(database, tmp_path / "same.db")
    assert "StorageError" in another_opens(tmp_path / "same.db")
    assert [file.name for file in tmp_path.glob("same*")] == ["same.db"]
    assert another_opens(database) == "reaped 0"
    await store.create(new_run("b"))


async def test_a_hard_link_cannot_hide_the_log_of_a_killed_process(database, tmp_path):
    script = "async with opened(argv[0]) as s: await s.create(new_run('a')); os.kill(os.getpid(), 9)"
    with process(script, database) as worker:
        worker.wait()
    os.link(database, tmp_path / "same.db")
    assert "2 hard links" in another_opens(tmp_path / "same.db")
    assert another_opens(database) == "reaped 1"


@linux_only
async def test_a_live_file_is_refused_under_a_new_name(database, store, tmp_path):
    os.rename(database, tmp_path / "new.db")
    assert "in use with another log" in another_opens(tmp_path / "new.db")


@linux_only
@pytest.mark.parametrize(("mounted", "said"), [("", "opened"), ("runs.db", "Mount its folder")])
async def test_a_mounted_folder_works_and_a_mounted_file_is_refused(tmp_path, mounted, said):
    real, alias = tmp_path / "real", tmp_path / "an alias"
    for folder in (real, alias):
        folder.mkdir()
        (folder / "runs.db").touch()
    private = ["unshare", "--mount", "sh", "-c", 'mount --bind "$1" "$2" && shift 2 && exec "$@"', "sh"]
    command = [*private, real / mounted, alias / mounted]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to mount")
    script = "import perdure, sys\nwith perdure.SyncRuntime(sys.argv[1]): print('opened')"
    command += [sys.executable, "-c", script, alias / "runs.db"]
    async with opened(real / "runs.db") if not mounted else asyncio.timeout(None):
        done = subprocess.run(command, capture_output=True, text=True)
    assert said in done.stdout + done.stderr.rpartition("StorageError")[2]


async def test_a_relative_name_keeps_its_meaning_when_the_folder_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("other")
    async with opened(name := "what? 100% #1.db") as store:
        monkeypatch.chdir("other")
        await store.create(new_run("a"))
        await store.reclaim()
        assert await store.faults() == []
        assert another_opens(Path("..", name)) == "reaped 0"
    assert os.listdir() == []
