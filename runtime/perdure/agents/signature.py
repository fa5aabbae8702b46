"""A tool's parameters: binding arguments to them, storing those, and handing them to its functions."""

import contextlib
import functools
import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

import msgspec
from msgspec import Raw

from perdure.agents.annotations import signature_of
from perdure.agents.call import Call
from perdure.bounds import MAX_NESTING
from perdure.errors import InvalidValue
from perdure.values import blobs, models
from perdure.values.annotations import Field
from perdure.values.codec import Codec, codec_for
from perdure.values.digest import Identity, details, digest, without_defaults
from perdure.values.schema import Definitions

Arguments = dict[str, Any]

_raw_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    """What a partial has bound is part of the function, and may be a secret. It is never stored."""
    bound = function.keywords if isinstance(function, functools.partial) else ()
    return [p for p in signature_of(function).parameters.values() if p.name not in bound]


def _globals(function: Any) -> dict[str, Any]:
    """Where the function's annotations were written."""
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    return getattr(function, "__globals__", None) or getattr(type(function).__call__, "__globals__", {})


def _is_plain(value: object, depth: int = MAX_NESTING) -> bool:
    if depth and type(value) is dict:
        return all(type(key) is str and _is_plain(item, depth - 1) for key, item in value.items())
    if depth and type(value) is list:
        return all(_is_plain(item, depth - 1) for item in value)
    return value is None or type(value) in (str, int, float, bool)


def takes_call(function: Callable[..., Any]) -> bool:
    """Whether the first parameter is annotated `Call`, or has no annotation and is named `call`."""
    if not (parameters := _parameters(function)):
        return False
    annotation = getattr(parameters[0].annotation, "__forward_arg__", parameters[0].annotation)
    if isinstance(annotation, str):
        if re.match(r"""['"]?(\w+\.)*Call\b""", annotation):
            return True
        annotation = _globals(function).get(annotation)  # It may be an alias.
    if annotation is Parameter.empty:
        return parameters[0].name == "call"
    return (typing.get_origin(annotation) or annotation) is Call


