"""Bounds are enforced however they are spelled, plain data is read as it was meant, and refusals say why."""

import dataclasses
import json
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, NewType
from zoneinfo import ZoneInfo

import annotated_types
import jsonschema
import msgspec
import numpy
import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, Field
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from typing_extensions import TypeAliasType

from perdure import Agent, Done, InvalidValue, RunFailed, tool
from perdure.ai import ModelAgent, Task
from perdure.values.annotations import record_type
from perdure.values.codec import codec_for
from support.programs import output_of, run_python
from support.runs import agent_of, events, idle, result, result_of, running, runtime_of
from support.values import tool_of

Positive = Annotated[int, Field(gt=0)]
NOON = datetime(2030, 3, 30, 12, tzinfo=ZoneInfo("Europe/Berlin"))


def taking(annotation, *default):
    """A tool of one parameter, `x`, that returns it as text."""

    async def show(x):
        return repr(x)

    show.__defaults__ = default or None
    return tool_of(show, {"x": annotation})


def calling(made, *args):
    return result_of(lambda ctx: ctx.call(made, *args))


@dataclasses.dataclass
class Line:
    count: int = Field(gt=0)


@pydantic.dataclasses.dataclass
class CheckedLine:
    count: int = Field(gt=0)


class Row(msgspec.Struct):
    count: Positive


def as_count(number):
    return {"count": number}


@pytest.mark.parametrize(
    ("made", "wrap"),
    [
        (taking(Positive), int),
        (taking(int, Field(gt=0)), int),
        (taking(int, Field(1, gt=0)), int),
        (taking(pydantic.PositiveInt), int),
        (taking(pydantic.conint(gt=0)), int),
        (taking(Annotated[int, annotated_types.Gt(0)]), int),
        (taking(Annotated[int, annotated_types.Interval(gt=0, lt=9)]), int),
        (taking(Annotated[int, msgspec.Meta(gt=0)]), int),
        (taking(Annotated[int, msgspec.Meta(gt=0), Field(lt=9)]), int),
        (taking(Annotated[int, msgspec.Meta(lt=9), Field(gt=0)]), int),
        (taking(Annotated[int | None, Field(gt=0)]), int),
        (taking(Positive | None, None), int),
        (taking(Positive | str), int),
        (taking(NewType("Count", Positive)), int),
        (taking(TypeAliasType("Count", Positive)), int),
        (taking(list[Positive]), lambda number: [number]),
        (taking(dict[str, Positive]), as_count),
        (taking(Line), as_count),
        (taking(CheckedLine), as_count),
        (taking(Row), as_count),
    ],
)
def test_a_bound_is_enforced_and_described_however_it_is_spelled(made, wrap):
    schema = jsonschema.Draft202012Validator(made.schema)
    assert made.parse({"x": wrap(5)}) and schema.is_valid({"x": wrap(5)})
    assert not schema.is_valid({"x": wrap(-5)})
    with pytest.raises(InvalidValue, match=r"^x.* does not fit its type: .*(greater than 0|>= 1)"):
        made.parse({"x": wrap(-5)})


async def test_a_step_is_held_to_a_bound_but_a_default_is_not():
    with pytest.raises(RunFailed, match=r"Argument x of show .* greater than 0"):
        await calling(taking(Positive), -5)
    with pytest.raises(RunFailed, match="lack 'x'"):
        await calling(taking(int, Field(gt=0)))
    assert await calling(taking(Positive, 0)) == "0"
    assert await calling(taking(list[int], Field(default_factory=list))) == "[]"
    state = dataclasses.make_dataclass("Unstarted", [("count", Positive, 0)])
    assert codec_for(state).exact(state(), "state")[1] == state(0)


async def test_a_validator_may_tidy_an_argument_but_not_change_it_each_time():
    assert await calling(taking(Annotated[str, AfterValidator(str.upper)]), "eur") == "'EUR'"
    with pytest.raises(RunFailed, match=r"is 500, and would come back as 50000\. If a validator"):
        await calling(taking(Annotated[int, AfterValidator(lambda euros: euros * 100)]), 5)


