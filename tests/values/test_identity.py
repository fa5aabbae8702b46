"""Calls that differ only in a zone or in which fields are set are two calls. The release's still match."""

import asyncio

import pytest

from perdure import Conflict
from support.runs import agent_of, idle, result, runtime_of

# Both the release and today's code run this.
PROGRAM = """
import dataclasses, datetime, typing, zoneinfo
import pydantic
from perdure import Agent, Done, Runtime, tool

NOON = datetime.datetime(2030, 1, 5, 12, tzinfo=zoneinfo.ZoneInfo("Europe/London"))
made = []

class Edit(pydantic.BaseModel):
    email: str | None = None
    phone: str | None = None
    when: datetime.datetime | None = None

@dataclasses.dataclass
class Job:
    edit: Edit
    raw: typing.Annotated[bytes, pydantic.Field(max_length=9)] = b"\\xfb\\xff"

@tool
async def update(edit: Edit, when: datetime.datetime = NOON) -> int:
    made.append(edit)
    return len(made)

@tool(approval=True)
async def approved(edit: Edit) -> str:
    made.append(edit)
    return edit.email

@tool
async def pay(
    code: typing.Annotated[str, pydantic.AfterValidator(str.upper)], cents: int = pydantic.Field(gt=0)
) -> int:
    made.append(cents)
    return cents

helper, office = Agent("helper", Job), Agent("office", Job)

@helper.step
async def assist(ctx):
    made.append("child")
    return Done(ctx.state.raw.hex())

@office.step
async def work(ctx):
    edit = Edit(email="a", when=NOON)
    found = [await ctx.call(update, edit), await ctx.call(update, edit)]
    found.append(await ctx.call(update, ctx.state.edit))
    found += [await ctx.call(update.keyed("key"), edit), await ctx.call(pay, "eur", 5)]
    found += [await ctx.join(await ctx.spawn(helper, Job(edit))), *await ctx.map(helper, [Job(edit)])]
    if ctx.state.edit.email == "overdrawn":
        found.append(await ctx.call(pay, "EUR", -5))
    if ctx.state.edit.email == "gated":
        found += [await ctx.call(approved, edit), await ctx.call(approved.keyed("key"), edit)]
    await ctx.receive("go")
    return Done(found)

def job(email):
    return Job(Edit(email=email, when=NOON))
"""
RECORD = """
program = {}
exec(argv[1], program)
async with program["Runtime"](argv[0], agents=[program["office"], program["helper"]]) as runtime:
    for name in ("plain", "overdrawn", "gated", "ended"):
        program["made"].clear()
        run = await runtime.start(program["office"], program["job"](name), run_id=name)
        while (await run.wait_idle(20)).reason.code not in ("signal", "approval"):
            await asyncio.sleep(0.01)
    await run.send("go")
    await run.result(20)
    await (await run.fork(1, state=program["job"]("other"), run_id="fork")).wait_idle(20)
"""
FOUND = [1, 2, 3, 4, 5, "fbff", "fbff"]


@pytest.fixture
def program():
    exec(PROGRAM, names := {})
    return type("Program", (), {name: item for name, item in names.items() if name[0] != "_"})


async def test_what_the_release_recorded_is_not_made_again(released, database, program):
    await asyncio.to_thread(released.run, RECORD, database, PROGRAM)
    async with runtime_of(program.office, program.helper, database=database) as runtime:
        assert (await runtime.check()).problems == []
        for name, more in ("plain", []), ("overdrawn", [-5]):
            run = await runtime.start(program.office, program.job(name), run_id=name)  # The same start.
            await run.send("go")
            assert await result(run) == FOUND + more
        ended = await runtime.get("ended")
        await ended.fork(1, state=program.job("other"), run_id="fork")  # The same fork.
        fork = await ended.fork(1)
        await fork.send("go")
        assert await result(fork) == FOUND
        assert program.made == []

        gated = await runtime.get("gated")
        await gated.send("go")
        for _ in range(2):
            await idle(gated)
            await gated.approve((await gated.pending())[0].id)
        assert await result(gated) == [*FOUND, "a", "a"]
        sent = [(edit.model_fields_set, edit.when.tzinfo) for edit in program.made]
        assert sent == [({"email", "when"}, program.NOON.tzinfo)] * 2


def twins(program, kind):
    """Two edits that the release could not tell apart."""
    if kind == "zone":
        return program.Edit(when=program.NOON), program.Edit(
            when=program.NOON.astimezone(program.datetime.UTC)
        )
    return program.Edit(email="a"), program.Edit(email="a", phone=None)


@pytest.mark.parametrize("kind", ["zone", "unset"])
@pytest.mark.parametrize("how", ["call", "spawn"])
async def test_twins_keep_their_own_outcomes_in_any_order(program, kind, how):
    edits, entries = twins(program, kind), []

    async def make(ctx, edit):
        if how == "call":
            return await ctx.call(program.update, edit)
        return (await ctx.spawn(program.helper, program.Job(edit))).id

    async def both(ctx):
        entries.append({index: await make(ctx, edits[index]) for index in ((1, 0) if entries else (0, 1))})
        await ctx.receive("go")

    async with runtime_of(agent := agent_of(both), program.helper) as runtime:
        await idle(run := await runtime.start(agent, {}))
        await run.send("go")
        await result(run)
    assert len(entries) > 1 and entries[0] == entries[-1] and entries[0][0] != entries[0][1]


async def test_a_fork_or_a_second_start_does_not_take_one_twin_for_the_other(program):
    agent = agent_of(lambda ctx: ctx.call(program.update, ctx.state.edit), state=program.Job)

    async def check(first, second):
        run = await runtime.start(agent, program.Job(first))
        assert await result(run) == await result(await run.fork(1))
        assert (await idle(await run.fork(1, state=program.Job(second)))).reason.code == "diverged"
        await runtime.start(agent, program.Job(first), run_id=run.id)
        with pytest.raises(Conflict, match="other input"):
            await runtime.start(agent, program.Job(second), run_id=run.id)

    async with runtime_of(agent) as runtime:
        pairs = [twins(program, kind)[::order] for kind in ("zone", "unset") for order in (1, -1)]
        await asyncio.gather(*(check(*pair) for pair in pairs))
    assert len(program.made) == len(pairs)
