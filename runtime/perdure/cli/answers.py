"""From what a person wrote to the value that a question takes."""

from collections.abc import Iterator
from typing import Any

from perdure import InvalidValue
from perdure.cli import inputs

_YES_OR_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_JSON_TYPES: dict[type, set[str]] = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}
_ANYTHING = set[str]().union(*_JSON_TYPES.values())


def given(argument: str, schema: dict[str, Any]) -> Any:
    """The answer itself, `@file`, or `-` for standard input."""
    if not inputs.is_source(argument):
        return understood(argument, schema)
    try:
        content, name = inputs.read(argument)
    except inputs.Unreadable as error:
        raise InvalidValue(f"{error} If it is the answer itself, write {inputs.as_text(argument)}.") from None
    if not content.strip():
        raise InvalidValue(f"{name} is empty, and should hold the answer.")
    return understood(content.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n"), schema, name)


def understood(written: str, schema: dict[str, Any], what: str = "The answer") -> Any:
    """JSON of a type that the question takes is that value. Where it takes text, all else is text."""
    options = list(_options(schema, schema))
    types = set[str]().union(*map(_types, options))
    words = [word for option in options for word in _values(option) if isinstance(word, str)]
    any_text = any("string" in _types(option) and not _values(option) for option in options)
    folded = written.strip().casefold()
    if written in words:
        return written
    if not any_text and len(alike := [word for word in words if word.casefold() == folded]) == 1:
        return alike[0]
    if not any_text and "boolean" in types and folded in _YES_OR_NO:
        return _YES_OR_NO[folded]
    try:
        value = inputs.parsed(written, what)
    except InvalidValue:
        meant_as_json = {"{": "object", "[": "array"}.get(folded[:1]) in types
        if meant_as_json or "string" not in types:
            raise
        return written
    fits = types & _JSON_TYPES.get(type(value), {"number"})
    return written if "string" in types and not fits else value


def _options(schema: dict[str, Any], root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The members of a union, or else the schema itself."""
    if reference := schema.get("$ref"):
        schema = root.get("$defs", {}).get(reference.rpartition("/")[2], {})
    if members := schema.get("anyOf") or schema.get("oneOf"):
        for member in members:
            yield from _options(member, root)
    else:
        yield schema


def _values(option: dict[str, Any]) -> list[Any]:
    """All that it allows, if it lists them."""
    return [option["const"]] if "const" in option else list(option.get("enum", ()))


def _types(option: dict[str, Any]) -> set[str]:
    if values := _values(option):
        return set[str]().union(*(_JSON_TYPES.get(type(value), {"number"}) for value in values))
    declared = option.get("type", _ANYTHING)
    return {declared} if isinstance(declared, str) else set(declared)
