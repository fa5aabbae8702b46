"""The contract of every store: creating runs and committing to them."""

import asyncio
import sqlite3

import pytest

from perdure_storage.errors import Exists, Stale, StorageError
from perdure_storage.records import Allowance, EventRow, LogRow, Usage
from support.stores import change, new_run, opened, row, send, status_row

ODD = "nul \0, escape \uffff \uffff!, quotes '\" ? $1 %s; -- \N{SNOWMAN}"


async def together(*jobs):
    return await asyncio.gather(*jobs, return_exceptions=True)


async def test_a_run_comes_back_as_it_was_committed(store, other):
    key = await store.create(new_run("a", tags={"team": "north"}))
    await store.commit(change(key, 1, events=2, charge=Usage(1, 2, 2**40, 0.25, 1)))

    stored = await other.load("a")
    assert (stored.row.key, stored.row.seq, stored.row.step, stored.row.owner) == (key, 3, "pay", store.owner)
    assert (stored.row.status, stored.row.version, stored.row.tags) == ("running", 1, {"team": "north"})
    assert (stored.row.created_at, stored.row.updated_at) == (0.0, 1.0)
    assert stored.row.usage == Usage(1, 2, 2**40, 0.25, 1)
    assert [event.seq for event in stored.events] == [1, 2, 3]
    assert stored.events[2] == EventRow(3, 3.0, "step.completed", b'{"n":3}')
    assert (stored.head, stored.unread, stored.ancestors) == (None, [], [])
    assert await other.load("b") is None


async def test_loading_starts_from_the_latest_head(store):
    key = await store.create(new_run("a", head=b"first"))
    await store.commit(change(key, 1, events=2, head=b"second"))
    assert (await store.load("a")).events == []
    await store.commit(change(key, 3))

    stored = await store.load("a")
    assert (stored.head, [event.seq for event in stored.events]) == (b"second", [4])


async def test_a_taken_id_is_refused_with_the_first_fingerprint(store, other):
    await store.create(new_run("a"))
    again = new_run("a", tags={"late": "yes"})
    again.fingerprint = "other input"
    with pytest.raises(Exists) as refusal:
        await other.create(again)
    assert (refusal.value.run_id, refusal.value.fingerprint) == ("a", "input of a")
    assert (await row(store, "a")).tags == {}


async def test_of_two_stores_that_create_the_same_runs_one_wins_each(store, other):
    ids = [f"run-{n}" for n in range(20)]
    results = await together(*(each.create(new_run(run_id)) for each in (store, other) for run_id in ids))
    for first, second in zip(results[:20], results[20:], strict=True):
        assert {type(first), type(second)} == {int, Exists}


@pytest.mark.parametrize("extras", [{}, {"status_row": status_row("paused")}], ids=["plain", "extras"])
async def test_a_commit_is_fenced_by_owner_and_by_seq(store, other, extras):
    key = await store.create(new_run("a"))
    before = await store.load("a")
    loaded = {"head": b"head", "logs": [LogRow("notes", 0, b"note")], "charge": Usage(steps=1), **extras}

    for who, target, seq in [(other, key, 1), (store, key, 0), (store, key, 2), (store, key + 1, 1)]:
        with pytest.raises(Stale):
            await who.commit(change(target, seq, **loaded))

    assert await store.load("a") == before
    assert await store.log("a", "notes", 0, 9) == []


async def test_a_released_run_takes_no_more_commits(store):
    key = await store.create(new_run("a"))
    await store.commit(change(key, 1, release=True, wake_at=7.5))
    with pytest.raises(Stale):
        await store.commit(change(key, 2))
    found = await row(store, "a")
    assert (found.owner, found.wake_at, found.seq) == (None, 7.5, 2)


async def test_of_two_commits_on_one_seq_in_one_group_the_first_wins(store):
    key = await store.create(new_run("a"))
    first, second = await together(store.commit(change(key, 1, kind="x")), store.commit(change(key, 1)))
    assert (first, type(second)) == (None, Stale)
    assert [event.kind for event in await store.events("a")] == ["run.created", "x"]


