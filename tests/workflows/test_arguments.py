"""A workflow's arguments are its state, and its return value is its result."""

from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, NoReturn
from zoneinfo import ZoneInfo

import pydantic
import pytest

from perdure import Agent, Conflict, Fail, InvalidValue, Restart, RunFailed, current_context, workflow
from support.runs import idle, result, runtime_of, waiting
from workflows.desk import errand, outcome


class Order(pydantic.BaseModel):
    total: Decimal
    note: str = ""


async def test_a_workflow_is_an_agent_of_one_step_whose_state_is_its_arguments(database, world):
    assert isinstance(errand, Agent)
    async with runtime_of(errand, database=database, deps=world) as runtime:
        run = await runtime.start(errand.bind("tea"))
        assert await result(run) == ["did TEA"]
        snapshot = await run.snapshot()
        assert (snapshot.agent, snapshot.state) == ("errand", {"what": "tea", "times": 1})
        assert [checkpoint.step for checkpoint in await run.checkpoints()][1:] == ["run"]
        assert (await run.replay()).matches
        assert (await runtime.doctor()).ok


async def test_it_takes_a_name_and_the_options_of_an_agent():
    entries = []

    async def stumble() -> None:
        entries.append(1)
        raise KeyError("oops")

    named = workflow(name="other", version=3, restart=Restart(max_restarts=1, backoff=0))(stumble)
    assert (named.name, named.version, named.function) == ("other", 3, stumble)
    with pytest.raises(RunFailed, match="oops"):
        await outcome(named.bind())
    assert len(entries) == 2


async def test_every_way_to_give_the_same_arguments_is_the_same_start(path, world):
    async with runtime_of(database=path) as client:
        await client.start("errand", {"what": "tea"}, run_id="one")
    async with runtime_of(errand, database=path, deps=world) as runtime:
        for start in (
            [errand.bind("tea")],
            [errand.bind(times=1, what="tea")],
            [errand, {"what": "tea"}],
            ["errand", {"what": "tea", "times": 1}],
        ):
            assert await result(await runtime.start(*start, run_id="one")) == ["did TEA"]
        with pytest.raises(Conflict):
            await runtime.start(errand.bind("tea", 2), run_id="one")
    assert world.done() == ["TEA"]


async def test_parameters_of_every_kind():
    @workflow
    async def kinds(a: int, /, b, c=3, *, type: str = "d", name: str = "e") -> list:
        return [a, b, c, type, name]

    assert await outcome(kinds.bind(1, 2, type="x")) == [1, 2, 3, "x", "e"]
    async with runtime_of(kinds) as runtime:
        assert await result(await runtime.start(kinds, {"b": 2, "a": 1})) == [1, 2, 3, "d", "e"]


async def test_arguments_and_the_result_keep_their_types_through_a_restart(path):
    seen, at = [], datetime(2027, 3, 1, tzinfo=ZoneInfo("Europe/Berlin"))

    @workflow
    async def keep(order: Order, at: datetime, tags: set[str] = pydantic.Field(default_factory=set)) -> Order:  # noqa: B008
        await current_context().receive("go")
        seen.append((order, order.model_fields_set, at.tzinfo, tags))
        return order

    async with runtime_of(keep, database=path) as runtime:
        await waiting(runtime, keep, keep.bind(order := Order(total="1.10"), at).state, run_id="typed")
        await waiting(
            runtime, keep, {"order": {"total": "1.10"}, "at": "2027-03-01T00:00:00Z"}, run_id="plain"
        )
    async with runtime_of(keep, database=path) as runtime:
        for name in ("typed", "plain"):
            await (run := await runtime.get(name)).send("go")
            assert await result(run) == order
    assert seen == [(order, {"total"}, at.tzinfo, set()), (order, {"total"}, UTC, set())]


@workflow
async def bounded(day: date, anything: Any = None, count: int = pydantic.Field(1, gt=0)) -> int:
    return count


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "day"),
        ({"day": date.min, "cuont": 2}, "cuont"),
        ({"day": date.min, "count": 0}, "count"),
        ({"day": date.min, "count": "two"}, "count"),
        ({"day": date.min, "anything": float("nan")}, "anything"),
    ],
)
async def test_bad_arguments_are_refused_and_start_nothing(arguments, message):
    async with runtime_of(bounded) as runtime:
        with pytest.raises(InvalidValue, match=message):
            bounded.bind(**arguments)
        with pytest.raises(InvalidValue, match=message):
            await runtime.start(bounded, arguments)
        assert (await runtime.list()).items == []


@pytest.mark.parametrize("value", [datetime(2027, 1, 1, tzinfo=UTC), b"bytes", {1: "a"}, {"a set"}])
def test_a_bound_argument_never_arrives_as_something_else(value):
    with pytest.raises(InvalidValue, match="anything"):
        bounded.bind(date.min, value)


async def test_changing_an_argument_changes_neither_the_input_nor_the_next_entry():
    @workflow
    async def grow(items: list[int]) -> list[int]:
        items.append(2)
        await current_context().receive("go")
        return items

    bound = grow.bind(given := [1])
    given.append(99)
    async with runtime_of(grow) as runtime:
        await idle(run := await runtime.start(bound))
        await run.send("go")
        assert (await result(run), (await run.snapshot()).state) == ([1, 2], {"items": [1]})


@workflow
async def early(parcel: "Parcel") -> "list[Parcel]":
    return [parcel]


class Parcel(pydantic.BaseModel):
    grams: int


async def test_a_type_may_be_defined_after_the_workflow_or_beside_it():
    class Local(pydantic.BaseModel):
        grams: int

    @workflow(name="local")
    async def local(parcel: "Local") -> "Local":
        return parcel

    assert await outcome(early.bind(Parcel(grams=5))) == [Parcel(grams=5)]
    assert await outcome(local.bind(Local(grams=5))) == Local(grams=5)


async def test_a_result_of_the_wrong_type_fails_the_run_and_so_does_returning_fail():
    @workflow
    async def judge(how: str) -> int | Fail:
        return {"well": 1, "wrongly": "one", "not": Fail("No.")}[how]

    assert await outcome(judge.bind("well")) == 1
    for how, code in (("wrongly", "invalid_value"), ("not", "step_failed")):
        with pytest.raises(RunFailed) as failed:
            await outcome(judge.bind(how))
        assert failed.value.code == code


async def test_a_loop_that_never_ends_may_say_so():
    @workflow
    async def forever(count: int) -> NoReturn:
        await current_context().receive("tick")
        forever.continue_with(count + 1)

    async with runtime_of(forever) as runtime:
        run = await waiting(runtime, forever, {"count": 0})
        await run.send("tick")
        assert (await idle(run)).state == {"count": 1}


async def test_a_bound_method_is_a_workflow():
    class Shop:
        name = "corner shop"

        async def greet(self, who: str) -> str:
            return f"{self.name} greets {who}"

    assert await outcome(workflow(Shop().greet).bind("Ann")) == "corner shop greets Ann"
