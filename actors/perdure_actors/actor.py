"""Something that changes only by handling its own messages."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from perdure_actors.mailbox import Mailbox
from perdure_actors.restart import Restart

M = TypeVar("M")


class Actor(ABC, Generic[M]):
    """Builds its state in `start`, then handles messages until it is done.

    After a crash the supervisor calls `start` again. The mailbox outlives the crash; the
    messages that were being handled do not.
    """

    def __init__(self, restart: Restart) -> None:
        self.mailbox: Mailbox[M] = Mailbox()
        self.restart = restart
        self.crashes = 0
        """Crashes in a row. An actor that makes progress, or counts them on disk, sets this itself."""

    async def run(self) -> None:
        await self.start()
        while await self.handle(await self.mailbox.receive()):
            pass

    @abstractmethod
    async def start(self) -> None:
        """Build the state afresh."""

    @abstractmethod
    async def handle(self, messages: list[M]) -> bool:
        """Act on the messages, and say whether to go on."""

    @abstractmethod
    def stop(self) -> None:
        """Begin to finish: `handle` should soon return False."""

    def crashed(self, error: Exception) -> None:
        """Called after a crash, before the restart policy is consulted."""
        self.crashes += 1

    async def give_up(self, error: Exception) -> None:
        """Called when the restart policy allows no more restarts."""

    def stopped(self) -> None:
        """Let go of everything. Called once, however the actor ended."""
