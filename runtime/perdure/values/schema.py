"""JSON Schemas, with which a process that lacks an agent's code can still check a person's input."""

import copy
import itertools
import weakref
from collections.abc import Callable, Container
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any, Protocol
from uuid import UUID

import msgspec
import msgspec.inspect as mi

from perdure.errors import InvalidValue
from perdure.values import models, notes
from perdure_storage import descriptors

Schema = dict[str, Any]

_DEFS = "#/$defs/"
_FORMATS = {
    "date": date,
    "date-time": datetime,
    "time": time,
    "duration": timedelta,
    "uuid": UUID,
    "decimal": Decimal,
}


class Decoder(Protocol):
    def decode(self, data: bytes, what: str, /) -> Any: ...


_decoders: weakref.WeakValueDictionary[bytes, Decoder] = weakref.WeakValueDictionary()


class Definitions:
    """The `$defs` of a schema that is put together from several. Types that share a name are kept apart."""

    def __init__(self) -> None:
        self._bodies: dict[str, Schema] = {}
        self._names: dict[object, str] = {}

    def describe(self, annotation: Any) -> Schema:
        """The schema of a type that msgspec reads."""
        try:
            schema = msgspec.json.schema(annotation, schema_hook=self._of_custom)
        except TypeError:
            schema = {}
        else:
            _add_time_formats(mi.type_info(annotation), schema, dict(schema.get("$defs", {})))
        return self.adopt(schema)

    def adopt(self, schema: Schema) -> Schema:
        """Take over a schema's own definitions, under other names where theirs are taken."""
        own, names = schema.pop("$defs", {}), dict[str, str]()
        # Renaming one definition changes those that refer to it, which may then clash too.
        while clashes := [
            name
            for name, body in own.items()
            if name not in names and name in self._bodies and self._bodies[name] != _renamed(body, names)
        ]:
            for name in clashes:
                names[name] = self._free(name, [*own, *names.values()])
        self._bodies |= {names.get(name, name): _renamed(body, names) for name, body in own.items()}
        renamed: Schema = _renamed(schema, names)
        return renamed

    def named(self, name: str, owner: object, body: Callable[[], Schema]) -> Schema:
        """A reference to a definition, which may refer to itself."""
        if owner not in self._names:
            self._names[owner] = name = self._free(name, ())
            self._bodies[name] = {}
            self._bodies[name] = body()
        return {"$ref": _DEFS + self._names[owner]}

    def inline(self, schema: Schema) -> Schema:
        """The definition itself, in place of a reference to it."""
        if not (reference := schema.get("$ref", "")).startswith(_DEFS):
            return schema
        beside = {key: item for key, item in schema.items() if key != "$ref"}
        body: Schema = copy.deepcopy(self._bodies[reference.removeprefix(_DEFS)])
        return body | beside

    def around(self, root: Schema) -> Schema:
        """The whole schema, with the definitions that it uses."""
        used, waiting = dict[str, Schema](), [root]
        while waiting:
            text = msgspec.json.encode(waiting.pop())
            for name, body in self._bodies.items():
                if name not in used and msgspec.json.encode(_DEFS + name) in text:
                    waiting.append(used.setdefault(name, body))
        return root | {"$defs": used} if used else root

    def _free(self, name: str, taken: Container[str]) -> str:
        options = (f"{name}{number}" if number > 1 else name for number in itertools.count(1))
        return next(option for option in options if option not in self._bodies and option not in taken)

    def _of_custom(self, cls: Any) -> Schema:
        if models.is_model_type(cls):
            return self.adopt(cls.model_json_schema())
        if isinstance(cls, type) and issubclass(cls, PurePath):
            return {"type": "string", "format": "path"}
        return {"title": getattr(cls, "__name__", "")}  # msgspec takes an empty schema for a refusal.


def _add_time_formats(type_: mi.Type, schema: Schema, unvisited: dict[str, Schema]) -> None:
    """msgspec names these only when a zone is required. This covers fields, optional ones too."""
    if "$ref" in schema:
        schema = unvisited.pop(schema["$ref"].removeprefix(_DEFS), {})
    while isinstance(type_, mi.Metadata):
        type_ = type_.type
    match type_:
        case mi.DateTimeType(tz=None):
            schema.setdefault("format", "date-time")
        case mi.TimeType(tz=None):
            schema.setdefault("format", "time")
        case mi.UnionType(types=(other, mi.NoneType()) | (mi.NoneType(), other)):
            for option in schema.get("anyOf", ()):
                if option.get("type") != "null":
                    _add_time_formats(other, option, unvisited)
        case mi.StructType() | mi.DataclassType() | mi.TypedDictType():
            for field in type_.fields:
                if described := schema.get("properties", {}).get(field.encode_name):
                    _add_time_formats(field.type, described, unvisited)


def _renamed(schema: Any, names: dict[str, str]) -> Any:
    if isinstance(schema, dict):
        return {key: _renamed(item, names) for key, item in schema.items()}
    if isinstance(schema, str) and schema.startswith(_DEFS):  # In a `$ref`, or a discriminator's mapping.
        return _DEFS + names.get(name := schema.removeprefix(_DEFS), name)
    return [_renamed(item, names) for item in schema] if isinstance(schema, list) else schema


def describe(schema: dict[str, Any], decoder: Decoder) -> msgspec.Raw:
    """The schema, to store. While this process has its decoder, `check` uses that as well."""
    data = msgspec.json.encode(schema)
    _decoders[data] = decoder
    return msgspec.Raw(data)


def check(schema: Schema, data: bytes, what: str, unchanged: Container[str] = ()) -> None:
    """Raise InvalidValue unless the stored value fits the schema. Its `unchanged` keys are known to."""
    if not (note := notes.detach(data)[1]).type or note.type != schema.get("title"):
        _validate(schema, notes.read(data), what, unchanged)  # An instance of the very class needs no proof.
    if decoder := _decoders.get(msgspec.json.encode(schema)):
        decoder.decode(data, what)


def _validate(schema: Schema, data: object, what: str, unchanged: Container[str]) -> None:
    with descriptors.needed("load the code that checks an answer"):
        import jsonschema  # Slow to import, and needed only when a person answers.
        import referencing.exceptions

        from perdure.values.patterns import schema_errors

    base = jsonschema.Draft202012Validator
    types = base.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int)
    formats = jsonschema.FormatChecker(())
    for name, type_ in _FORMATS.items():
        formats.checks(name, msgspec.ValidationError)(_converts_to(type_))
    validator = jsonschema.validators.extend(base, type_checker=types)  # type: ignore[no-untyped-call]
    # With no registry of its own, jsonschema would fetch any address that a schema refers to.
    checker = validator(schema, format_checker=formats, registry=referencing.Registry())
    try:
        errors = (e for e in schema_errors(checker, data) if not (e.path and e.path[0] in unchanged))
        error = jsonschema.exceptions.best_match(errors)
    except referencing.exceptions.Unresolvable as outside:
        raise InvalidValue(
            f"{what} cannot be checked: its schema refers to {outside.ref!r}, outside itself."
        ) from None
    if error:
        raise InvalidValue(f"{what}{error.json_path[1:]} does not fit its type: {error.message}")


def _converts_to(type_: type) -> Callable[[object], bool]:
    return lambda value: not isinstance(value, str) or msgspec.convert(value, type_) is not None
