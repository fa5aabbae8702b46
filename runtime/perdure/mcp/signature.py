"""The signature of a tool that is described by a JSON Schema rather than by annotations."""

from collections.abc import Callable, Mapping
from typing import Any

import jsonschema
import msgspec
import referencing
from msgspec import Raw

from perdure.agents.signature import Arguments, Signature
from perdure.errors import InvalidValue
from perdure.values.codec import plain
from perdure.values.digest import Identity


class Described(Signature):
    """Arguments are plain data, given by name, and are checked before anything is approved or sent."""

    def __init__(self, function: Callable[..., Any], name: str, schema: dict[str, Any]) -> None:
        super().__init__(function, name, {})
        self.schema, self.names = schema, list(schema.get("properties", ()))
        draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        # With a registry of its own, it does not fetch what a server's schema refers to.
        self._validator = draft(schema, registry=referencing.Registry())

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
        if args:
            raise InvalidValue(f"{self._name} takes its arguments by name: {', '.join(self.names)}.")
        return {name: kwargs[name] for name in self.names if name in kwargs} | dict(kwargs)

    def store(self, arguments: Arguments, large: dict[str, bytes]) -> tuple[Raw, Identity, Arguments]:
        return super().store(self.parse(arguments), large)

    def parse(self, given: Mapping[str, Any], /) -> Arguments:
        arguments: Arguments = msgspec.json.decode(plain(dict(given), f"The arguments of {self._name}"))
        try:
            error = jsonschema.exceptions.best_match(self._validator.iter_errors(arguments))
        except Exception as flaw:  # The schema is the server's, and may be anything.
            raise InvalidValue(f"The server's schema for {self._name} cannot be used: {flaw}") from None
        if error:
            where = error.json_path[1:].lstrip(".") or "The arguments"
            raise InvalidValue(f"{where} of {self._name} must fit the server's schema: {error.message}")
        return arguments
