"""A type that is fit for one way in is fit for all, and its values arrive exactly."""

import asyncio
import dataclasses
import enum
import itertools
import tempfile
from collections import deque
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import jsonschema
import msgspec
import pydantic
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletion
from pydantic import BaseModel, Field
from pydantic_ai import messages

from perdure import InvalidValue, tool, workflow
from perdure.values import notes
from perdure.values.codec import codec_for, portable
from perdure.values.digest import details, digest
from support.runs import result_of, runtime_of
from support.values import anatomy, by_every_way

BERLIN = ZoneInfo("Europe/Berlin")
REPEATED = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=BERLIN)
SKIPPED = datetime(2030, 3, 31, 2, 30, tzinfo=BERLIN)
T = TypeVar("T")


class Size(enum.Enum):
    SMALL = "s"


class Patch(BaseModel):
    title: str | None = None
    due: datetime | None = None
    labels: list[str] = []


class Renamed(BaseModel):
    both: int = Field(0, alias="Both")
    written: int = Field(0, serialization_alias="Written")
    read: int = Field(0, validation_alias="Read")
    needed: int = Field(serialization_alias="Needed")


class Scan(BaseModel):
    image: bytes
    caption: bytes = b"text"
    link: pydantic.HttpUrl | None = None


class Opened(BaseModel):
    ticket: int


class Closed(BaseModel):
    ticket: int


class Ticket(BaseModel):
    history: list[Opened | Closed]
    reply: ChatCompletion | None = None


@dataclasses.dataclass(frozen=True)
class Paid:
    reference: str


@dataclasses.dataclass(frozen=True)
class Refunded:
    reference: str


@dataclasses.dataclass
class Tree(Generic[T]):
    item: T
    children: "list[Tree[T]]"


@pydantic.dataclasses.dataclass
class Parcel:
    grams: pydantic.PositiveInt
    sent: datetime


class Pair(NamedTuple):
    patch: Patch
    count: int = 0


class Packed(msgspec.Struct, array_like=True, tag=True):
    patch: Patch
    count: int = 0


Headers = TypedDict("Headers", {"x-patch": Patch, "x-count": NotRequired[int]})

UNLISTED = ChatCompletion.construct(
    id="1",
    object="chat.completion",
    model="local",
    choices=[{"index": 0, "finish_reason": "end_turn", "message": {"role": "assistant", "content": "Hello"}}],
)
HISTORY = [
    messages.ModelRequest(
        [messages.UserPromptPart(["See", messages.BinaryContent(b"\xff", media_type="a/b")])]
    ),
    messages.ModelResponse([messages.ToolCallPart("look", {"at": 1}, "call")]),
    messages.ModelRequest([messages.ToolReturnPart("look", {"found": [1]}, "call")]),
]
HISTORY = messages.ModelMessagesTypeAdapter.validate_json(
    messages.ModelMessagesTypeAdapter.dump_json(HISTORY)
)
KINDS = {
    "times": (list[datetime], [REPEATED, REPEATED.replace(fold=0), SKIPPED, SKIPPED.astimezone(UTC)]),
    "time of day": (time, time(9, tzinfo=BERLIN)),
    "times as keys": (dict[datetime, set[datetime]], {SKIPPED: {REPEATED}}),
    "partial update": (Patch, Patch(due=REPEATED, title=None)),
    "root model": (pydantic.RootModel[list[Patch]], pydantic.RootModel[list[Patch]]([Patch()])),
    "aliases": (Renamed, Renamed(Both=1, written=2, Read=3, needed=4)),
    "bytes in a model": (Scan, Scan(image=b"\x89PNG\xff", link="https://example.com/")),
    "like models": (Ticket, Ticket(history=[Closed(ticket=1), Opened(ticket=1)])),
    "like dataclasses": (list[Paid | Refunded | None], [Refunded("a"), None, Paid("a")]),
    "paths": (tuple[Path, str | Path, str | Path], (Path("a"), Path("b"), "c")),
    "any json": (pydantic.JsonValue, {"a": [1, None]}),
    "bounded duration": (Annotated[timedelta, Field(gt=timedelta(0))], timedelta(days=400)),
    "url": (pydantic.HttpUrl, pydantic.HttpUrl("https://example.com/")),
    "recursive generic": (Tree[Patch], Tree(Patch(), [Tree(Patch(title="a"), [])])),
    "pydantic dataclass": (Parcel, Parcel(5, REPEATED)),
    "named tuple": (Pair, Pair(Patch(title="a"))),
    "array-like": (Packed, Packed(Patch(), 2)),
    "typed dict": (Headers, {"x-patch": Patch(title="a")}),
    "deque": (deque[date], deque([date(2030, 1, 1)])),
    "bounded structs": (Annotated[list[Packed], Field(max_length=2)], [Packed(Patch())]),
    "bounded bytes": (Annotated[bytes, Field(max_length=3)], b"\xff\xfe\xfd"),
    "sdk response": (ChatCompletion, UNLISTED),
    "sdk response in a model": (Ticket, Ticket(history=[], reply=UNLISTED)),
    "pydantic-ai history": (list[messages.ModelMessage], HISTORY),
    "like notes": (dict, {"$perdure": {"zone": "UTC"}, "value": 1}),
}


async def check_every_way(type_, value, database):
    seen = await by_every_way(type_, value, database)
    assert len(seen) == 11
    for way, found in seen.items():
        assert repr(anatomy(found)) == repr(anatomy(value)), way


