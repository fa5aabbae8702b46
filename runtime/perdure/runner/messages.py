"""What a run's mailbox holds."""

from collections.abc import Callable
from typing import Final, Literal

from perdure.core.reports import Report
from perdure.steps.port import FromStep

INBOX: Final = "inbox"
"""The durable inbox has something new."""

Message = Literal["tick", "inbox"] | FromStep | Report
Sender = Callable[[Message], None]
