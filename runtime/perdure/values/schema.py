"""JSON Schemas, with which a process that lacks an agent's code can still check a person's input."""

import weakref
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Protocol
from uuid import UUID

import msgspec

from perdure.errors import InvalidValue
from perdure.values import models
from perdure_storage import descriptors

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


def json_schema(type_: Any) -> dict[str, Any]:
    """The schema of a type, with its root inline and every definition under `$defs`."""
    definitions: dict[str, Any] = {}

    def of_model(model: Any) -> dict[str, Any]:
        schema: dict[str, Any] = model.model_json_schema() if models.is_model_type(model) else {}
        definitions.update(schema.pop("$defs", {}))
        return schema

    try:
        schema = msgspec.json.schema(type_, schema_hook=of_model)
    except TypeError:
        adapter = models.adapter(type_)
        schema = adapter.json_schema() if adapter else {}
    if type_ in (datetime, time):  # msgspec names these formats only when a zone is required.
        schema["format"] = "date-time" if type_ is datetime else "time"
    definitions |= schema.pop("$defs", {})
    if root := schema.get("$ref"):
        name = root.rpartition("/")[2]
        schema = dict(definitions[name])
        if f'"{root}"'.encode() not in msgspec.json.encode(definitions):
            del definitions[name]
    return schema | {"$defs": definitions} if definitions else schema


def describe(schema: dict[str, Any], decoder: Decoder) -> msgspec.Raw:
    """The schema, to store. While this process has its decoder, `check` uses that as well."""
    data = msgspec.json.encode(schema)
    _decoders[data] = decoder
    return msgspec.Raw(data)


def check(schema: dict[str, Any], data: bytes, what: str) -> None:
    """Raise InvalidValue unless the JSON in `data` fits the schema."""
    with descriptors.needed("load the code that checks an answer"):
        import jsonschema  # Slow to import, and needed only when a person answers.
        import referencing.exceptions

    base = jsonschema.Draft202012Validator
    types = base.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int)
    formats = jsonschema.FormatChecker(())
    for name, type_ in _FORMATS.items():
        formats.checks(name, msgspec.ValidationError)(_converts_to(type_))
    validator = jsonschema.validators.extend(base, type_checker=types)  # type: ignore[no-untyped-call]
    # With no registry of its own, jsonschema would fetch any address that a schema refers to.
    checker = validator(schema, format_checker=formats, registry=referencing.Registry())
    try:
        error = jsonschema.exceptions.best_match(checker.iter_errors(msgspec.json.decode(data)))
    except referencing.exceptions.Unresolvable as outside:
        raise InvalidValue(
            f"{what} cannot be checked: its schema refers to {outside.ref!r}, outside itself."
        ) from None
    if error:
        raise InvalidValue(f"{what}{error.json_path[1:]} does not fit its type: {error.message}")
    if decoder := _decoders.get(msgspec.json.encode(schema)):
        decoder.decode(data, what)


def _converts_to(type_: type) -> Callable[[object], bool]:
    return lambda value: not isinstance(value, str) or msgspec.convert(value, type_) is not None
