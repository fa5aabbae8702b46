"""Mailboxes, actors, a supervisor and a replaceable clock. Knows nothing of agents or SQL."""

from perdure_actors.actor import Actor
from perdure_actors.clock import Clock, Duration, ManualClock, SystemClock, for_durations, seconds
from perdure_actors.mailbox import Mailbox
from perdure_actors.restart import Backoff, Restart, as_backoff
from perdure_actors.supervisor import Supervisor

__all__ = [
    "Actor",
    "Backoff",
    "Clock",
    "Duration",
    "Mailbox",
    "ManualClock",
    "Restart",
    "Supervisor",
    "SystemClock",
    "as_backoff",
    "for_durations",
    "seconds",
]
