"""Notices when the system clock is stepped, as by NTP or the restoring of a virtual machine."""

import functools
import hashlib
import os
import time
from pathlib import Path

from perdure.core.operations import CLIENT, MIN_STEP_SECONDS, ClockMark
from perdure.services import Services

_MAX_READING_SECONDS = 0.005

_mark = ClockMark("")
_process = 0


def mark(services: Services) -> ClockMark | None:
    """The system clock's offset from the monotonic one. It changes only at a jump, or after a fork.

    Returns None if the user supplied the clock, since we follow such a clock whatever it does.
    """
    global _mark, _process
    if not services.registry.newest:
        return CLIENT
    if services.stopwatch is services.clock:
        return None
    offset = _offset()
    if _process != os.getpid():
        _mark, _process = ClockMark(os.urandom(6).hex(), offset), os.getpid()
    elif abs(offset - _mark.offset) >= MIN_STEP_SECONDS:
        _mark = ClockMark(_mark.process, offset)
    if services.store.death_is_certain and (boot := _boot()):  # All its workers are on this machine.
        return ClockMark(boot, _mark.offset)
    return _mark


@functools.cache
def _boot() -> str:
    """Names the monotonic clock, so that a run's next owner can measure a step too. Empty outside Linux."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        namespace = Path("/proc/self/ns/time")  # A container may have a clock of its own.
        boot += os.readlink(namespace) if namespace.is_symlink() else ""
    except OSError:
        return ""
    return hashlib.sha256(boot.encode()).hexdigest()[:12]


def _offset() -> float:
    while True:  # Being descheduled between the readings would look like a step.
        before, wall, after = time.monotonic(), time.time(), time.monotonic()
        if after - before < _MAX_READING_SECONDS:
            return wall - after
