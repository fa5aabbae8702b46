"""What becomes of an ask: it finds its operation, reuses an earlier write, opens a new one, or must wait."""

import pytest
from msgspec import Raw
from msgspec.structs import replace

from perdure.core import matcher
from perdure.core.live import Ask
from perdure.core.operations import Inherited
from perdure.core.state import ChildGroup, Origin
from support.rules import APPROVED, LATER, NOW, UNDECIDED, entry_of, intent, op, run_of, table, write

PAY_5, PAY_6, MAIL, FETCH = write("pay:5"), write("pay:6"), write("mail"), intent("fetch")
PAID, FETCHED = op(PAY_5, "succeeded"), op(FETCH, "succeeded")
KEYED_5, KEYED_6 = (replace(each, id="keyed", key="order") for each in (PAY_5, PAY_6))
NOTHING, OPENS, REUSES = [], ["Opened"], ["Reused"]


def matched(run, ask):
    """The names of what the matcher yields for the first ask of a new entry."""
    ask = ask if isinstance(ask, Ask) else Ask(ask)
    entry = entry_of(ask.intent, owed=matcher.owed(run) - {ask.intent.id})
    return [type(output).__name__ for output in matcher.match(run, entry, ask, NOW)]


FIRST_ASKS = {
    "a call is opened, for `calls` to dispatch": (PAY_5, OPENS),
    "a value is recorded at once": (Ask(intent("now", "value"), Raw(b"1")), ["Recorded"]),
    "a call that needs approval opens a request": (Ask(PAY_5, schema=Raw(b"{}")), ["Opened", "Requested"]),
    "a drain never waits": (Ask(intent("go", "receive"), drain=True), ["Opened", "Succeeded"]),
    "a join asks the other run to report": (intent("child", "join"), ["Opened", "Send"]),
    "unless that has ended": (Ask(intent("child", "join"), Raw(b"{}")), ["Opened", "Succeeded"]),
    "a spawn commits with its child": (
        Ask(intent("kid", "spawn"), group=ChildGroup("kid")),
        ["Spawned", "Create"],
    ),
}


@pytest.mark.parametrize(("ask", "expected"), **table(FIRST_ASKS))
def test_a_first_ask(ask, expected):
    assert matched(run_of(), ask) == expected


RE_ENTRIES = {
    "a finished write is answered from the journal": (run_of(PAID), PAY_5, NOTHING),
    "a failed one is too": (run_of(op(PAY_5, "failed")), PAY_5, NOTHING),
    "an unknown one is not opened again": (run_of(op(PAY_5, "unknown")), PAY_5, NOTHING),
    "a new write waits, since it may be the old one with other arguments": (run_of(PAID), PAY_6, NOTHING),
    "even a write by another tool waits": (run_of(PAID), MAIL, NOTHING),
    "a new read does not": (run_of(PAID), FETCH, OPENS),
    "nor does a write in on_resume": (run_of(PAID), write("mail", scope="on_resume"), OPENS),
    "nor one after the divergence is accepted": (run_of(PAID, waived=["pay:5"]), PAY_6, OPENS),
    "a keyed call that went out keeps its outcome": (run_of(op(KEYED_5, "succeeded")), KEYED_6, NOTHING),
    "one that did not takes the new arguments": (run_of(op(KEYED_5)), KEYED_6, ["Withdrawn", "Opened"]),
    "and its approval does not carry over to them": (
        run_of(op(KEYED_5, request=APPROVED)),
        Ask(KEYED_6, schema=Raw(b"{}")),
        ["Decided", "Withdrawn", "Opened", "Requested"],
    ),
    "the loser of a race is held back": (run_of(dropped=["fetch"]), FETCH, NOTHING),
}


@pytest.mark.parametrize(("run", "ask", "expected"), **table(RE_ENTRIES))
def test_an_ask_on_re_entry(run, ask, expected):
    assert matched(run, ask) == expected


OWED = {
    **{
        f"a write that is {each}": (run_of(op(PAY_5, each)), True)
        for each in ("started", "succeeded", "unknown")
    },
    **{f"not one that is {each}": (run_of(op(PAY_5, each)), False) for each in ("pending", "failed")},
    "not a read": (run_of(FETCHED), False),
    "not a write of on_resume": (run_of(op(write("pay", scope="on_resume"), "succeeded")), False),
    "not the step's, while on_interrupt runs in its place": (run_of(PAID, interrupts=[Raw(b"1")]), False),
}


