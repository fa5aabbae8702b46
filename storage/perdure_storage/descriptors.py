"""Saying that a process has run out of file descriptors, which shows itself as many other errors."""

import contextlib
import errno
import os
from collections.abc import Iterator

from perdure_storage.errors import StorageError

ADVICE = (
    "In this process, no file descriptors are left."
    " Close some files or sockets, or raise the limit with `ulimit -n`."
)


def are_the_cause(error: OSError) -> bool:
    return error.errno in (errno.EMFILE, errno.ENFILE)


def are_spent() -> bool:
    """Whether no descriptor is left. Use it to explain an error that does not give its cause."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return are_the_cause(error)
    return False


def require_descriptor(purpose: str) -> None:
    """Raise if no file or socket can be opened now."""
    if are_spent():
        raise StorageError(f"Cannot {purpose}. {ADVICE}") from None


@contextlib.contextmanager
def needed(purpose: str) -> Iterator[None]:
    """Raise StorageError if the block, which may be an import, fails for lack of one."""
    try:
        yield
    except OSError as error:
        if are_the_cause(error):
            raise StorageError(f"Cannot {purpose}. {ADVICE}") from None
        raise
