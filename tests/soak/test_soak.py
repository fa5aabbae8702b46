"""The soak at a small size: it passes, and it finds bugs that are planted in Perdure."""

import re
from pathlib import Path

import pytest

from support.postgres import server_url
from support.world import run_python

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

WITH_A_BUG = """
import sys
from soak import run, storm
storm.FUNERAL_SECONDS = 1
{}
sys.exit(run.main(["--store", "sqlite", "--kills", "{}", "--jobs", "{}"]))
"""

LONG, SHORT = (400, 200), (30, 30)
"""Kills and jobs. The first fault stops a soak, but a loss is found only at its end."""

BUGS = {
    "a child keeps its parent's locks": (
        "from perdure_storage.sqlite import forks\nforks.keep_from_children = lambda resource: None",
        "taken for alive",
        LONG,
    ),
    "a reader of the folder drops the only locks on the log": (
        "from perdure_storage.sqlite import guard\n"
        "guard.Guard._hold_open = lambda self, database: database.drop()",
        "(?m)^SQLite: (?!Never exercised|The journal)",  # A damaged database can show as any fault.
        LONG,
    ),
    "an owner is known only by its file": (
        "from perdure_storage.sqlite import presence\n"
        "presence.Presence._holds_its_byte = presence.Presence.lacks_file = lambda *_: False",
        "taken for dead",
        LONG,
    ),
    "a fork does not know its original's writes": (
        "from perdure.stored import inheritance\ninheritance._after = lambda original, checkpoint: []",
        r"Duplicate: \d",
        LONG,
    ),
    "a business key is forgotten once its write has succeeded": (
        "from perdure_storage.sql import once\n"
        "async def change(db, *arguments, real=once.change):\n"
        "    await real(db, *arguments)\n"
        "    await db.run('DELETE FROM once_keys WHERE answer IS NOT NULL')\n"
        "once.change = change",
        "Duplicate: order",
        LONG,
    ),
    "a permit is granted whether or not there is room": (
        "from perdure_storage.sql import granting\n"
        "real = granting._in_turn\n"
        "granting._in_turn = lambda db, name, scope, room, taken: real(db, name, scope, room + 9, taken)",
        "under a limit of|had the place in the queue",
        LONG,
    ),
    "no notice is made": (
        "from perdure.stored import notices\nnotices.Announcement.__call__ = lambda self, notifier: []",
        "Lost: notice request",
        SHORT,
    ),
}


def figures(process):
    rows = re.findall(r"^\| (\w.*) \| ([\d,]+) \|$", process.stdout, re.MULTILINE)
    return {label: int(figure.replace(",", "")) for label, figure in rows}


@pytest.fixture(autouse=True)
def evidence_goes_with_the_test(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def soak(*arguments, expect=0):
    return run_python(Path(__file__).with_name("run.py"), *arguments, expect=expect, timeout=550)


@pytest.mark.parametrize("store", ["sqlite", "postgresql"])
def test_a_small_soak_repeats_and_loses_nothing(store):
    if store == "postgresql":
        server_url()
    found = figures(soak("--store", store, "--kills", 80, "--jobs", 40))
    assert found.items() >= {"Kills": 80, "Duplicates": 0, "Lost": 0, "Other faults": 0}.items()


def test_a_soak_that_leaves_a_feature_out_fails_and_keeps_its_journal(tmp_path):
    process = soak("--store", "sqlite", "--kills", 1, expect=1)
    assert "Never exercised: Jobs done by LangGraph." in process.stderr
    [journal] = tmp_path.glob("*/journal")
    assert f"kept in {journal.parent}" in process.stderr


@pytest.mark.parametrize(("plant", "symptom", "size"), BUGS.values(), ids=BUGS)
def test_it_finds(plant, symptom, size):
    process = run_python("-c", WITH_A_BUG.format(plant, *size), expect=1, timeout=550)
    assert re.search(symptom, process.stderr), process.stderr
