"""Time, as seconds since the epoch, from a source that a test can replace."""

import math
import time
from datetime import datetime, timedelta
from typing import Protocol

import anyio

Duration = float | timedelta


def seconds(duration: Duration, name: str = "a duration") -> float:
    """`duration` as a finite number of seconds, zero or more."""
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of seconds or a timedelta, not {duration!r}")
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and not negative, but is {duration!r}")
    return float(value)


class Clock(Protocol):
    """What time it is, and a way to wait for a later one."""

    def now(self) -> float:
        """Seconds since the epoch."""

    async def sleep_until(self, moment: float) -> None:
        """Return once `now()` has reached `moment`."""


class SystemClock:
    """The wall clock."""

    def now(self) -> float:
        return time.time()

    async def sleep_until(self, moment: float) -> None:
        # The event loop's timers ignore a suspended machine and a corrected clock, so look again often.
        while (left := moment - time.time()) > 0:
            await anyio.sleep(min(left, 1.0))


class MonotonicClock:
    """For durations. Its readings mean nothing to another process, and no one can set it."""

    def now(self) -> float:
        return time.monotonic()

    async def sleep_until(self, moment: float) -> None:
        while (left := moment - time.monotonic()) > 0:
            await anyio.sleep(left)


_MONOTONIC = MonotonicClock()


def for_durations(clock: Clock) -> Clock:
    """The clock to measure durations by: the monotonic one, unless the user has supplied their own."""
    return _MONOTONIC if type(clock) is SystemClock else clock


class ManualClock:
    """A clock that moves only when told to, so that a week passes in no time."""

    def __init__(self, start: datetime | float | None = None) -> None:
        if isinstance(start, datetime):
            start = start.timestamp()
        self._now = float(int(time.time())) if start is None else start
        self._sleepers: dict[anyio.Event, float] = {}

    def now(self) -> float:
        """Seconds since the epoch, as far as the clock has been advanced."""
        return self._now

    def advance(self, duration: Duration) -> None:
        """Move forward and wake whatever has come due."""
        self._now += seconds(duration)
        for alarm, moment in self._sleepers.items():
            if moment <= self._now:
                alarm.set()

    async def sleep_until(self, moment: float) -> None:
        """Return once the clock has been advanced to `moment`."""
        if moment <= self._now:
            return
        alarm = anyio.Event()
        self._sleepers[alarm] = moment
        try:
            await alarm.wait()
        finally:
            del self._sleepers[alarm]
