"""Tools' schemas in a form that providers accept, and that allows what the original allows."""

import re
from dataclasses import replace
from typing import Any

from pydantic_ai.tools import ToolDefinition

_NAMED = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_TYPING = ("type", "$ref", "anyOf", "oneOf")
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


def portable(tool: ToolDefinition) -> ToolDefinition:
    """A tool that its author made strict is left as it is."""
    if tool.strict:
        return tool
    untyped: list[object] = []
    schema = _rewritten(tool.parameters_json_schema, untyped)
    # pydantic-ai chooses OpenAI's strict mode where it can, and overlooks that this needs every type.
    return replace(tool, parameters_json_schema=schema, strict=False if untyped else tool.strict)


def _rewritten(given: Any, untyped: list[object]) -> Any:
    if isinstance(given, list):
        return [_rewritten(each, untyped) for each in given]
    if not isinstance(given, dict):
        return given
    schema = given | {word: _rewritten(given[word], untyped) for word in _NESTED if word in given}
    for word in _NAMED:
        if isinstance(named := given.get(word), dict):
            schema[word] = {name: _rewritten(each, untyped) for name, each in named.items()}
            untyped += [each for each in named.values() if each is True]
    if schema.get("type") == "object" and "properties" not in schema:
        schema.setdefault("additionalProperties", True)  # Or else pydantic-ai would allow it no keys.
    if isinstance(pattern := schema.get("pattern"), str) and not _compiles(pattern):
        del schema["pattern"]  # A provider may be unable to compile it too.
        schema["description"] = f"{schema.get('description', '')} Must match {pattern}".strip()
    if schema.keys().isdisjoint(_TYPING):
        schema = _with_types(schema)
    if schema.keys().isdisjoint(_TYPING):
        untyped.append(schema)
    return schema


def _compiles(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except re.error:
        return False
    return True


def _with_types(schema: dict[str, Any]) -> dict[str, Any]:
    """A choice of constants, with their type said. Gemini requires that."""
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if not (isinstance(values, list) and values and all(type(value) in _TYPES for value in values)):
        return schema
    by_type: dict[str, list[object]] = {}
    for value in values:
        by_type.setdefault(_TYPES[type(value)], []).append(value)
    if len(by_type) == 1:
        return schema | {"type": next(iter(by_type))}
    rest = {word: value for word, value in schema.items() if word != "enum"}
    return rest | {"anyOf": [{"type": type_, "enum": some} for type_, some in by_type.items()]}
