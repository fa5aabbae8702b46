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
from perdure.errors import InvalidValue
from perdure.values import blobs, schema
from perdure.values.codec import Codec, codec_for
from perdure.values.digest import digest, without_defaults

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


def _takes_call(function: Callable[..., Any]) -> bool:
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
        parameters = _parameters(function)[_takes_call(function) :]
        if parameters and parameters[0].name == "self":
            raise TypeError(f"Tool {name!r} takes self. Make it from an object's method: tool(shop.{name}).")
        if starred := [p.name for p in parameters if p.kind is Parameter.VAR_POSITIONAL]:
            raise TypeError(
                f"Tool {name!r} takes *{starred[0]}, but arguments are stored by name. Take a list."
            )
        self._name = name
        self._signature = whole.replace(parameters=parameters)
        self._rest = next((p.name for p in parameters if p.kind is Parameter.VAR_KEYWORD), None)
        self._namespaces = _globals(function), dict(local_names)
        self._defaults = {p.name: p.default for p in parameters if p.default is not Parameter.empty}
        self.names = [p.name for p in parameters if p.name != self._rest]
        with contextlib.suppress(NameError):  # A type defined further down is found at the first call.
            _ = self._codecs

    @functools.cached_property
    def _codecs(self) -> dict[str, Codec[Any]]:
        written = {name: p.annotation for name, p in self._signature.parameters.items()}
        written["return"] = self._signature.return_annotation
        holder = types.SimpleNamespace(
            __annotations__={k: v for k, v in written.items() if v is not Parameter.empty}
        )
        hints = typing.get_type_hints(holder, *self._namespaces, include_extras=True)
        self._namespaces = {}, {}
        return {name: codec_for(hints.get(name, Any)) for name in written}

    @property
    def result(self) -> Codec[Any]:
        return self._codecs["return"]

    @functools.cached_property
    def schema(self) -> dict[str, Any]:
        properties = {name: schema.json_schema(self._codecs[name].type) for name in self.names}
        definitions = {k: v for each in properties.values() for k, v in each.pop("$defs", {}).items()}
        return {
            "type": "object",
            "properties": properties,
            "required": [n for n in self.names if self._signature.parameters[n].default is Parameter.empty],
            "additionalProperties": self._rest is not None,
        } | ({"$defs": definitions} if definitions else {})

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
        """The arguments by name, with defaults filled in."""
        if not kwargs and len(args) == len(self.names):
            return dict(zip(self.names, args, strict=True))
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidValue(f"The arguments do not fit {self._name}{self._signature}: {error}.") from None
        bound.apply_defaults()
        rest: Arguments = bound.arguments.pop(self._rest) if self._rest else {}
        return bound.arguments | rest

    def store(self, arguments: Arguments, large: dict[str, bytes]) -> tuple[Raw, str, Arguments]:
        """The arguments as they are stored, their digest, and as they will come back."""
        stored, back = {}, {}
        for name, value in arguments.items():
            data, back[name] = self._codec(name).exact(value, f"Argument {name} of {self._name}")
            stored[name] = blobs.pack(data, large)
        return Raw(msgspec.json.encode(stored)), digest(without_defaults(back, self._defaults)), back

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
        named_call = _takes_call(function) and parameters[0].name not in names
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
