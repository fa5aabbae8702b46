"""A graph's values as plain data, which keeps their structure so that a checkpoint stores only what changed.

LangGraph's state may hold objects that no annotation declares, so each is stored with its type's name, under
`$type`. Reading imports no module, and calls no constructor of the user's.
"""

import collections
import dataclasses
import datetime
import decimal
import enum
import functools
import math
import pathlib
import uuid
import zoneinfo
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import pydantic
from langchain_core import messages
from langgraph.types import Send

from perdure.errors import InvalidValue

TYPE = "$type"

_PLAIN = frozenset({str, int, bool, type(None)})
_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_AS_TEXT: dict[str, Any] = {
    kind.__name__: kind
    for kind in (bytes, datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, uuid.UUID)
}
_MESSAGES: dict[str, Any] = {
    f"{role}Message": getattr(messages, f"{role}Message") for role in ("AI", "Human", "System", "Tool")
}
_classes: dict[str, type] = {}
"""Those that this process has stored or read, by name."""


def encode(value: Any, what: str) -> Any:
    """`what` names the value in errors."""
    try:
        return _encode(value)
    except TypeError as error:
        raise InvalidValue(
            f"{what} cannot be stored: {error}. Use plain data, messages, dataclasses or pydantic models,"
            " and keep live objects in the runtime's deps."
        ) from None
    except RecursionError:
        raise InvalidValue(f"{what} contains itself, or nests too deeply.") from None


def decode(data: Any) -> Any:
    """New objects, which share nothing with `data`."""
    if type(data) is list:
        return [item if type(item) in _PLAIN else decode(item) for item in data]
    if type(data) is not dict:
        return data
    fields = {key: item if type(item) in _PLAIN else decode(item) for key, item in data.items()}
    if TYPE not in fields:
        return fields
    name = fields.pop(TYPE)
    try:
        return _MESSAGES[name](**fields) if name in _MESSAGES else _build(name, fields)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InvalidValue(f"A stored {name} cannot be read: {error}") from None


def message_ids(data: Any) -> Iterator[str]:
    """Those in encoded data, in order."""
    if type(data) is dict and data.get(TYPE) in _MESSAGES and "id" in data:
        yield data["id"]
    elif type(data) in (dict, list):
        for item in data.values() if type(data) is dict else data:
            yield from message_ids(item)


def without_message_ids(data: Any) -> Any:
    """Encoded data, less the ids that LangGraph makes up anew each time that it handles a message."""
    if type(data) is list:
        return [without_message_ids(item) for item in data]
    if type(data) is not dict:
        return data
    dropped = "id" if data.get(TYPE) in _MESSAGES else None
    return {key: without_message_ids(item) for key, item in data.items() if key != dropped}


def _encode(value: Any) -> Any:
    kind = type(value)
    if kind in _PLAIN or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [item if type(item) in _PLAIN else _encode(item) for item in value]
    if kind is dict and TYPE not in value:
        fields = {k: v if type(v) in _PLAIN else _encode(v) for k, v in value.items() if type(k) is str}
        if len(fields) == len(value):
            return fields
    if _MESSAGES.get(kind.__name__) is kind:
        unset, given = _defaults(kind), vars(value) | value.model_extra
        return {TYPE: kind.__name__} | {k: _encode(v) for k, v in given.items() if v != unset.get(k, ...)}
    name, fields = _take_apart(value)
    return {TYPE: name, **_encode(fields)}


