"""What the exit code says."""

from enum import IntEnum

from perdure import InvalidValue, NotAllowed, NotFound, PerdureError, Status, StorageError


class Code(IntEnum):
    OK = 0
    FAILED = 1
    """The run failed or was cancelled, or a check found problems."""
    BAD_INPUT = 2
    NOT_FOUND = 3
    REFUSED = 4
    DATABASE = 5
    UNFINISHED = 6
    NOT_ALLOWED = 7
    INTERRUPTED = 130
    READER_GONE = 141


def code_for(error: PerdureError) -> Code:
    codes = {
        InvalidValue: Code.BAD_INPUT,
        NotFound: Code.NOT_FOUND,
        StorageError: Code.DATABASE,
        NotAllowed: Code.NOT_ALLOWED,
    }
    return next((code for kind, code in codes.items() if isinstance(error, kind)), Code.REFUSED)


def code_of(status: Status) -> Code:
    return Code.OK if status == Status.COMPLETED else Code.FAILED if status.ended else Code.UNFINISHED
