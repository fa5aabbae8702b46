"""The ported ticket handler differs from the plain one in little, does the same, and survives kills."""

import contextlib
import difflib
import runpy
import sqlite3
import sys
import time
from pathlib import Path
from unittest import mock

import pytest

from perdure_actors import ManualClock
from support.programs import EXAMPLES
from support.provider import Provider, Says
from support.runs import idle, result, runtime_of
from support.world import KILLED, run_python

FOLDER = EXAMPLES / "porting"
REPLY = "We have refunded $25."
SENT = [
    "bank: refund 2500 cents on o-17",
    f"mail: ann@example.com, {REPLY}",
    "mail: ann@example.com, Did that settle it?",
]


def test_only_imports_decorators_the_client_and_the_sleep_differ():
    before, after = ((FOLDER / name).read_text().splitlines() for name in ("before.py", "after.py"))
    changed = [line for line in difflib.ndiff(before, after) if line[0] in "+-" and line[2:]]
    assert [line for line in changed if not line[2:].startswith(("@", "import ", "from "))] == [
        "- client = AsyncOpenAI()",
        "+ client = AsyncOpenAI(http_client=http_client())",
        "-     await asyncio.sleep(24 * 3600)",
        "+     await current_context().sleep(24 * 3600)",
    ]


@pytest.fixture
def provider(tmp_path, monkeypatch):
    """A scripted model, and an empty current folder."""
    with Provider() as provider:
        provider.script = [Says(calls=[("refund", {"order_id": "o-17", "cents": 2500})]), Says(REPLY)]
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(FOLDER)
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
        yield provider
    sys.modules.pop("services", None)


def assert_each_thing_was_done_once(provider):
    with contextlib.closing(sqlite3.connect("shop.db")) as shop:
        assert shop.execute("SELECT * FROM replies").fetchall() == [("t-1", REPLY)]
    assert Path("sent.txt").read_text().splitlines() == SENT
    assert [request["messages"][-1]["role"] for request in provider.requests] == ["user", "tool"]


async def test_before(provider):
    example = runpy.run_path(str(FOLDER / "before.py"))
    with mock.patch.dict(example["handle"].__globals__, asyncio=mock.AsyncMock()):
        assert await example["handle"]("t-1") == REPLY
    assert_each_thing_was_done_once(provider)


VICTIM = """
import sys
sys.path.insert(0, sys.argv[1])
import after, services
from perdure import SyncRuntime
from support.world import die

async def post_and_die(service, request, post=services.post):
    await post(service, request)
    if service == "bank":
        die()

services.post = post_and_die
with SyncRuntime("runs.db", agents=[after.handle], durability="process") as runtime:
    runtime.start(after.handle.bind("t-1"), run_id="t-1").wait_idle(60)
    die()
"""


@pytest.mark.slow
async def test_after_is_killed_after_its_refund_and_in_its_wait_and_has_its_prompt_edited(provider):
    run_python("-c", VICTIM, FOLDER, expect=KILLED)
    handle = runpy.run_path(str(FOLDER / "after.py"))["handle"]
    async with runtime_of(database="runs.db") as client:
        *_, refund = await (await client.get("t-1")).effects()
        assert (refund.tool, refund.status) == ("refund", "started")
    async with runtime_of(handle, database="runs.db") as runtime:
        assert (await idle(await runtime.get("t-1"))).reason.code == "unknown_outcome"
    async with runtime_of(database="runs.db") as client:
        await (await client.get("t-1")).resolve(refund.id, result="refunded")
    run_python("-c", VICTIM, FOLDER, expect=KILLED)
    assert Path("sent.txt").read_text().splitlines() == SENT[:2]

    handle.function.__globals__["INSTRUCTIONS"] = "Be brief."
    tomorrow = runtime_of(handle, database="runs.db", clock=ManualClock(time.time() + 24 * 3600))
    report = await tomorrow.check(rehearse=True)
    assert (report.checked, report.problems) == (1, [])
    async with tomorrow:
        assert await result(await tomorrow.get("t-1")) == REPLY
    assert_each_thing_was_done_once(provider)
