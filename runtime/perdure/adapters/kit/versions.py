"""Clear errors for a framework that is missing, or is not a version that its adapter knows."""

import contextlib
import importlib.metadata
from collections.abc import Iterator
from typing import Any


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


def private(owner: object, attribute: str, *, package: str, tested: str) -> Any:
    """An attribute that `package` does not promise to keep. `tested` is a version that has it."""
    try:
        return getattr(owner, attribute)
    except AttributeError:
        name = getattr(owner, "__name__", type(owner).__name__)
        raise RuntimeError(
            f"Perdure needs {name}.{attribute}, which {package} {importlib.metadata.version(package)} lacks."
            f' Upgrade Perdure, or run: pip install "{package}=={tested}"'
        ) from None
