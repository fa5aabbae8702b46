"""Stores on one SQLite file hear of each other's commits at once, and by polling where they cannot."""

import asyncio
import os
import socket
import sys

import pytest

from perdure_storage.sqlite import doorbell
from perdure_storage.sqlite import store as sqlite
from support.runs import PATIENCE, agent_with, runtime_of
from support.stores import new_run, opened, process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems only poll")


@pytest.fixture
def no_polling(monkeypatch):
    monkeypatch.setattr(sqlite, "POLL_SECONDS", 10 * PATIENCE)


async def echo(ctx):
    await ctx.reply(await ctx.receive("ask", int))
    return echo


async def converse(path, requests):
    async with asyncio.timeout(PATIENCE), runtime_of(database=path) as client:
        run = await client.start("agent", {})
        return [await run.request("ask", number) for number in range(requests)]


async def test_a_client_and_a_worker_converse_with_no_polling(path, no_polling):
    async with runtime_of(agent_with(echo), database=path):
        assert await converse(path, 2 * doorbell.BURST) == list(range(2 * doorbell.BURST))
        assert await converse(path, 1) == [0]  # A new client has taken the name of the one that left.


async def test_a_commit_of_another_process_is_heard(path, no_polling):
    async with opened(path) as store, asyncio.timeout(PATIENCE):
        script = "async with opened(argv[0]) as store:\n    await store.create(new_run('a'))\n    input()"
        with process(script, path):
            while not await store.rows(["a"]):
                await store.changed()


async def test_a_store_that_finds_no_free_name_polls(path, monkeypatch):
    monkeypatch.setattr(doorbell, "SLOTS", 1)
    async with runtime_of(agent_with(echo), database=path):
        assert await converse(path, 1) == [0]


async def test_a_store_that_never_listens_holds_up_no_commit(path):
    async with opened(path) as store, opened(path), asyncio.timeout(PATIENCE):
        waiting = asyncio.create_task(store.changed())
        await store.create(new_run("first"))
        await waiting
        for number in range(600):  # More rings than a socket holds.
            await store.forget("scope", str(number))
        assert len(await store.rows(["first"])) == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
async def test_a_forked_child_keeps_no_name_and_leaves_its_parent_listening(path, no_polling):
    async with runtime_of(agent_with(echo), database=path):
        assert len(ours := bells(path)) == 1
        if not (child := os.fork()):
            os._exit(len(bells(path)))
        assert os.waitpid(child, 0)[1] == 0
        assert (await converse(path, 1), bells(path)) == ([0], ours)
    assert bells(path) == []


def bells(path):
    """The names of this process's sockets for that file."""
    names = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        try:
            borrowed = socket.socket(fileno=descriptor)
        except OSError:
            continue
        names.append(borrowed.getsockname())
        borrowed.detach()
    return [name for name in names if isinstance(name, bytes) and b" %d " % path.stat().st_ino in name]


async def test_a_store_opens_where_sockets_are_forbidden(path, monkeypatch):
    class Forbidden(socket.socket):
        def __new__(cls, *_, **__):
            raise RuntimeError("A test tried to use socket.socket.")  # As pytest-socket and audit hooks do.

    monkeypatch.setattr(socket, "socket", Forbidden)
    async with opened(path) as store:
        assert await store.rows(["a"]) == []
