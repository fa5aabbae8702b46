"""An exception as data."""

import traceback

from perdure.core.operations import Failure
from perdure.values.text import storable


def failure(error: BaseException, *, trace: bool = False) -> Failure:
    """Any exception as data, however odd its text."""
    try:
        message = str(error)
    except BaseException:
        message = "(its message could not be printed)"
    try:
        text = storable("".join(traceback.format_exception(error))) if trace else None
    except BaseException:
        text = "(its traceback could not be printed)"
    return Failure(storable(type(error).__name__), storable(message), text)