@pytest.mark.parametrize(("run", "expected"), **table(OWED))
def test_what_must_be_asked_for_again(run, expected):
    assert matcher.owed(run) == (set(run.journal) if expected else set())


FRESH_READS = {
    "a plain read keeps its result": (run_of(FETCHED), "no", False),
    "a fresh one is made again": (run_of(FETCHED), "unless_used", True),
    "but only once in an entry": (run_of(op(FETCH, "succeeded", at=LATER)), "unless_used", False),
    "and not if a write went out after it": (run_of(FETCHED, last_write=LATER), "unless_used", False),
    "or an equal read, as in a polling loop": (run_of(FETCHED, op(intent("next"))), "unless_used", False),
    "in on_resume it is made again even then": (run_of(FETCHED, last_write=LATER), "always", True),
    "a denial stands": (run_of(op(FETCH, "failed", request=UNDECIDED, attempts=0)), "always", False),
}


@pytest.mark.parametrize(("run", "fresh", "again"), **table(FRESH_READS))
def test_whether_a_recorded_read_is_made_again(run, fresh, again):
    assert matched(run, Ask(FETCH, fresh=fresh, successor="next")) == (["Reopened"] if again else NOTHING)


def inheriting(earlier=PAID, **options):
    return run_of(inherited=[Inherited.of(earlier, **options)])


INHERITED = {
    "an equal call gets the earlier result": (inheriting(), PAY_5, REUSES),
    "the same tool with other arguments waits": (inheriting(), PAY_6, NOTHING),
    "unless on_interrupt has redirected the run": (inheriting(strict=False), PAY_6, OPENS),
    "but even then not under the same key": (inheriting(op(KEYED_5), strict=False), KEYED_6, NOTHING),
    "another tool is free": (inheriting(), MAIL, OPENS),
    "so is another step": (inheriting(step="other"), PAY_5, OPENS),
    "what was only partly done is neither reused nor repeated": (
        inheriting(strict=False, partial=True),
        PAY_5,
        NOTHING,
    ),
    "a fork waits while its original may still write": (run_of(origin=Origin("first", 1)), MAIL, NOTHING),
    "and goes on once it cannot": (run_of(origin=Origin("first", 1, unsettled=False)), MAIL, OPENS),
    "or if it was told to repeat": (run_of(origin=Origin("first", 1, reuse=False)), MAIL, OPENS),
}


@pytest.mark.parametrize(("run", "ask", "expected"), **table(INHERITED))
def test_a_write_after_a_replan_a_rollback_or_a_fork(run, ask, expected):
    assert matched(run, ask) == expected


AGREED = op(PAY_5, request=APPROVED)
DIVERGENCES = {
    "it has asked for all its writes": (run_of(PAID), entry_of(), None),
    "it has left one out": (run_of(PAID), entry_of(owed={"pay:5"}), "pay 5 went out earlier"),
    "it asks for another instead": (
        run_of(PAID),
        entry_of(PAY_6, owed={"pay:5"}),
        "It asks for pay 6, but pay 5",
    ),
    "on_resume has replanned before the step": (run_of(PAID), entry_of(owed={"pay:5"}, in_step=False), None),
    "it contradicts an inherited write": (inheriting(), entry_of(PAY_6), "pay 5 was written before"),
    "it has left out an approved call": (run_of(AGREED), entry_of(), "pay 5 was approved"),
    "which is fine after a fresh read": (run_of(AGREED), entry_of(saw_news=True), None),
    "or if it calls that tool otherwise": (run_of(AGREED, op(PAY_6, at=LATER)), entry_of(PAY_6), None),
    "or if nobody has approved it yet": (run_of(op(PAY_5, request=UNDECIDED)), entry_of(), None),
}


@pytest.mark.parametrize(("run", "entry", "words"), **table(DIVERGENCES))
def test_whether_a_step_has_diverged(run, entry, words):
    why = matcher.divergence(run, entry)
    assert why is None if words is None else (why.code == "diverged" and words in why.message)