@pytest.mark.parametrize("kind", [pydantic.create_model, dataclasses.make_dataclass])
def test_types_of_one_name_keep_their_own_schemas(kind):
    def make(name, field, type_):
        return (
            kind(name, **{field: (type_, ...)})
            if kind is pydantic.create_model
            else kind(name, [(field, type_)])
        )

    async def send(first, second):
        pass

    first, second = (make("Order", "to", make("Party", "at", make("Place", f, str))) for f in ("url", "city"))
    schema = jsonschema.Draft202012Validator(tool_of(send, {"first": first, "second": second}).schema)
    online, offline = {"to": {"at": {"url": "a"}}}, {"to": {"at": {"city": "b"}}}
    assert schema.is_valid({"first": online, "second": offline})
    assert not schema.is_valid({"first": online, "second": online})
    assert not schema.is_valid({"first": offline, "second": offline})


def test_a_signatures_parameters_make_a_record_type():
    @tool
    async def book(city: str, nights: int = Field(1, gt=0), guests: list[str] = ["me"]):  # noqa: B006
        pass

    codec = codec_for(booking := record_type("Booking", book._code.signature.fields))
    assert codec.parse({"city": "Oslo"}, "input")[1] == booking(city="Oslo", nights=1, guests=["me"])
    with pytest.raises(InvalidValue, match=r"input\.nights .* greater than 0"):
        codec.parse({"city": "Oslo", "nights": 0}, "input")


class Seats(BaseModel):
    aliased: int = Field(0, alias="Aliased")
    written: int = Field(0, serialization_alias="Written")
    read: int = Field(0, validation_alias=pydantic.AliasChoices("Read", pydantic.AliasPath("deep", 0)))


class Camel(msgspec.Struct, rename="camel"):
    seat_count: int = 0


@pytest.mark.parametrize(
    ("type_", "data", "field"),
    [(Seats, {key: 9}, key.lower()) for key in ("aliased", "Aliased", "written", "Written", "read", "Read")]
    + [(Seats, {"deep": [9]}, "read"), (Camel, {"seat_count": 9}, "seat_count")],
)
async def test_a_field_is_read_under_each_of_its_names(type_, data, field):
    async def listen(ctx):
        return [getattr(each, field) for each in (ctx.state, await ctx.receive("in", type_))]

    assert getattr(taking(type_).parse({"x": data})["x"], field) == 9
    async with running(agent_of(listen, state=type_), state=data) as run:
        await run.send("in", data | {"ignored": 1})
        assert await run.result() == [9, 9]


class Price(BaseModel):
    amount: Decimal
    weight: float = 0


@pytest.mark.parametrize("digits", ["19.90", "0.12345678901234567890123"])
@pytest.mark.parametrize(
    ("type_", "form"),
    [(Decimal, "%s"), (Annotated[Decimal, Field(gt=0)], "%s"), (Price, '{"amount": %s, "weight": 1.50}')],
)
async def test_a_decimal_that_a_scripted_model_writes_as_a_number_keeps_its_digits(type_, form, digits):
    async def reply(history, info):
        call = DeltaToolCall("show", '{"x": ' + form % digits + "}")
        yield {0: call} if len(history) == 1 else history[-1].parts[0].content

    agent = ModelAgent("buyer", FunctionModel(stream_function=reply), tools=[taking(type_)])
    assert f"Decimal('{digits}')" in await result_of(agent, state=Task("Buy"))


def test_bytes_in_plain_data_reach_a_model_as_bytes():
    upload = pydantic.create_model("Upload", content=(bytes, ...))
    assert codec_for(upload).parse({"content": b"abc"}, "state")[1].content == b"abc"


@pytest.mark.parametrize(
    ("type_", "value"),
    [(float, numpy.float32(1.5)), (int, numpy.int64(3)), (bool, numpy.True_), (Positive, numpy.uint8(3))],
)
def test_a_numpy_scalar_becomes_pythons_own(type_, value):
    model = pydantic.create_model("Holder", item=(type_, ...))
    bare = codec_for(type_).exact(value, "x")[1]
    held = codec_for(model).exact(model.model_construct(item=value), "x")[1].item
    assert [(each, type(each)) for each in (bare, held)] == [(value, type(value.item()))] * 2


class Login(BaseModel):
    password: pydantic.SecretStr


Paid, Refunded = (dataclasses.make_dataclass(name, [("id", int)]) for name in ("Paid", "Refunded"))


