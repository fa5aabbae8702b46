"""The signature of a tool that is described by a JSON Schema rather than by annotations."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jsonschema
import msgspec
import referencing
from msgspec import Raw

from perdure.agents.call import Call
from perdure.agents.signature import Arguments, Function, Signature
from perdure.errors import InvalidValue
from perdure.values.codec import plain
from perdure.values.digest import Identity
from perdure.values.patterns import schema_errors


class Described(Signature):
    """Arguments are plain data, given by name, and are checked before anything is approved or sent."""

    def __init__(self, function: Callable[..., Any], name: str, schema: Mapping[str, Any]) -> None:
        super().__init__(function, name, {})
        self.schema, self.names = dict(schema), list(schema.get("properties", ()))
        draft = jsonschema.validators.validator_for(self.schema, jsonschema.Draft202012Validator)
        # With a registry of its own, it does not fetch what a schema refers to.
        self._validator = draft(self.schema, registry=referencing.Registry())

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
        if args:
            raise InvalidValue(f"{self._name} takes its arguments by name: {', '.join(self.names)}.")
        return {name: kwargs[name] for name in self.names if name in kwargs} | dict(kwargs)

    def store(self, arguments: Arguments, large: dict[str, bytes]) -> tuple[Raw, Identity, Arguments]:
        return super().store(self.parse(arguments), large)

    def parse(self, given: Mapping[str, Any], /) -> Arguments:
        arguments: Arguments = msgspec.json.decode(plain(dict(given), f"The arguments of {self._name}"))
        try:
            error = jsonschema.exceptions.best_match(schema_errors(self._validator, arguments))
        except Exception as flaw:  # The schema may be a server's, and so anything.
            raise InvalidValue(f"The schema for {self._name} cannot be used: {flaw}") from None
        if error:
            where = error.json_path[1:].lstrip(".") or "The arguments"
            raise InvalidValue(f"{where} of {self._name} must fit its schema: {error.message}")
        return arguments


class Companion(Function):
    """A predicate, reconcile or compensation. An argument that was left out has its schema's default."""

    def __init__(self, function: Callable[..., Any], signature: Described, leading: int = 0) -> None:
        super().__init__(function, signature.names, leading)
        own = inspect.signature(function).parameters
        self._defaults: Arguments = {}
        for name, schema in signature.schema.get("properties", {}).items():
            has_own = name in own and own[name].default is not inspect.Parameter.empty
            stated = schema.get("default") if isinstance(schema, dict) else None
            self._defaults[name] = own[name].default if has_own else stated

    def __call__(self, call: Call[Any], arguments: Arguments, *leading: Any) -> Any:
        return super().__call__(call, self._defaults | arguments, *leading)
