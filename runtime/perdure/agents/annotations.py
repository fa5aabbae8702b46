"""Reading a function's signature while its annotations may name what is not defined yet.

From Python 3.14 annotations are evaluated when they are first read, so people leave out the
quotes around a type that is defined further down, or imported only for the type checker.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any, get_origin


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """A name that is not defined stays a `ForwardRef`, for `typing.get_type_hints` to look up later."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def takes_context(function: Callable[..., Any]) -> bool:
    """Whether a parameter is annotated as a step's `Context`, which only a layer above this one defines."""
    for parameter in signature_of(function).parameters.values():
        annotation = get_origin(parameter.annotation) or parameter.annotation
        if isinstance(written := getattr(annotation, "__forward_arg__", annotation), str):
            first, *rest = written.strip("'\"").partition("[")[0].split(".")
            annotation = getattr(inspect.unwrap(function), "__globals__", {}).get(first)
            for name in rest:
                annotation = getattr(annotation, name, None)
        if isinstance(annotation, type) and annotation.__module__ == "perdure.steps.context":
            return True
    return False
