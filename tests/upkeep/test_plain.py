"""Pruning denies by default: text in a stored record stays only if it has been declared plain."""

import msgspec
from msgspec import Raw, Struct, inspect

from perdure.core import events
from perdure.core.turn import StoredRequest
from perdure.upkeep import plain, scrub

WORDLESS = inspect.IntType, inspect.FloatType, inspect.BoolType, inspect.NoneType, inspect.LiteralType


def leaves(type_):
    inner = [getattr(type_, part) for part in ("item_type", "key_type", "value_type") if hasattr(type_, part)]
    inner += [*getattr(type_, "types", ()), *getattr(type_, "item_types", ())]
    return [leaf for each in inner for leaf in leaves(each)] if inner else [type_]


def undeclared(record):
    """The fields of a record, and of those within it, that can hold text and that nobody has decided on."""
    decided = {name for base in record.__mro__ for name in plain.PLAIN.get(base, "").split()}
    decided |= {name for base in record.__mro__ for name in plain.REPLACED.get(base, ())}
    found = set()
    for field in inspect.type_info(record).fields:
        for leaf in leaves(field.type):
            if isinstance(leaf, inspect.StructType):
                found |= undeclared(leaf.cls)
            elif not isinstance(leaf, (*WORDLESS, inspect.RawType)) and field.name not in decided:
                found.add(f"{record.__name__}.{field.name}")
    return found


def test_every_text_field_of_every_stored_record_is_declared():
    found = {name for record in [*events._TYPES.values(), StoredRequest] for name in undeclared(record)}
    assert not found, "Declare these in perdure/upkeep/plain.py, as PLAIN or as REPLACED."


def test_what_is_declared_plain_exists_and_is_no_encoded_value():
    for record, names in plain.PLAIN.items():
        types = {field.name: field.type for field in inspect.type_info(record).fields}
        for name in names.split():
            assert not any(
                isinstance(leaf, inspect.RawType | inspect.StructType) for leaf in leaves(types[name])
            )


class Inner(Struct):
    text: str


class Later(Struct):
    count: int
    text: str
    value: Raw
    inner: list[Inner]
    words: list[str]
    by_word: dict[str, int]
    remark: str | None = None
    pair: tuple[str, ...] = ()


def test_a_field_that_is_added_later_is_noticed_and_taken_out():
    word = "s3cr3t"
    later = Later(7, word, Raw(b'"s3cr3t"'), [Inner(word)], [word], {word: 1}, word, (word,))
    stored = msgspec.json.encode(scrub.scrubbed(later))
    assert word.encode() not in stored
    assert msgspec.json.decode(stored, type=Later).count == 7
    assert {"Later.text", "Later.by_word", "Inner.text"} < undeclared(Later)