@pytest.mark.parametrize(
    ("type_", "value", "says"),
    [
        (Login, Login(password="a"), r"x\.password is a secret.* Keep it in deps"),
        (list[float], [numpy.float32("nan")], r"x\[0\] is nan"),
        (Any, numpy.zeros(2), r"x cannot be stored: its type, ndarray.* Convert it"),
        (Paid | Refunded, {"id": 1}, "could be a Paid or a Refunded. Give each a Literal field"),
        (Paid | Refunded, {"id": "a"}, r"fits no member of the union \(as Paid\.id, Expected `int`"),
        (list[Price], [{"amount": 1}, {"amount": "a"}], r"x\[1\]\.amount does not fit its type: .* decimal"),
        (Price, {"amount": 1, "weigth": 2}, "x has no field 'weigth'. Its fields are: amount, weight"),
    ],
)
def test_a_refusal_names_the_field_and_the_cause(type_, value, says):
    with pytest.raises(InvalidValue, match=says):
        codec_for(type_).parse(value, "x")


def test_a_model_that_was_changed_to_break_its_type_is_refused():
    with pytest.raises(InvalidValue, match=r"x\.weight does not fit"):
        codec_for(Price).exact(Price(amount=1).model_copy(update={"weight": "heavy"}), "x")


class Socket:
    pass


class Connected(BaseModel, arbitrary_types_allowed=True):
    socket: Socket


@pytest.mark.parametrize(
    "type_", [Socket, list[Socket], Connected, dataclasses.make_dataclass("Reply", [("socket", Socket)])]
)
async def test_a_write_whose_result_could_never_be_stored_does_not_go_out(type_):
    made = []

    async def connect():
        made.append(1)

    with pytest.raises(RunFailed, match=r"connect was not called.* Socket has no JSON form"):
        await calling(tool_of(connect, {"return": type_}))
    assert made == []
    assert await calling(tool_of(connect, {"return": type_ | None})) is None


class Change(BaseModel):
    name: str | None = None
    phone: str | None = None
    when: datetime | None = None


async def test_an_edit_before_approval_sets_only_what_it_changes():
    @tool(approval=True)
    async def update(change: Change) -> list[str]:
        return [*sorted(change.model_fields_set), change.name, str(change.when.tzinfo)]

    async with running(lambda ctx: ctx.call(update, Change(when=NOON))) as run:
        await idle(run)
        [request] = await run.pending()
        await run.approve(request.id, arguments={"change": request.arguments["change"] | {"name": "Ada"}})
        assert await run.result() == ["name", "when", "Ada", "Europe/Berlin"]


async def test_a_migration_that_moves_a_value_keeps_its_zone(database):
    async def wait(ctx):
        await ctx.receive("go")
        return str(ctx.state.end.tzinfo)

    old, new = (dataclasses.make_dataclass("Trip", [(name, datetime)]) for name in ("stop", "end"))
    first, second = agent_of(wait, state=old), agent_of(wait, state=new, version=2)
    second.migrate(from_version=1)(lambda data: {"end": data["stop"]})
    async with running(first, database, old(NOON)) as run:
        await idle(run)
    async with runtime_of(second, database=database) as runtime:
        run = await runtime.get("run")
        await run.send("go")
        assert await result(run) == "Europe/Berlin"


async def test_whoever_reads_without_the_type_sees_plain_json(database):
    @tool
    async def update(change: Change) -> Change:
        return change

    agent = Agent("agent", Change, result_type=Change)

    @agent.step
    async def only(ctx):
        assert await ctx.receive("in") == bare
        await ctx.reply(ctx.state)
        return Done(await ctx.call(update, ctx.state))

    bare = {"name": None, "phone": None, "when": "2030-03-30T12:00:00+01:00"}
    async with running(agent, database, Change(when=NOON)) as run:
        assert await run.request("in", Change(when=NOON)) == bare
        await result(run)
    async with runtime_of(database=database) as client:
        run = await client.get("run")
        [effect], snapshot = await run.effects(), await run.snapshot()
        assert [effect.arguments["change"], effect.result, snapshot.state, snapshot.result] == [bare] * 4
        assert "$perdure" not in repr([await events(run), await run.explain(), await run.export()])


def test_plain_types_need_neither_pydantic_nor_numpy():
    program = """
import dataclasses, json, pathlib, sys, perdure
A, B = (dataclasses.make_dataclass(name, [("at", pathlib.Path)]) for name in "AB")
perdure.Agent("a", dataclasses.make_dataclass("State", [("item", A | B)]))
print(json.dumps(list(sys.modules)))
"""
    assert {"pydantic", "numpy"}.isdisjoint(json.loads(output_of(run_python("-c", program))))
