"""The soak's audit, given journals that are written here."""

import pytest

from soak.audit import Audit
from soak.jobs import COMPENSATED, job
from soak.journal import Entry, Journal

PAYING = next(n for n in range(1, 100) if any(write.tool == "pay" for write in job(n).due))
QUEUED = next(n for n in range(100) if job(n).agent == "queued")


def made(writes):
    approvals = [("approving", write.what) for write in writes if write.tool == "pay"]
    return [*approvals, *(("wrote", write.what) for write in writes)]


def own(number):
    return [write for write in job(number).due if write.tool != "refund"]


DONE = made(job(0).due)
UNDOABLE = [write for write in job(0).due if write.tool in COMPENSATED]
FIRST = UNDOABLE[0].what
UNDONE = [("undid", write.what) for write in UNDOABLE]
ROLLED_BACK = [*DONE, ("rolling back", 0), *UNDONE, ("rolled back", 0)]
NOTICE = ("saw", FIRST, "notice request job-0 r")

SOUND = {
    "each write once": DONE,
    "a rollback": ROLLED_BACK,
    "writes made again after a rollback": [*ROLLED_BACK, ("resuming", 0), *made(UNDOABLE)],
    "an erased job is due nothing": [("wrote", FIRST), NOTICE, ("erasing", 0), ("erased", 0)],
    "a dead worker's write is looked for": [
        *(("began", FIRST, "send", 7), ("killing", 7), ("looked", FIRST, None, 8)),
        *DONE,
    ],
}

FAULTY = {
    f"Duplicate: {FIRST}": [*DONE, *made(UNDOABLE[:1])],
    "Duplicate: order 0": [*DONE, ("wrote", "order 0")],
    f"Duplicate: the undoing of {FIRST}": [*ROLLED_BACK[:-1], UNDONE[0], ("rolled back", 0)],
    f"Lost: {FIRST}": [entry for entry in DONE if entry != ("wrote", FIRST)],
    f"Lost: the undoing of {FIRST}": [entry for entry in ROLLED_BACK if entry != UNDONE[0]],
    "Lost: tick 5": [*DONE, ("due", "tick 5")],
    "Lost: notice request": [*DONE, NOTICE],
    "after its job had been erased": [("erasing", 0), ("erased", 0), *made(UNDOABLE[:1])],
    "undone outside a rollback": [*DONE, UNDONE[0], *made(UNDOABLE[:1])],
    "with no approval": [*DONE, *(("wrote", write.what) for write in own(PAYING))],
    "had the place in the queue": [*DONE, *made(own(QUEUED)[:1]), *made(own(QUEUED + 1)[:1])],
    "3 calls were in flight": [*DONE, *(("began", f"{n}.2", "send_limited", n) for n in range(3))],
    "taken for dead": [("began", FIRST, "send", 7), ("looked", FIRST, None, 8), *DONE],
}


def faults(entries):
    audit = Audit()
    audit.read(Entry(*entry) for entry in entries)
    audit.conclude(jobs=1)
    return audit.faults


@pytest.mark.parametrize("entries", SOUND.values(), ids=SOUND)
def test_it_accepts(entries):
    assert faults(entries) == []


@pytest.mark.parametrize(("symptom", "entries"), FAULTY.items(), ids=FAULTY)
def test_it_reports(symptom, entries):
    [fault] = faults(entries)
    assert symptom in fault


def test_a_write_that_a_kill_cuts_short_was_not_made(tmp_path):
    journal = Journal(tmp_path / "journal")
    journal.write("0.0", "first key")
    journal.path.write_bytes(journal.path.read_bytes()[:-1])
    assert (journal.news(), journal.find("first key")) == ([], None)
    journal.write("0.1", "second key")
    assert [entry.subject for entry in journal.news()] == ["0.1"]
    assert (journal.find("first key"), journal.find("second key")) == (None, "did 0.1")
