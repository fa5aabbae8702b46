"""Messages race a run's suspension and its end. The seed picks the messages, their senders and the delays."""

import asyncio
import random
from functools import partial

import pytest

from perdure import Done, RunEnded, tool
from perdure_storage.connect import store_for
from perdure_storage.errors import Stale
from support.runs import Tally, Wrapped, agent_with, events, idle, result, runtime_of

SEED = 1
AT_ONCE = 25


async def dawdle(dice):
    for _ in range(dice.choice([0, 0, 1, 3, 10, 30, 100])):
        await asyncio.sleep(0)


def lagging(database, dice, collisions):
    """A store that hesitates before each commit, and notes those that a message got ahead of."""

    async def commit(real, change):
        await dawdle(dice)
        try:
            await real(change)
        except Stale:
            collisions.update(event.kind for event in change.events)
            raise

    return Wrapped(store_for(database, fsync=False), commit=commit)


async def in_waves(race, count, close):
    """Run `count` races, and then more until they have been `close()`, which depends on the machine too."""

    async def one(name):
        try:
            await race(name, random.Random(name))
        except BaseException as error:
            error.add_note(f"in the race whose seed is {name!r}")
            raise

    for first in range(0, 5000, AT_ONCE):
        if first >= count and close():
            return
        await asyncio.gather(*(one(f"{SEED}-{n}") for n in range(first, first + AT_ONCE)))
    raise AssertionError("The races were never close.")


async def collect(ctx):
    """Takes at least `n` signals, one or several a visit."""
    seen = ctx.state.seen
    seen.append(await ctx.receive("letter", str))
    if seen[-1].isupper():
        seen += await ctx.drain("letter", str)
    return collect if len(seen) < ctx.state.n else Done(seen)


@pytest.mark.slow
async def test_no_signal_is_lost_or_used_twice(database):
    agent, collisions = agent_with(collect), set()

    async def race(name, dice):
        # With no spare signal, one that fails to wake the run leaves it waiting for ever.
        needed, spare = dice.choice([1, 1, 2, 3]), dice.choice([0, 0, 1, 3])
        run = await runtime.start(agent, Tally(needed), run_id=name)
        handles, accepted = [run, await client.get(name)], []
        for letter in [dice.choice([each, each.upper()]) for each in "abcdef"[: needed + spare]]:
            await dawdle(dice)
            copies = [
                dice.choice(handles).send("letter", letter, letter) for _ in range(dice.choice([1, 1, 2]))
            ]
            outcomes = {type(each) for each in await asyncio.gather(*copies, return_exceptions=True)}
            assert outcomes in ({type(None)}, {RunEnded})
            accepted += [letter] * (RunEnded not in outcomes)
        used, history = (await idle(run)).result, await events(run)
        assert [event.data["payload"] for event in history if event.kind == "signal.received"] == accepted
        # Each is used, counted as unreceived at the end, or recorded just after an end that it overlapped.
        [end] = [event for event in history if event.kind == "run.completed"]
        left_over = end.data.get("unreceived", 0) + len(history) - end.seq
        assert used == accepted[: len(accepted) - left_over]

    async with (
        runtime_of(agent, database=lagging(database, random.Random(SEED), collisions)) as runtime,
        runtime_of(database=database) as client,
    ):
        await in_waves(
            race, 150 if "://" in database else 650, lambda: {"run.suspended", "run.completed"} <= collisions
        )


async def test_no_decision_and_no_childs_end_is_lost_or_used_twice(database):
    sent, collisions, asked = [], set(), {}

    @tool(approval=True)
    async def mail(to: str) -> str:
        sent.append(to)
        return to

    async def child(ctx):
        await dawdle(random.Random(ctx.run_id))
        return Done("joined")

    async def step(ctx):
        spawned = await ctx.spawn("child", {}, run_id=f"child of {ctx.run_id}")
        return Done(await asyncio.gather(ctx.call(mail, ctx.run_id), ctx.ask("Well?"), ctx.join(spawned)))

    def overhear(batch, _):
        for event in batch:
            if event.kind == "request.opened":
                asked[event.run_id].put_nowait(event.data)

    async def race(name, dice):
        asked[name] = asyncio.Queue()
        run = await runtime.start("agent", {}, run_id=name)
        for _ in range(2):
            request = await asked[name].get()
            await dawdle(dice)
            decide = run.approve if request["name"] == "mail" else partial(run.answer, value="answered")
            await asyncio.gather(*(decide(request["request"]) for _ in range(dice.choice([1, 2]))))
        assert await result(run) == [name, "answered", "joined"]

    agents = agent_with(step), agent_with(child, name="child")
    async with runtime_of(*agents, database=lagging(database, random.Random(SEED), collisions)) as runtime:
        runtime.listen(overhear)
        await in_waves(race, 25 if "://" in database else 125, lambda: "run.suspended" in collisions)
    assert sorted(sent) == sorted(asked)
