"""Tools are made from functions as people write them, and their calls are typed."""

from __future__ import annotations

import functools
import subprocess
import sys
from decimal import Decimal
from typing import Annotated

import pydantic
import pytest

from perdure import Call, tool
from support.programs import ROOT
from support.runs import agent_of, result_of, running

AppCall = Call[str]


async def post(call: AppCall, amount: Decimal, *, api_key: str) -> str:
    return f"{call.deps} {amount!r} {api_key}"


class Poster:
    async def __call__(self, amount: Decimal, /, *, twice: bool = True) -> Decimal:
        return amount * (1 + twice)


async def test_what_a_partial_has_bound_reaches_the_function_and_is_not_stored(path):
    bound = tool(name="post")(functools.partial(post, api_key="sk-secret"))

    async def body(ctx):
        assert await ctx.call(bound, Decimal(5)) == "bank Decimal('5') sk-secret"

    async with running(body, path, deps="bank") as run:
        await run.result()
        assert [effect.arguments for effect in await run.effects()] == [{"amount": "5"}]


async def test_an_object_with_positional_and_keyword_only_parameters_is_a_tool():
    poster = tool(name="poster")(Poster())

    async def body(ctx):
        return repr(await ctx.call(poster, Decimal(5)))

    assert await result_of(body) == "Decimal('10')"


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __eq__(self, other):
        return self.cents == other.cents


class Bill(pydantic.BaseModel):
    due: Annotated[
        Money,
        pydantic.PlainValidator(lambda value: value if isinstance(value, Money) else Money(value)),
        pydantic.PlainSerializer(lambda money: money.cents),
    ]


async def test_a_model_with_a_type_of_its_own_is_a_state_and_an_argument():
    @tool
    async def pay(bill: Bill) -> int:
        return bill.due.cents

    assert await result_of(agent_of(lambda ctx: ctx.call(pay, ctx.state), state=Bill), state=Bill(due=7)) == 7


async def test_a_tools_traceback_is_kept():
    @tool
    async def buggy() -> None:
        raise KeyError("typo")

    async with running(lambda ctx: ctx.call(buggy)) as run:
        assert "KeyError: 'typo'" in (await run.wait_idle()).reason.message
        assert "in buggy" in (await run.effects())[0].error.traceback


TYPED = """
from dataclasses import dataclass
from typing import assert_type
from perdure import Agent, Call, Context, Done, Move, Runtime, tool

@dataclass
class Order:
    cents: int

@tool(effect="read")
async def look(call: Call[bytes], cents: int) -> str:
    return call.deps.decode()

@tool
def pay(cents: int) -> float:
    return 1

agent = Agent("agent", Order, result_type=int)

@agent.step
async def step(ctx: Context[Order, bytes]) -> Move:
    assert_type(await ctx.call(look, ctx.state.cents), str)
    assert_type(await ctx.call(pay.keyed("key"), cents=5), float)
    assert_type(await ctx.map(agent, [Order(1)]), list[int])
    await ctx.call(look, "five")  # type: ignore[arg-type]
    await ctx.call(pay)  # type: ignore[call-arg]
    return Done(1)

async def main(runtime: Runtime) -> None:
    assert_type(await (await runtime.start(agent, Order(1))).result(), int)
"""


@pytest.mark.slow
def test_a_type_checker_sees_a_wrong_argument(tmp_path):
    """In strict mode, an ignore that is not needed is an error too."""
    (tmp_path / "agents.py").write_text(TYPED)
    files = [tmp_path / "agents.py", ROOT / "tests/workflows/typed.py"]
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", *files]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
