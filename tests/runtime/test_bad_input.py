"""A mistake gets an error that names its cause, and nothing is lost."""

import dataclasses
import functools

import msgspec
import pytest

from perdure import (
    Agent,
    Budget,
    Done,
    InvalidValue,
    Limit,
    NotFound,
    Restart,
    Retry,
    RunFailed,
    Runtime,
    StorageError,
    tool,
)
from support.runs import Box, agent_of, result_of, running


class Order(msgspec.Struct):
    id: str
    price: float = 0.0


async def step(ctx):
    return Done()


def twice():
    agent = Agent("a", Box)
    agent.step(step)
    agent.step(step)


@pytest.mark.parametrize(
    ("define", "says"),
    [
        (lambda: Agent("a", dict), "must be a msgspec Struct"),
        (lambda: Agent("a", Box()), "must be a msgspec Struct"),
        (lambda: Agent("", Box), "not empty"),
        (lambda: Agent("a", Box, version=0), "version must be"),
        (lambda: Agent("a", Box, restart=3), "takes a Restart"),
        (lambda: Agent("a", Box).step(lambda ctx: None), "async def"),
        (lambda: Agent("a", Box).success(step), "needs a name"),
        (twice, "already has a step 'step'"),
        (lambda: tool(effect="wrte"), "Did you mean 'write'"),
        (lambda: tool(fresh=True), 'needs effect="read"'),
        (lambda: tool(retry=3), r"Retry\(3\)"),
        (lambda: tool(timeout=-1)(step), "timeout must be"),
        (lambda: tool(lambda *items: None), "stored by name"),
        (lambda: tool(lambda: (yield)), "call.emit"),
        (lambda: tool("read"), "Options go by name"),
        (lambda: tool(lambda self, cents: None), "takes self"),
        (lambda: tool(functools.partial(step)), "with name="),
        (lambda: tool(effect="read")(step).reconcile(step), "is a read"),
        (lambda: tool(step).reconcile(lambda a, b, c: None), "parameters of its tool"),
        (lambda: Retry(0), "attempts must be"),
        (lambda: Limit(), "needs calls="),
        (lambda: Restart(-1), "max_restarts"),
        (lambda: Budget(steps=-1), "steps"),
        (lambda: Runtime(":memory:", agents=[Agent("a", Box)]), "has no steps"),
        (lambda: Runtime(":memory:", agents=[agent_of(step), agent_of(step)]), "Two agents are named"),
        (lambda: Runtime(":memory:", agents=["refund"]), "takes Agent objects"),
        (lambda: Runtime(":memory:", durability="fast"), "durability="),
        (lambda: Runtime(None), "database is a path"),
    ],
)
def test_a_bad_definition_is_refused_where_it_is_made(define, says):
    with pytest.raises((TypeError, ValueError), match=says):
        define()


@pytest.mark.parametrize(
    ("state", "options", "says"),
    [
        (Box(), {}, "must be a Order, not a Box"),
        (Order(17), {}, r"state\.id does not fit"),
        (Order("o", float("nan")), {}, r"state\.price is nan"),
        (Order("\ud800"), {}, r"state\.id holds a lone surrogate"),
        ({"id": "o", "prize": 1}, {}, "no field 'prize'"),
        ({}, {}, "missing required field `id`"),
        (Order("o"), {"run_id": ""}, "run's id"),
        (Order("o"), {"run_id": "a\0"}, "NUL"),
        (Order("o"), {"run_id": "x" * 513}, "the limit is 512"),
        (Order("o"), {"tags": {"n": 1}}, "The tag 'n'"),
        (Order("o"), {"goal": 5}, "goal"),
        (Order("o"), {"budget": 5}, "Budget"),
        (Order("o"), {"if_exists": "replace"}, "if_exists="),
    ],
)
async def test_a_bad_start_stores_nothing_and_takes_no_slot(state, options, says):
    agent = agent_of(lambda ctx: ctx.sleep(0), state=Order)
    async with Runtime(":memory:", agents=[agent], max_active=1) as runtime:
        with pytest.raises((InvalidValue, TypeError), match=says):
            await runtime.start(agent, state, **options)
        assert (await runtime.list()).items == []
        await (await runtime.start(agent, Order("o"))).result(20)


async def test_an_agent_that_nobody_has_is_refused():
    async with Runtime(":memory:", agents=[agent_of(step, "refund")]) as runtime:
        with pytest.raises(NotFound, match="Did you mean 'refund'"):
            await runtime.start("refnud", {})
        with pytest.raises(InvalidValue, match="not registered"):
            await runtime.start(agent_of(step, "other"), Box())


@pytest.mark.parametrize(
    ("arguments", "says"), [((), "missing"), (("5",), "Argument cents of pay"), ((1, 2), "too many")]
)
async def test_bad_arguments_raise_in_the_step_and_nothing_is_sent(arguments, says):
    @tool
    async def pay(cents: int) -> None:
        raise AssertionError("sent")

    async with running(lambda ctx: ctx.call(pay, *arguments)) as run:
        with pytest.raises(RunFailed, match=says):
            await run.result()
        assert await run.effects() == []


async def test_a_bare_function_is_not_a_tool():
    with pytest.raises(RunFailed, match="@tool"):
        await result_of(lambda ctx: ctx.call(step))


class Bank:
    async def pay(self) -> None: ...


async def test_an_attribute_that_the_state_does_not_declare_is_not_lost_in_silence():
    async def slip(ctx):
        ctx.state.payed = True

    with pytest.raises(RunFailed, match="no field 'payed'"):
        await result_of(agent_of(slip, state=dataclasses.make_dataclass("Bill", [("paid", bool, False)])))


@pytest.mark.parametrize("functions", [(lambda: 1, lambda: 2), (Bank().pay, Bank().pay)])
async def test_two_tools_of_one_name_cannot_serve_one_agent(functions):
    one, other = map(tool(name="pay"), functions)

    async def body(ctx):
        return [await ctx.call(one), await ctx.call(other)]

    with pytest.raises(RunFailed, match="two tools named 'pay'"):
        await result_of(body)


async def test_a_missing_folder_is_named_and_not_made(tmp_path):
    with pytest.raises(StorageError, match="does not exist"):
        await result_of(step, tmp_path / "missing" / "runs.db")
    assert list(tmp_path.iterdir()) == []


async def test_a_runtime_that_is_not_open_says_so():
    with pytest.raises(RuntimeError, match="async with"):
        await Runtime(":memory:").get("run")
