"""A call that a person has approved is made, or the run says why not."""

from perdure import Call, tool
from support.runs import idle, result, running, runtime_of


@tool(approval=True)
async def give_back(call: Call, cents: int) -> str:
    return call.deps.apply(cents)


@tool(effect="read", fresh=True)
async def is_wanted(call: Call) -> bool:
    return not call.deps.find("withdrawn")


async def asks(ctx):
    return await ctx.call(give_back, 90)


async def forgets(ctx):
    return "nothing to do"


async def decide(database, world, agent, verdict="approve"):
    """Have the request made, and decided while no worker is up."""
    async with running(agent, database, deps=world) as run:
        await idle(run)
    async with runtime_of(database=database) as client:
        run = await client.get("run")
        [request] = await run.pending()
        await getattr(run, verdict)(request.id)


async def test_a_step_that_drops_it_parks_until_code_that_makes_it_is_back(database, world):
    await decide(database, world, asks)
    async with running(forgets, database, deps=world) as run:
        reason = (await idle(run)).reason
        assert reason.code == "diverged"
        assert 'give_back {"cents":90} was approved' in reason.message
    async with running(asks, database, deps=world) as run:
        await run.redrive()
        assert (await result(run), world.done()) == ("did 90", [90])


async def test_a_person_may_let_it_be_dropped(database, world):
    await decide(database, world, asks)
    async with running(forgets, database, deps=world) as run:
        await idle(run)
        await run.redrive(accept_divergence=True)
        assert (await result(run), world.done()) == ("nothing to do", [])


async def test_a_step_that_waits_for_something_else_instead_parks_too(world, path):
    await decide(path, world, asks)
    async with running(lambda ctx: ctx.receive("go"), path, deps=world) as run:
        await run.send("go")
        assert (await idle(run)).reason.code == "diverged"


async def test_a_denied_call_may_be_dropped(world, path):
    await decide(path, world, asks, "deny")
    async with running(forgets, path, deps=world) as run:
        assert await result(run) == "nothing to do"


async def test_a_step_that_has_looked_at_the_world_again_may_drop_it(world, path):
    async def careful(ctx):
        return await asks(ctx) if await ctx.call(is_wanted) else "no longer wanted"

    await decide(path, world, careful)
    world.apply("the claim is withdrawn", "withdrawn")
    async with running(careful, path, deps=world) as run:
        assert await result(run) == "no longer wanted"


async def test_other_arguments_need_a_new_approval(world, path):
    await decide(path, world, asks)
    async with running(lambda ctx: ctx.call(give_back, 70), path, deps=world) as run:
        await idle(run)
        assert ([request.arguments for request in await run.pending()], world.done()) == ([{"cents": 70}], [])