def _take_apart(value: Any) -> tuple[str, dict[str, Any]]:
    kind = type(value)
    if kind is float:
        return "float", {"value": repr(value)}
    if kind in (dict, collections.OrderedDict):
        return kind.__name__, {"value": [list(pair) for pair in value.items()]}
    if kind is tuple:
        return "tuple", {"value": list(value)}
    if kind in (set, frozenset):  # In an order that is the same in every process.
        return kind.__name__, {"value": sorted(value, key=repr)}
    if kind is collections.deque:
        return "deque", {"value": list(value), "maxlen": value.maxlen}
    if kind is datetime.datetime:
        return "datetime", {"value": value.isoformat(), "zone": getattr(value.tzinfo, "key", None)}
    if _AS_TEXT.get(kind.__name__) is kind:
        return kind.__name__, {"value": msgspec.to_builtins(value)}
    if isinstance(value, pathlib.Path):
        return "Path", {"value": str(value)}
    if kind is Send:
        return "Send", {"node": value.node, "arg": value.arg, "timeout": value.timeout}
    if isinstance(value, enum.Enum):
        return _name(kind), {"value": value.value}
    if isinstance(value, str):  # Such as `message.text`.
        return "str", {"value": str.__str__(value)[:]}
    if isinstance(value, pydantic.BaseModel):
        return _name(kind), dict(value) | {"$set": sorted(value.model_fields_set)}
    if dataclasses.is_dataclass(kind):
        return _name(kind), {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return _name(kind), value._asdict()
    raise TypeError(f"it holds a {kind.__qualname__}")


_BUILDERS: dict[str, Callable[..., Any]] = {
    "float": lambda value: float(value),
    "str": lambda value: value,
    "dict": lambda value: dict(value),
    "OrderedDict": lambda value: collections.OrderedDict(value),
    "deque": lambda value, maxlen: collections.deque(value, maxlen),
    "Path": lambda value: pathlib.Path(value),
    "Send": Send,
}


def _build(name: str, fields: dict[str, Any]) -> Any:
    if name in _BUILDERS:
        return _BUILDERS[name](**fields)
    if name in _COLLECTIONS:
        return _COLLECTIONS[name](fields["value"])
    if name in _AS_TEXT:
        return msgspec.convert(fields["value"], _AS_TEXT[name])
    if name == "datetime":
        moment = datetime.datetime.fromisoformat(fields["value"])
        return moment.astimezone(zoneinfo.ZoneInfo(fields["zone"])) if fields["zone"] else moment
    kind = _find(name)
    if issubclass(kind, enum.Enum):
        return kind(fields["value"])
    if issubclass(kind, pydantic.BaseModel):  # Its validators have run, and might change a value again.
        return kind.model_construct(set(fields.pop("$set")), **fields)
    if dataclasses.is_dataclass(kind):
        return _dataclass(kind, fields)
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return kind._make(fields[field] for field in kind._fields)
    raise TypeError("it is no longer a dataclass, a pydantic model, a named tuple or an enum")


def _dataclass(kind: Any, fields: dict[str, Any]) -> Any:
    made = object.__new__(kind)
    for field in dataclasses.fields(kind):
        if field.name not in fields and field.default_factory is not dataclasses.MISSING:
            fields[field.name] = field.default_factory()
        if (value := fields.get(field.name, field.default)) is dataclasses.MISSING:
            raise TypeError(f"its new field {field.name} needs a default")
        object.__setattr__(made, field.name, value)
    return made


def _name(kind: type) -> str:
    _classes[name := f"{kind.__module__}:{kind.__qualname__}"] = kind
    return name


def _find(name: str) -> Any:
    """A class that this process has defined, even if it was in a function."""
    waiting, seen = [] if name in _classes else [object], set[int]()
    while waiting:
        kind = waiting.pop()
        if f"{getattr(kind, '__module__', None)}:{kind.__qualname__}" == name:
            _classes.setdefault(name, kind)
        waiting += [sub for sub in type.__subclasses__(kind) if id(sub) not in seen]
        seen.update(map(id, type.__subclasses__(kind)))
    if name not in _classes:
        raise TypeError("this process has no such class. Keep its name and module, and import it at start-up")
    return _classes[name]


@functools.cache
def _defaults(kind: Any) -> dict[str, Any]:
    optional = ((name, field) for name, field in kind.model_fields.items() if not field.is_required())
    return {name: field.get_default(call_default_factory=True) for name, field in optional}
