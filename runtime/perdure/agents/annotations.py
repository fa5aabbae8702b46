"""Reading a function's signature while its annotations may name what is not defined yet.

From Python 3.14 annotations are evaluated when they are first read, so people leave out the
quotes around a type that is defined further down, or imported only for the type checker.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """A name that is not defined stays a `ForwardRef`, for `typing.get_type_hints` to look up later."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)
