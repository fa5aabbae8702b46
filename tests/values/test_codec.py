"""A value comes back as it went in, or is refused with the name of the field."""

import dataclasses
import enum
import math
import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure import InvalidValue
from perdure.values import blobs
from perdure.values.codec import codec_for
from perdure.values.digest import digest

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=80)


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Inner:
    amount: Decimal
    when: datetime


@dataclasses.dataclass
class Saved:
    at: Path


class Model(pydantic.BaseModel):
    day: date
    tags: set[int]


class Rich(msgspec.Struct):
    n: int
    x: float
    text: str
    raw: bytes
    pair: tuple[int, str]
    by_number: dict[int, list[str]]
    id: uuid.UUID
    colour: Colour | None
    inner: Inner
    model: Model


moments = st.datetimes(
    datetime(1900, 1, 1), timezones=st.sampled_from([None, UTC, timezone(timedelta(hours=-7))])
)
rich = st.builds(
    Rich,
    st.integers(),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text(),
    st.binary(),
    st.tuples(st.integers(), st.text()),
    st.dictionaries(st.integers(-(2**63), 2**63), st.lists(st.text(), max_size=2), max_size=3),
    st.uuids(),
    st.sampled_from([None, Colour.RED]),
    st.builds(Inner, st.decimals(allow_nan=False, allow_infinity=False), moments),
    st.builds(Model, day=st.dates(), tags=st.sets(st.integers(0, 9))),
)
scalars = st.none() | st.booleans() | st.integers() | st.text()
odd = (
    st.floats()
    | st.binary()
    | st.dates()
    | st.decimals(allow_nan=False)
    | st.just("\ud800")
    | st.just(Colour.RED)
)
anything = st.recursive(
    scalars | odd,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(scalars, inner, max_size=3),
    max_leaves=6,
)


@seeded
@given(rich)
def test_a_typed_value_comes_back_equal(value):
    data, back = codec_for(Rich).exact(value, "state")
    assert back == value == codec_for(Rich).decode(data, "state")
    assert digest(back) == digest(value)


@seeded
@given(anything)
def test_an_untyped_value_comes_back_equal_or_is_refused(value):
    try:
        data, back = codec_for(Any).exact(value, "state")
    except InvalidValue as error:
        assert "state" in str(error)
    else:
        assert back == value == codec_for(Any).decode(data, "state")


@pytest.mark.parametrize(
    ("type_", "value", "says"),
    [
        (Any, {"a": [1, math.nan]}, r"state\['a'\]\[1\] is nan"),
        (list[float | None], [math.inf], r"state\[0\] is inf"),
        (Any, {1: "a", "1": "b"}, "keys that become the same"),
        (Any, {1: "a"}, "key 1"),
        (Any, [b"bytes"], r"state\[0\] is of type bytes"),
        (Any, {"when": datetime(2030, 1, 1)}, "of type datetime"),
        (Any, [Saved(Path("a"))], r"state\[0\] would come back as a dict, in which its .*Path"),
        (Any, [object()], r"state\[0\] cannot be stored"),
        (Inner, Inner("1.5", datetime(2030, 1, 1)), r"state\.amount"),
        (list[int], [1, "2"], r"state\[1\] does not fit"),
    ],
)
def test_a_value_that_would_change_its_meaning_is_refused_by_name(type_, value, says):
    with pytest.raises(InvalidValue, match=says):
        codec_for(type_).exact(value, "state")


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(InvalidValue, match="contains itself"):
        codec_for(Any).exact(loop, "state")


@seeded
@given(st.dictionaries(st.integers() | st.text(), st.sets(st.integers() | st.text())), st.randoms())
def test_a_digest_ignores_the_order_of_keys_and_of_sets(value, random):
    items = [(key, set(random.sample(list(members), len(members)))) for key, members in value.items()]
    assert digest(dict(random.sample(items, len(items)))) == digest(value)
    assert digest({**value, None: 1}) != digest(value)


def test_a_digest_survives_a_new_field_with_a_default_and_tells_a_unions_members_apart():
    before = msgspec.defstruct("Buy", [("b", int), ("a", int)])
    after = msgspec.defstruct("Buy", [("a", int), ("b", int), ("note", str, ""), ("tags", list, [])])
    assert digest(before(b=2, a=1)) == digest(after(1, 2)) != digest(after(1, 2, "note"))
    assert digest(before(2, 1)) != digest(msgspec.defstruct("Sell", [("b", int), ("a", int)])(2, 1))


@pytest.mark.parametrize(
    "value", ["small", "x" * 9000, {"$blob": "0" * 64}, ['{"$blob":"' + "0" * 64 + '"}']]
)
def test_a_value_that_is_large_or_looks_like_a_reference_comes_back(value):
    data, large = msgspec.json.encode(value), {}
    packed = bytes(blobs.pack(data, large))
    assert (blobs.unpack(packed, large), blobs.references(packed)) == (data, set(large))
    assert len(packed) < 100
