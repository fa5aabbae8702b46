"""The contract of every store: the inbox."""

import asyncio

import pytest

from perdure_storage.errors import Stale
from perdure_storage.records import Cancellation, Guard, InboxRow, Post, Receipt
from support.stores import AGENT, change, new_run, row, send, status_row


async def bodies(store, run_id):
    return [command.body for command in (await store.load(run_id)).unread]


async def test_commands_wait_in_order_until_a_commit_reads_them(store, other):
    key = await store.create(new_run("a"))
    await store.create(new_run("b"))
    assert await send(other, "a", b"one") == Receipt(seq=1, position=1)
    assert await send(other, "a", b"two") == Receipt(seq=1, position=2)
    assert (await store.load("a")).unread == [InboxRow(1, 5.0, b"one"), InboxRow(2, 5.0, b"two")]
    assert await store.owned(with_unread=True) == [("a", AGENT)]

    await store.commit(change(key, 1, read=1))
    assert await bodies(store, "a") == [b"two"]
    await store.commit(change(key, 2, read=2))
    assert await store.owned(with_unread=True) == []
    assert await send(other, "a", b"three") == Receipt(seq=3, position=3)


async def test_a_post_to_nobody_is_none(store):
    assert await send(store, "missing") is None


async def test_a_post_claims_a_run_that_has_no_owner(store, other):
    await store.create(new_run("a", release=True, wake_at=99.0))
    receipt = await send(other, "a")
    assert receipt.claimed == await store.load("a")
    assert (receipt.claimed.row.owner, receipt.claimed.row.wake_at) == (other.owner, None)
    assert (await send(store, "a")).claimed is None


async def test_a_check_that_declines_or_raises_stores_nothing(store):
    await store.create(new_run("a", release=True))
    before = await store.load("a")
    post = Post("a", 5.0, b"x", message_id="m", blobs={"hash": b"large"})

    def refuse(stored):
        raise LookupError(stored.row.id)

    declined, raised, _ = await asyncio.gather(
        store.post(post, lambda stored: stored != before),
        store.post(post, refuse),
        store.create(new_run("neighbour")),
        return_exceptions=True,
    )

    assert (declined, repr(raised)) == (Receipt(seq=1), "LookupError('a')")
    assert (await store.load("a"), await store.blobs(["hash"])) == (before, {})
    assert await store.load("neighbour")
    assert (await store.post(post, lambda stored: True)).position == 1
    assert await store.blobs(["hash"]) == {"hash": b"large"}


async def test_a_message_id_is_stored_once_even_after_it_was_read(store, other):
    key = await store.create(new_run("a"))
    await store.create(new_run("b"))
    receipts = await asyncio.gather(*(send(each, "a", message_id="m") for each in (store, other) * 3))
    assert [receipt.position for receipt in receipts if receipt.position] == [1]
    await store.commit(change(key, 1, read=1))

    repeated = await other.post(Post("a", 6.0, b"x", "m"), lambda stored: pytest.fail("asked again"))
    assert repeated == Receipt(seq=1, repeated=True)
    assert (await send(other, "b", message_id="m")).position == 1


async def test_a_check_sees_every_command_before_its_own(store, other):
    ids = [f"run-{n}" for n in range(10)]
    for run_id in ids:
        await store.create(new_run(run_id))

    def decide(who, run_id):
        return who.post(Post(run_id, 5.0, b"decision"), lambda stored: not stored.unread)

    await asyncio.gather(*(decide(store, i) for i in ids), *(decide(other, i) for i in reversed(ids)))
    assert [await bodies(store, run_id) for run_id in ids] == [[b"decision"]] * 10


@pytest.mark.parametrize("which", ["urgent", "any"])
@pytest.mark.parametrize("extras", [{}, {"status_row": status_row("completed")}])
async def test_an_unread_command_refuses_a_guarded_commit(store, other, which, extras):
    key = await store.create(new_run("a"))
    await send(other, "a")
    await store.commit(change(key, 1))
    before = await store.load("a")

    with pytest.raises(Stale, match="unread"):
        await store.commit(change(key, 2, guard=Guard(**{which: 0}), **extras))
    assert await store.load("a") == before

    await store.commit(change(key, 2, read=1, guard=Guard(**{which: 1})))


async def test_a_command_that_is_not_urgent_passes_a_guard_against_urgent_ones(store, other):
    key = await store.create(new_run("a"))
    await send(other, "a", urgent=False)

    with pytest.raises(Stale):
        await store.commit(change(key, 1, guard=Guard(any=0)))
    await store.commit(change(key, 1, guard=Guard(urgent=0)))
    assert (await row(store, "a")).seq == 2


async def test_a_release_that_races_a_post_never_leaves_the_command_unowned(store, other):
    async def race(run_id, head_start):
        key = await store.create(new_run(run_id))
        posting = asyncio.create_task(send(other, run_id))
        for _ in range(head_start):
            await asyncio.sleep(0)
        try:
            await store.commit(change(key, 1, release=True, guard=Guard(any=0)))
        except Stale:
            assert ((await posting).claimed, (await row(store, run_id)).owner) == (None, store.owner)
        else:
            assert (await posting).claimed.row.seq == 2
            assert (await row(store, run_id)).owner == other.owner

    for n in range(40):
        await race(f"run-{n}", n * 2)


async def test_a_command_from_a_commit_makes_an_unowned_run_due(store):
    key = await store.create(new_run("sender"))
    await store.create(new_run("owned"))
    waking = {"never": None, "later": 50.0, "sooner": 0.5}
    for run_id, wake_at in waking.items():
        await store.create(new_run(run_id, release=True, wake_at=wake_at))

    await store.commit(change(key, 1, sent=[(to, b"news") for to in (*waking, "owned", "missing")]))

    assert [(await row(store, to)).wake_at for to in (*waking, "owned")] == [0, 0, 0, None]
    assert [await bodies(store, to) for to in (*waking, "owned")] == [[b"news"]] * 4


async def test_a_broadcast_reaches_the_children_that_have_not_ended(store):
    key = await store.create(new_run("root"))
    await store.create(new_run("attached", parent="root", attached=True))
    await store.create(new_run("detached", parent="root"))
    await store.create(new_run("ended", parent="root", attached=True, status_row=status_row("completed")))
    await store.create(new_run("grandchild", parent="attached", attached=True))

    await store.commit(
        change(key, 1, broadcasts=[b"budget"], cancellations=[Cancellation(["root"], None, b"cancel")])
    )

    got = [await bodies(store, run_id) for run_id in ("attached", "detached", "ended", "grandchild")]
    assert got == [[b"budget", b"cancel"], [b"budget"], [], [b"budget", b"cancel"]]


async def test_owners_that_write_to_each_other_lose_no_command(store, other):
    owners = {"a": store, "b": other, "c": store, "d": other}
    keys = {run_id: await owner.create(new_run(run_id)) for run_id, owner in owners.items()}

    async def write(run_id):
        for seq in range(1, 11):
            commands = [(to, run_id.encode()) for to in owners if to != run_id]
            await owners[run_id].commit(change(keys[run_id], seq, sent=commands))

    await asyncio.gather(*map(write, owners))
    for run_id in owners:
        assert [command.position for command in (await store.load(run_id)).unread] == list(range(1, 31))


async def test_changed_returns_after_another_store_writes(store, other):
    await other.create(new_run("a"))
    async with asyncio.timeout(30):
        await store.changed()
        waiting = asyncio.create_task(store.changed())
        await send(other, "a")
        await waiting
    assert await bodies(store, "a") == [b"hello"]
