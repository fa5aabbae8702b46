"""pydantic models as values. pydantic is used only if the application has imported it."""

import contextlib
import sys
import typing
from collections import deque
from typing import Any

import msgspec

from perdure.values.bounded import Writer

DUMP: dict[str, Any] = {"by_alias": True, "round_trip": True, "warnings": False}


def is_model_type(type_: object) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(type_, type) and issubclass(type_, pydantic.BaseModel)


def is_model(value: object) -> typing.TypeGuard[Any]:
    return is_model_type(type(value))


def adapter(type_: Any) -> Any:
    """A pydantic TypeAdapter for an annotation with a model in it, else None."""

    def has_model(annotation: Any) -> bool:
        return is_model_type(annotation) or any(map(has_model, typing.get_args(annotation)))

    return sys.modules["pydantic"].TypeAdapter(type_) if has_model(type_) else None


def encode(value: object) -> msgspec.Raw:
    return msgspec.Raw(measured(_model(value)).model_dump_json(**DUMP))


def measured(value: Any) -> Any:
    """`value`, or TooLarge if its contents are. pydantic cannot be told to stop at a size."""
    with contextlib.suppress(TypeError, ValueError):  # Those are for pydantic to judge.
        _contents.write(value)
    return value


def _content(value: Any) -> object:
    if is_model(value):
        return value.__dict__, value.__pydantic_extra__
    return list(value) if isinstance(value, deque) else None


_contents = Writer(_content)


def dump(value: object) -> Any:
    return _model(value).model_dump(**DUMP)


def jsonable(value: object) -> Any:
    """What only pydantic can serialise."""
    core = sys.modules.get("pydantic_core")
    return core.to_jsonable_python(value, fallback=_model) if core else _model(value)


def decode(type_: Any, data: object) -> Any:
    if not is_model_type(type_):
        raise TypeError(f"{type_!r} is not a type that can be stored")
    return type_.model_validate_json(msgspec.json.encode(data))


def _model(value: object) -> Any:
    if not is_model(value):
        raise TypeError(f"its type, {type(value).__name__}, has no JSON form")
    return value
