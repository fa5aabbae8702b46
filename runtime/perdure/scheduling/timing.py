"""When a schedule ticks."""

import math
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from msgspec import Struct

from perdure.errors import InvalidValue
from perdure.values.text import choices
from perdure_actors import Duration, seconds

MAX_CATCH_UP = 1000
MAX_EVERY_SECONDS = 100 * 366 * 86400
MAX_COUNTED = 5000
"""Cron's ticks can only be counted one by one, and that happens inside a transaction."""

_MILLION = 1_000_000
_EXAMPLE = 'five fields, for the minute, hour, day, month and weekday, as in "0 2 * * *"'


class Due(NamedTuple):
    """The ticks that have come: the `latest` few, and how many were `earlier` than those."""

    earlier: int
    latest: list[float]


class Timing(Struct, frozen=True):
    cron: str | None
    zone: str
    every: float | None
    catch_up: int
    origin: float
    """When the schedule was created. `every` counts from here."""

    def after(self, moment: float) -> float:
        """The first tick that is later than `moment`."""
        return next(self._ticks_after(moment))

    def due(self, first: float, now: float, keep: int) -> Due:
        """The ticks from `first` until `now`. If there are very many, it may stop short of `now`."""
        earlier = 0
        if self.every:
            earlier = max(int((now - first) / self.every) - keep - 1, 0)
            first = self.after(first + (earlier - 0.5) * self.every) if earlier else first
        latest, count = deque([first], keep), 1
        for tick in self._ticks_after(first):
            if tick > now or count == MAX_COUNTED:
                break
            latest.append(tick)
            count += 1
        return Due(earlier + count - len(latest), list(latest))

    def _ticks_after(self, moment: float) -> Iterator[float]:
        if self.every:
            # In whole microseconds, so that a tick is the same number however it is reached.
            origin, every = round(self.origin * _MILLION), round(self.every * _MILLION)
            count = max((round(moment * _MILLION) - origin) // every, 0)
            while True:
                count += 1
                yield (origin + count * every) / _MILLION
        from cronsim import CronSim

        for local in CronSim(self.cron or "", datetime.fromtimestamp(moment, _zone(self.zone))):
            if (tick := local.timestamp()) > moment:  # Begun in an hour that is repeated, it can go back.
                yield (moment := tick)


def checked(cron: str | None, zone: str | None, every: Duration | None, catch_up: int, now: float) -> Timing:
    if (cron is None) == (every is None):
        raise InvalidValue("A schedule needs either cron= or every=, and not both.")
    if isinstance(catch_up, bool) or not isinstance(catch_up, int) or not 0 <= catch_up <= MAX_CATCH_UP:
        raise InvalidValue(f"catch_up= is a whole number from 0 to {MAX_CATCH_UP}, not {catch_up!r}.")
    zone, origin = "UTC" if zone is None else zone, math.floor(now * 1000) / 1000
    _zone(zone)
    if every is not None:
        if zone != "UTC":
            raise InvalidValue("every= counts seconds, and has no zone. For a local time of day, use cron=.")
        return Timing(None, zone, _interval(every), catch_up, origin)
    if not isinstance(cron, str) or len(cron.split()) != 5:
        raise InvalidValue(f"cron= takes {_EXAMPLE}, not {cron!r}. To count in seconds, use every=.")
    from cronsim import CronSimError

    timing = Timing(cron, zone, None, catch_up, origin)
    try:
        timing.after(now)
    except (CronSimError, ValueError, TypeError, AssertionError) as error:
        field = str(error).removeprefix("Bad ") if isinstance(error, CronSimError) else "field"
        raise InvalidValue(f"The cron line {cron!r} has a bad {field}. It takes {_EXAMPLE}.") from None
    except StopIteration:
        raise InvalidValue(f"The cron line {cron!r} matches no date. Check its day and month.") from None
    return timing


def _interval(every: Duration) -> float:
    try:
        interval = seconds(every, "every=")
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidValue(f"{error}.") from None
    if not 1 <= interval <= MAX_EVERY_SECONDS:
        raise InvalidValue(f"every= must be at least a second and at most a century, not {every!r}.")
    return interval


def _zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    import zoneinfo

    if not isinstance(name, str):
        raise InvalidValue(f'zone= takes a name, such as "Europe/Berlin", not {name!r}.')
    try:
        if name != "localtime":  # It would mean something else on each machine.
            return zoneinfo.ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        pass
    known = zoneinfo.available_timezones() - {"localtime"}
    hint = choices(name, known) if known else "This machine has no zones at all: install the package tzdata."
    hint = 'Give an IANA name, such as "Europe/Berlin".' if hint.startswith("Choose") else hint
    raise InvalidValue(f"There is no time zone {name!r}. {hint}")
