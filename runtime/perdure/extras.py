"""The error for a module whose extra is not installed."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs_extra(extra: str, module: str) -> Iterator[None]:
    """Put a module's imports of its framework in this block."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{module} needs {error.name}, which comes with the extra `{extra}`."
            f' In Perdure\'s folder, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