@pytest.mark.parametrize("kind", KINDS)
async def test_a_value_arrives_exactly_by_every_way_in(kind, tmp_path):
    await check_every_way(*KINDS[kind], str(tmp_path / "runs.db"))


async def test_notes_are_kept_by_both_stores(database):
    await check_every_way(*KINDS["partial update"], database)


# Each generated type comes with a strategy for its values.

_zones = st.sampled_from([None, UTC, timezone(timedelta(hours=-7)), BERLIN, ZoneInfo("Europe/London")])
_times = st.datetimes(datetime(1980, 1, 1), datetime(2100, 1, 1), timezones=_zones)
_numbers = itertools.count()
LEAVES = [
    (int, st.integers()),
    (float, st.floats(allow_nan=False, allow_infinity=False)),
    (str, st.text(max_size=5)),
    (bytes, st.binary(max_size=5)),
    (datetime, _times | st.sampled_from([REPEATED, SKIPPED])),
    (timedelta, st.timedeltas(timedelta(0), timedelta(days=900))),
    (Decimal, st.decimals(-(10**20), 10**20, places=4)),
    (UUID, st.uuids()),
    (Path, st.sampled_from([Path("a/b.txt"), Path("/")])),
    (Size, st.just(Size.SMALL)),
    (Literal["a", "b"], st.sampled_from("ab")),
    (Annotated[int, Field(gt=0)], st.integers(1)),
]


def _record(kind, parts):
    """A class of these fields. The last has a default, which a value may leave it at."""
    name, names = f"Record{next(_numbers)}", [f"field_{index}" for index in range(len(parts))]
    fields = [(field, type_) for field, (type_, _) in zip(names, parts, strict=True)]
    if kind == "dataclass":
        cls = dataclasses.make_dataclass(name, [*fields, ("spare", int | None, None)])
    elif kind == "struct":
        cls = msgspec.defstruct(name, [*fields, ("spare", int | None, None)], rename="camel")
    else:
        alias = {"serialization_alias": "Spare"} if kind == "aliased model" else {}
        required = {field: (type_, ...) for field, type_ in fields}
        cls = pydantic.create_model(name, **required, spare=(int | None, Field(None, **alias)))
    values = {field: strategy for field, (_, strategy) in zip(names, parts, strict=True)}
    spare = {"spare": st.none() | st.just(7)}
    return cls, st.fixed_dictionaries(values, optional=spare).map(lambda given: cls(**given))


def _wider(inner, kinds):
    records = st.builds(_record, st.sampled_from(kinds), st.lists(inner, min_size=1, max_size=2))
    return st.one_of(
        records,
        st.tuples(records, records).map(lambda two: (two[0][0] | two[1][0], two[0][1] | two[1][1])),
        inner.map(lambda one: (list[one[0]], st.lists(one[1], max_size=2))),
        inner.map(lambda one: (dict[str, one[0]], st.dictionaries(st.text(max_size=2), one[1], max_size=2))),
        inner.map(lambda one: (tuple[int, one[0] | None], st.tuples(st.integers(), st.none() | one[1]))),
    )


# pydantic cannot hold a Struct, so those come only outside models.
_for_models = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: _wider(inner, ["dataclass", "model", "aliased model"]),
    max_leaves=4,
)
_types = _for_models | _wider(_for_models, ["struct", "dataclass"])
typed_values = _types.flatmap(lambda pair: st.tuples(st.just(pair[0]), pair[1]))


def seeded(examples):
    return settings(
        derandomize=True,
        deadline=None,
        database=None,
        max_examples=examples,
        suppress_health_check=HealthCheck,
        phases=[Phase.generate],  # Generated classes take minutes to shrink.
    )


@seeded(20)
@given(typed_values)
@pytest.mark.slow
def test_generated_values_arrive_exactly_by_every_way_in(typed):
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(check_every_way(*typed, f"{folder}/runs.db"))


@seeded(120)
@given(typed_values)
def test_generated_values_are_the_same_whether_or_not_the_sender_knows_the_type(typed):
    type_, value = typed
    codec = codec_for(type_)
    stored, back = codec.exact(value, "value")
    for found in back, codec.decode(stored, "value"), codec.parse(value, "value")[1]:
        assert (anatomy(found), digest(found), details(found)) == (
            anatomy(value),
            digest(value),
            details(value),
        )
    assert "$perdure" not in repr(notes.read(portable(value, "value")))
    jsonschema.Draft202012Validator.check_schema(codec.schema())


async def test_a_history_may_hold_an_image_as_people_write_one():
    image = messages.BinaryContent(b"\xff\xd8", media_type="image/jpeg")

    @tool(effect="read")
    async def recall() -> list[messages.ModelMessage]:
        return [messages.ModelRequest([messages.UserPromptPart([image])])]

    async def body(ctx):
        [back] = (await ctx.call(recall))[0].parts[0].content
        return [back.data.hex(), back.media_type, back.identifier]

    assert await result_of(body) == ["ffd8", "image/jpeg", image.identifier]


@pytest.mark.parametrize("value", [b"raw", {"ids": {1}}, {1: 2}], ids=["bytes", "a set", "a key"])
async def test_a_workflow_refuses_an_argument_that_would_come_back_changed(value):
    @workflow
    async def untyped(given):
        return given

    async with runtime_of(untyped) as runtime:
        with pytest.raises(InvalidValue, match="Declare its type"):
            await runtime.start(untyped.bind(value))