async def test_one_stale_commit_in_a_group_fails_alone(store):
    keys = await asyncio.gather(*(store.create(new_run(f"run-{n}")) for n in range(5)))
    commits = [change(key, 9 if n == 2 else 1, charge=Usage(steps=1)) for n, key in enumerate(keys)]

    results = await together(*map(store.commit, commits))

    assert [type(result) for result in results] == [type(None)] * 2 + [Stale] + [type(None)] * 2
    rows = [await row(store, f"run-{n}") for n in range(5)]
    assert [(found.seq, found.usage.steps) for found in rows] == [(2, 1), (2, 1), (1, 0), (2, 1), (2, 1)]


@pytest.mark.parametrize(
    "bad",
    [
        {"kind": "\ud800"},
        {"charge": Usage(tokens=2**63)},
        {"logs": [LogRow("notes", 0, b"x")] * 2},
        {"sent": [("\ud800", b"x")]},
        {"children": [new_run("good")]},
        {"status_row": status_row(message="\ud800")},
    ],
    ids=["surrogate", "overflow", "duplicate", "addressee", "child", "message"],
)
async def test_a_commit_that_cannot_be_stored_spoils_no_other(store, bad):
    good, spoilt = await store.create(new_run("good")), await store.create(new_run("spoilt"))
    owner = store.owner

    refusal, *rest = await together(
        store.commit(change(spoilt, 1, **bad)), store.commit(change(good, 1)), store.create(new_run("new"))
    )

    assert isinstance(refusal, ValueError | OverflowError | sqlite3.IntegrityError | Exists)
    assert not any(isinstance(result, Exception) for result in rest)
    assert [(await row(store, run_id)).seq for run_id in ("spoilt", "good", "new")] == [1, 2, 1]
    assert len(await store.events("spoilt")) == 1
    assert store.owner == owner


async def test_text_stays_text(store):
    key = await store.create(new_run(ODD, agent=ODD, tags={ODD: ODD}, status_row=status_row(message=ODD)))
    await store.commit(change(key, 1, kind=ODD, logs=[LogRow(ODD, 0, b"\0\xff")]))

    found = await row(store, ODD)
    assert (found.id, found.agent, found.message, found.tags) == (ODD, ODD, ODD, {ODD: ODD})
    assert [event.kind for event in await store.events(ODD, kinds=[ODD])] == [ODD]
    assert await store.log(ODD, ODD, 0, 1) == [b"\0\xff"]
    assert await store.load("nul ") is None


async def test_cancelling_a_waiter_leaves_the_store_working(store):
    keys = [await store.create(new_run(run_id)) for run_id in "ab"]
    for turns in range(6):
        waiters = [asyncio.ensure_future(job) for job in (store.load("a"), send(store, "a"))]
        for _ in range(turns):
            await asyncio.sleep(0)
        for waiter in waiters:
            waiter.cancel()
        await store.commit(change(keys[1], turns + 1))
        assert (await row(store, "b")).seq == turns + 2


async def test_closing_finishes_what_was_submitted_and_refuses_the_rest(database, other):
    async with opened(database) as store:
        key = await store.create(new_run("a"))
        submitted = store.commit(change(key, 1))
    await submitted
    assert (await row(other, "a")).seq == 2
    with pytest.raises(StorageError, match="closed"):
        await store.commit(change(key, 2))
    with pytest.raises(StorageError, match="closed"):
        await store.load("a")


async def test_children_are_created_with_the_commit_or_not_at_all(store):
    key = await store.create(new_run("root"))
    await store.create(new_run("taken"))
    child = new_run("child", parent="root", release=True, wake_at=0.0)

    with pytest.raises(Exists):
        await store.commit(change(key, 1, children=[child, new_run("taken", parent="root")]))
    assert await store.load("child") is None

    await store.commit(change(key, 1, children=[child]))
    stored = await store.load("child")
    assert (stored.row.parent, stored.row.owner) == ("root", None)
    assert [account.run_id for account in stored.ancestors] == ["root"]


