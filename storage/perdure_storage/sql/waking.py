"""What the `wake_at` column holds: a moment to wake at, or a place in the line of runs that are due at once.

A run that is due at once must be found by every worker, even if whoever made it due has a clock
that is ahead. So its time is stored less a large offset. That puts it before any clock's present,
in the same index, and still in order of arrival.
"""

_OFFSET = 2.0**35
"""About a thousand years. A larger one would lose the order of arrivals that are microseconds apart."""


def at_once(now: float) -> float:
    return min(now - _OFFSET, -1.0)


def due_since(wake_at: float, now: float) -> float:
    """Since when a run has been due, so that the two kinds can take their turns in one order."""
    return min(wake_at + _OFFSET, now) if wake_at < 0 else wake_at
