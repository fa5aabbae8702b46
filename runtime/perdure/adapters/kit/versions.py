"""A clear error for a version of a framework that its adapter does not know."""

import importlib.metadata
from typing import Any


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
