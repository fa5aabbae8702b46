"""A JSON Schema's patterns are JavaScript's, which has some that Python cannot compile."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import jsonschema
import referencing


def schema_errors(validator: Any, data: object) -> list[Any]:
    """The validator's errors. Whatever depends on such a pattern is left for the tool to check."""
    try:
        return list(validator.iter_errors(data))
    except re.error:
        checks: dict[str, Any] = {word: _passing(check) for word, check in validator.VALIDATORS.items()}
    # To these three, a pattern that is taken to match could be a reason to refuse.
    checks |= {"oneOf": checks.get("anyOf"), "not": None, "if": None}
    kind = jsonschema.validators.extend(type(validator), checks)  # type: ignore[no-untyped-call]
    lenient = kind(validator.schema, format_checker=validator.format_checker, registry=referencing.Registry())
    return list(lenient.iter_errors(data))


def _passing(check: Callable[..., Any]) -> Callable[..., Iterator[Any]]:
    def checked(*given: Any) -> Iterator[Any]:
        with contextlib.suppress(re.error):
            yield from check(*given) or ()

    return checked
