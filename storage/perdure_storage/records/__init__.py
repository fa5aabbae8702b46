"""What goes into a store and what comes out.

A run is its events. Everything else about it (its row, its head, its requests) is an index
that is written in the same transaction. Bodies are JSON that the store never looks into.
Times are seconds since the epoch, and always come from the caller.
"""

from perdure_storage.records.budgets import Account, Allowance, Usage
from perdure_storage.records.commits import Cancellation, Commit, Extras, Guard, NewRun, Notices
from perdure_storage.records.listings import NO_LIMIT, Filter, LimitLoad, Neglect, Total, Worker
from perdure_storage.records.posts import Check, Post, Receipt
from perdure_storage.records.runs import (
    INDEXED_CHARACTERS,
    NOTICE_TAG,
    EventRow,
    InboxRow,
    LogRow,
    RequestRow,
    RunRow,
    StatusRow,
    Stored,
    Want,
)
from perdure_storage.records.schedules import Revision, ScheduleRow
from perdure_storage.records.shared import (
    AgentRow,
    KeyChange,
    MemoryChange,
    MemoryRow,
    Notifier,
    PermitChange,
    Quota,
)
from perdure_storage.records.upkeep import Aged, Backup, Discard, Encryption, Parking, Rekeyed, Rewrite, Use

__all__ = [
    "INDEXED_CHARACTERS",
    "NOTICE_TAG",
    "NO_LIMIT",
    "Account",
    "Aged",
    "AgentRow",
    "Allowance",
    "Backup",
    "Cancellation",
    "Check",
    "Commit",
    "Discard",
    "Encryption",
    "EventRow",
    "Extras",
    "Filter",
    "Guard",
    "InboxRow",
    "KeyChange",
    "LimitLoad",
    "LogRow",
    "MemoryChange",
    "MemoryRow",
    "Neglect",
    "NewRun",
    "Notices",
    "Notifier",
    "Parking",
    "PermitChange",
    "Post",
    "Quota",
    "Receipt",
    "Rekeyed",
    "RequestRow",
    "Revision",
    "Rewrite",
    "RunRow",
    "ScheduleRow",
    "StatusRow",
    "Stored",
    "Total",
    "Usage",
    "Use",
    "Want",
    "Worker",
]
