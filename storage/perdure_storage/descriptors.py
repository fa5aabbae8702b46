"""Saying that a process has run out of file descriptors, which shows itself as many other errors."""

import errno
import os

from perdure_storage.errors import StorageError


def require_descriptor(purpose: str) -> None:
    """Raise if no file or socket can be opened now."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise StorageError(
                f"Cannot {purpose}: no file descriptors are left."
                " Close some files or sockets, or raise the limit with `ulimit -n`."
            ) from None
