"""Notices when the system clock is stepped, as by NTP or the restoring of a virtual machine."""

import os
import time

from perdure.core.operations import ClockMark

MIN_STEP_SECONDS = 0.05
_MAX_READING_SECONDS = 0.005

_mark = ClockMark("")
_process = 0


def mark() -> ClockMark:
    """How the system clock stands against the monotonic one. It changes only with a step, or a fork."""
    global _mark, _process
    offset = _offset()
    if _process != os.getpid():
        _mark, _process = ClockMark(os.urandom(6).hex(), offset), os.getpid()
    elif abs(offset - _mark.offset) >= MIN_STEP_SECONDS:
        _mark = ClockMark(_mark.process, offset)
    return _mark


def _offset() -> float:
    while True:  # Being descheduled between the readings would look like a step.
        before, wall, after = time.monotonic(), time.time(), time.monotonic()
        if after - before < _MAX_READING_SECONDS:
            return wall - after