class Signature:
    """The parameters after the optional `Call`, and the result."""

    def __init__(self, function: Callable[..., Any], name: str, local_names: Mapping[str, Any]) -> None:
        whole = signature_of(function)
        parameters = _parameters(function)[takes_call(function) :]
        if parameters and parameters[0].name == "self":
            raise TypeError(f"Tool {name!r} takes self. Make it from an object's method: tool(shop.{name}).")
        if starred := [p.name for p in parameters if p.kind is Parameter.VAR_POSITIONAL]:
            raise TypeError(
                f"Tool {name!r} takes *{starred[0]}, but arguments are stored by name. Take a list."
            )
        self._name = name
        # A model and the store give every argument by name.
        named = [p.replace(kind=max(p.kind, Parameter.POSITIONAL_OR_KEYWORD)) for p in parameters]
        self._signature = whole.replace(parameters=named)
        self._rest = next((p.name for p in parameters if p.kind is Parameter.VAR_KEYWORD), None)
        self._namespaces = _globals(function), dict(local_names)
        self._defaults = {p.name: p.default for p in parameters if p.default is not Parameter.empty}
        self._field_defaults = any(map(models.is_field_info, self._defaults.values()))
        self.names = [p.name for p in parameters if p.name != self._rest]
        with contextlib.suppress(NameError):  # A type defined further down is found at the first call.
            _ = self._codecs

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        written = {name: p.annotation for name, p in self._signature.parameters.items()}
        written["return"] = self._signature.return_annotation
        holder = types.SimpleNamespace(
            __annotations__={k: v for k, v in written.items() if v is not Parameter.empty}
        )
        hints = typing.get_type_hints(holder, *self._namespaces, include_extras=True)
        self._namespaces = {}, {}
        if hints.get("return") in (typing.NoReturn, typing.Never):
            hints["return"] = type(None)
        return {name: hints.get(name, Any) for name in written}

    @functools.cached_property
    def fields(self) -> list[Field]:
        """The named parameters as the fields of a record. `record_type` makes a class of them."""
        return [
            Field.of(name, hint, self._defaults[name]) if name in self._defaults else Field(name, hint)
            for name, hint in self._hints.items()
            if name not in (self._rest, "return")
        ]

    @functools.cached_property
    def _codecs(self) -> dict[str, Codec[Any]]:
        named = {field.name: codec_for(field.annotation, field.default) for field in self.fields}
        return named | {name: codec_for(hint) for name, hint in self._hints.items() if name not in named}

    @property
    def result(self) -> Codec[Any]:
        return self._codecs["return"]

    @functools.cached_property
    def schema(self) -> dict[str, Any]:
        definitions = Definitions()
        properties = {
            name: definitions.inline(self._codecs[name].form.schema(definitions)) for name in self.names
        }
        return definitions.around(
            {
                "type": "object",
                "properties": properties,
                "required": [field.name for field in self.fields if not field.default],
                "additionalProperties": self._rest is not None,
            }
        )

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
        """The arguments by name, with defaults filled in."""
        if not kwargs and len(args) == len(self.names):
            return dict(zip(self.names, args, strict=True))
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidValue(f"The arguments do not fit {self._name}{self._signature}: {error}.") from None
        for field in self.fields if self._field_defaults else ():
            if field.name not in bound.arguments:
                if not field.default:
                    raise InvalidValue(
                        f"The arguments of {self._name} lack {field.name!r}, which it requires."
                    )
                bound.arguments[field.name] = field.default()
        bound.apply_defaults()
        rest: Arguments = bound.arguments.pop(self._rest) if self._rest else {}
        return bound.arguments | rest

    def store(self, arguments: Arguments, large: dict[str, bytes]) -> tuple[Raw, Identity, Arguments]:
        """The arguments as they are stored, what they are known by, and as they will come back."""
        stored, back, rich = {}, {}, {}
        for name, value in arguments.items():
            codec = self._codec(name)
            data, back[name] = codec.exact(value, f"Argument {name} of {self._name}")
            stored[name] = blobs.pack(data, large)
            if codec.noted:
                rich[name] = codec.unvalidated(value, back[name])
        released = digest(without_defaults(back | rich if rich else back, self._defaults))
        return Raw(msgspec.json.encode(stored)), Identity.of(released, details(rich) if rich else None), back

    def require_exact(self, arguments: Mapping[str, Any]) -> None:
        """Refuse what would come back changed. Plain data is let through, since it may stand for a type."""
        for name, value in arguments.items():
            if not _is_plain(value):
                self._codec(name).exact(value, f"Argument {name} of {self._name}")

    def released_digest(self, arguments: Arguments) -> str:
        """Their digest in the first release, which took arguments that break a bound, or `InvalidValue`."""
        given = {name: self._codec(name).lenient.exact(value, name)[1] for name, value in arguments.items()}
        return digest(without_defaults(given, self._defaults))

    def fits_but_for_bounds(self, stored: bytes) -> bool:
        """Whether a step could still give these stored arguments, and have `released_digest` know them."""
        try:
            given = {
                name: self._codec(name).lenient.decode(raw, name) for name, raw in _raw_fields(stored).items()
            }
            self.bind((), given)
        except InvalidValue:
            return False
        return True

    def parse(self, plain: Mapping[str, Any]) -> Arguments:
        """Arguments from plain data, such as a model wrote."""
        given = self.bind((), plain)
        return given | {name: self._codec(name).parse(plain[name], name)[1] for name in plain}

    def decode(self, data: bytes, what: str) -> Arguments:
        stored = {
            name: self._codec(name).decode(raw, f"{what}.{name}") for name, raw in _raw_fields(data).items()
        }
        return stored if list(stored) == self.names else self.bind((), stored)

    def _codec(self, name: str) -> Codec[Any]:
        return self._codecs.get(name) or self._codecs.get(self._rest or "") or codec_for(Any)


class Function:
    """A tool's own function, or a predicate, reconcile or compensation over the same arguments.

    It gets them by name if it uses their names, and may then leave some out. Otherwise it gets
    all of them in order. `leading` values, such as a compensation's result, come first.
    """

    def __init__(self, function: Callable[..., Any], names: list[str], leading: int = 0) -> None:
        parameters = _parameters(function)
        plain = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        named_call = takes_call(function) and parameters[0].name not in names
        unnamed_call = len(plain) == len(names) + leading + 1 and plain[-1].default is Parameter.empty
        self.function = function
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self.takes_call = named_call or unnamed_call
        own = plain[self.takes_call + leading :]
        kinds = {p.kind for p in parameters[self.takes_call + leading :]}
        by_name = all(p.name in names or p.default is not Parameter.empty for p in own)
        self._in_order = not by_name or bool(kinds & {Parameter.VAR_POSITIONAL, Parameter.POSITIONAL_ONLY})
        self._keywords = {p.name for p in own if p.kind is p.KEYWORD_ONLY and p.name in names}
        self._wanted = None if Parameter.VAR_KEYWORD in kinds else {p.name for p in own}
        if not by_name and len(own) != len(names):
            raise TypeError(
                f"{function!r} must take the parameters of its tool: {', '.join(names) or 'none'}."
            )

    def __call__(self, call: Call[Any], arguments: Arguments, *leading: Any) -> Any:
        first = (call, *leading) if self.takes_call else leading
        if self._in_order:
            ordered = [value for name, value in arguments.items() if name not in self._keywords]
            return self.function(*first, *ordered, **{name: arguments[name] for name in self._keywords})
        wanted = self._wanted
        return self.function(*first, **{k: v for k, v in arguments.items() if wanted is None or k in wanted})
