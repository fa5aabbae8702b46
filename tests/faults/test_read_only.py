"""A client reads a database that it may not write to."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from perdure import Runtime
from release.format_1 import SAMPLE
from support.stores import process

READER = """
from perdure import Runtime, StorageError
async with Runtime(":memory:"):  # Imports all that is needed, while it may.
    pass
if os.geteuid() == 0:  # Root may write to anything.
    os.seteuid(65534)
async with Runtime(argv[0], create=False) as client:
    print(len((await client.list()).items), (await client.doctor()).ok, flush=True)
    sys.stdin.readline()
    for attempt in (client.start("job", {}), client.list()):
        try:
            await attempt
            print("done")
        except StorageError as error:
            print(error)
"""


@pytest.fixture
def folder():
    """One that another user can reach."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)
        os.chmod(name, 0o700)


async def closed(path):
    async with Runtime(path) as client:
        await client.start("job", {})
    return 1


async def backup(path):
    async with Runtime(":memory:") as client:
        await client.start("job", {})
        await client.backup(path)
    return 1


async def copied_with_its_log(path):
    with tempfile.TemporaryDirectory() as live:
        async with Runtime(f"{live}/runs.db") as client:
            await client.start("job", {})
            for suffix in ("", "-wal"):
                shutil.copy(f"{live}/runs.db{suffix}", f"{path}{suffix}")
    return 1


async def left_by_a_kill(path):
    script = (
        "from perdure import Runtime\nasync with Runtime(argv[0]) as r: await r.start('job', {}); os._exit(0)"
    )
    with process(script, path) as child:
        child.wait()
    shutil.rmtree(f"{path}-owners")
    return 1


async def of_format_1(path):
    async with Runtime(shutil.copy(SAMPLE, path)) as client:
        return len((await client.list()).items)


def protect(folder, file_mode, folder_mode):
    files = {file: file.read_bytes() for file in folder.iterdir() if file.is_file()}
    for file in files:
        file.chmod(file_mode)
    folder.chmod(folder_mode)
    return files


@pytest.mark.parametrize(
    ("make", "file_mode", "folder_mode"),
    [
        (backup, 0o444, 0o777),
        (backup, 0o666, 0o555),
        (closed, 0o444, 0o777),
        (closed, 0o666, 0o555),
        (copied_with_its_log, 0o444, 0o777),
        (left_by_a_kill, 0o444, 0o555),
        (of_format_1, 0o444, 0o555),
    ],
)
async def test_it_is_read_whole_and_left_as_it_was(folder, make, file_mode, folder_mode):
    runs = await make(path := folder / "runs.db")
    before = protect(folder, file_mode, folder_mode)
    with process(READER, path) as reader:
        found, to_writer, to_reader = reader.communicate("\n")[0].splitlines()
    assert (found, to_reader) == (f"{runs} True", "done")
    assert "runs.db is read-only" in to_writer
    assert protect(folder, file_mode, folder_mode) == before


async def test_a_reader_with_no_locks_is_told_when_a_writer_arrives(folder):
    await closed(path := folder / "runs.db")
    protect(folder, 0o444, 0o555)
    with process(READER, path) as reader:
        assert reader.stdout.readline() == "1 True\n"
        protect(folder, 0o644, 0o755)
        async with Runtime(path) as writer:
            await writer.start("job", {})
            assert "Open it again" in reader.communicate("\n")[0].splitlines()[-1]