async def test_a_charge_reaches_every_ancestor(store):
    await store.create(new_run("root", status_row=status_row(budget=Allowance(tokens=100))))
    await store.create(new_run("child", parent="root"))
    key = await store.create(new_run("leaf", parent="child"))
    charge = Usage(tokens=7, cost_usd=0.1)
    for seq in (1, 2, 3):
        await store.commit(change(key, seq, charge=charge, ancestors=["child", "root"]))

    accounts = {account.run_id: account for account in (await store.load("leaf")).ancestors}
    assert [account.usage for account in accounts.values()] == [Usage(tokens=21, cost_usd=0.3)] * 2
    assert (accounts["root"].budget, accounts["child"].budget) == (Allowance(tokens=100), None)


async def test_a_budget_refuses_only_a_budgeted_commit(store):
    key = await store.create(new_run("a", status_row=status_row(budget=Allowance(steps=1))))
    await store.commit(change(key, 1, charge=Usage(steps=1), budgeted=True))
    with pytest.raises(Stale, match="budget"):
        await store.commit(change(key, 2, charge=Usage(steps=1), budgeted=True))
    assert (await row(store, "a")).usage.steps == 1
    await store.commit(change(key, 2, charge=Usage(steps=1)))
    assert (await row(store, "a")).usage.steps == 2


async def test_children_of_two_owners_cannot_overspend_their_roots(store, other):
    for root in "xy":
        await store.create(new_run(root, status_row=status_row(budget=Allowance(tool_calls=25))))

    async def spend(owner, name, root):
        key = await owner.create(new_run(name, parent=root))
        for calls in range(100):
            try:
                call = change(key, calls + 1, charge=Usage(tool_calls=1), budgeted=True, ancestors=[root])
                await owner.commit(call)
            except Stale:
                return calls
        return None

    # The two owners reach the roots in opposite orders.
    plan = [(store, "x"), (store, "y"), (other, "y"), (other, "x")] * 2
    calls = await asyncio.gather(*(spend(owner, f"c{n}", root) for n, (owner, root) in enumerate(plan)))
    assert sum(calls) == 50
    assert [(await row(store, root)).usage.tool_calls for root in "xy"] == [25, 25]


@pytest.mark.parametrize("runs", [3, 300])
async def test_a_large_batch_is_stored_whole_but_for_the_commit_that_is_stale(store, runs):
    keys = await together(*(store.create(new_run(f"run-{number}")) for number in range(runs)))
    await asyncio.gather(*(store.commit(change(key, 1, events=2, head=b"%d" % key)) for key in keys))
    seqs = [3] * (runs - 1) + [2]
    outcomes = await together(*(store.commit(change(key, seq)) for key, seq in zip(keys, seqs, strict=True)))

    assert [type(outcome) for outcome in outcomes] == [type(None)] * (runs - 1) + [Stale]
    loaded = await asyncio.gather(*(store.load(f"run-{number}") for number in range(runs)))
    assert [stored.head for stored in loaded] == [b"%d" % key for key in keys]
    assert [[event.seq for event in stored.events] for stored in loaded] == [[4]] * (runs - 1) + [[]]


async def test_a_read_that_fails_spoils_none_that_came_with_it(store):
    await store.create(new_run("a"))
    before, refused, after = await together(store.load("a"), store.load("\ud800"), store.rows(["a"]))
    assert isinstance(refused, ValueError)
    assert [before.row] == after


async def test_a_read_is_answered_after_the_host_has_cancelled_all_tasks(path):
    async with opened(path) as store:
        before = asyncio.all_tasks()
        reading = asyncio.create_task(store.rows(["a"]))
        await asyncio.sleep(0)
        for task in asyncio.all_tasks() - before:
            task.cancel()
        await asyncio.wait([reading])
        assert await asyncio.wait_for(store.rows(["a"]), 3) == []
