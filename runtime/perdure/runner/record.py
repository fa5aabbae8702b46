"""An owned run and its copy on disk: loading it, and committing turns through conflicts and faults.

A commit that starts a tool or ends the run is guarded: the store rejects it if an unread command, such as a
cancel, has arrived. The actor then reloads the run and decides again as of the time of that reload, so a
signal stored before a deadline beats the deadline. The retried commit is rejected only for an urgent command,
which is a steer or anything but a signal, so a flood of signals cannot stall the run.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence

from perdure.core import events as e
from perdure.core import fold
from perdure.core.live import Live, Moved
from perdure.core.operations import Operation
from perdure.core.state import RunState
from perdure.core.status import status_row
from perdure.core.turn import Turn
from perdure.stored import notices
from perdure.stored.retry import patiently
from perdure_actors import Clock
from perdure_storage.errors import Stale, StorageError
from perdure_storage.records import Account, Commit, EventRow, Guard, InboxRow, StatusRow, Stored, Usage
from perdure_storage.store import Store

_log = logging.getLogger("perdure.storage")

HEAD_EVERY_EVENTS = 32
HEAD_BYTES_PER_EVENT = 2048
"""A large head is written less often, so that writing heads costs no more than this for each event."""


class Disowned(Exception):
    """The run is no longer this actor's."""


class RunRecord:
    run: RunState

    def __init__(
        self, store: Store, clock: Clock, run_id: str, live: Live, writing: Mapping[str, str]
    ) -> None:
        self.run_id = run_id
        self.owner = store.owner
        self.evicted = False
        """Whether another actor of this process has replaced ours."""
        self.outdated = True
        """Whether the run must be loaded before the next turn."""
        self.has_mail = False
        """Whether its inbox must be read before the next turn."""
        self.releasing = False
        """Whether the commit under way, or the last one, gives up ownership."""
        self.unread: list[InboxRow] = []
        self.read = 0
        """The position of the last command that has been read and committed."""
        self.deaths = 0
        self.blobs: dict[str, bytes] = {}
        """The large values that this visit has made or fetched."""
        self.uncommitted: dict[str, Operation | None] = {}
        """While a commit is on its way: the operations that it changes, as they are on disk."""
        self.recent: Sequence[EventRow] = ()
        """The events after the head, from a load until the next entry. They may hold all of its draft."""
        self.as_of = 0.0
        """When the run was last read from disk."""
        self._store = store
        self._clock = clock
        self._writing = writing
        self.live = live

    def seed(self, run: RunState, key: int, tags: Mapping[str, str]) -> None:
        """Begin with a run that was created a moment ago."""
        self.run, self._key, self.outdated = run, key, False
        self._status_row: StatusRow | None = status_row(run)
        self._head_due = HEAD_EVERY_EVENTS
        self.live.accounts, self.live.tags = [Account(run.id, None, Usage())], dict(tags)

    def accept(self, stored: Stored | None) -> None:
        """Replace the run in memory with what was loaded, or raise `Disowned` if it is no longer ours."""
        if stored is None or stored.row.owner != self.owner or self.evicted:
            raise Disowned
        self.adopt(stored, fold.restore(stored))

    def adopt(self, stored: Stored, run: RunState) -> None:
        """Begin with what was loaded, and the run that it folds to."""
        row = stored.row
        self.run, self._key, self.outdated, self._status_row = run, row.key, False, None
        self.uncommitted, self.recent = {}, stored.events
        self._head_due = row.seq - len(stored.events) + _head_interval(stored.head or b"")
        now = status_row(run)
        listed = row.status, row.reason, row.deaths, row.in_doubt
        if (now.status, now.reason, now.deaths, now.in_doubt) == listed:
            self._status_row = now
        self.live.tags = stored.tags
        self._accept_surroundings(stored)

    def _accept_surroundings(self, stored: Stored) -> None:
        """Take in what others can change: the inbox, and the budgets and usage of the run's family."""
        row, run = stored.row, self.run
        self.unread, self.read, self.deaths = stored.unread, row.read, row.deaths
        accounts = [Account(run.id, None, row.usage), *stored.ancestors]
        self.live.accounts = [Account(a.run_id, a.budget, a.usage - run.usage) for a in accounts]

    async def load(self) -> None:
        """Read the inbox, and the run itself unless the one in memory is known to be as it is on disk."""
        self.has_mail = False
        known = None if self.outdated else self.run.seq
        stored = await self._fetch(known)
        if stored and stored.row.seq == known and stored.row.owner == self.owner and not self.evicted:
            self._accept_surroundings(stored)
        else:
            self.accept(stored)

    def prepare(self, turn: Turn, moved: Moved | None, wake_at: float | None, again: bool) -> Commit | None:
        """The turn as a commit, or None if it changed nothing. `moved` is the ending that it committed."""
        run, live = self.run, self.live
        self.uncommitted = turn.before
        if (now := status_row(run)) != self._status_row:
            turn.extras.status_row = now
        read = self.read
        if self.unread:
            read = turn.extras.read = self.unread[-1].position
        if self.releasing:
            turn.extras.release, turn.extras.wake_at = True, wake_at
        if turn.requests or turn.trouble:
            turn.extras.notices = notices.of_turn(turn, live.tags, self.blobs)
        if moved and moved.artifacts:
            turn.extras.artifacts = moved.artifacts
        if moved and moved.payloads:
            turn.extras.blobs |= moved.payloads
        if (run.budget or len(live.accounts) > 1) and turn.rows:
            turn.extras.ancestors = [account.run_id for account in live.accounts[1:]]
            turn.extras.budgeted = True
        commit = turn.commit(self._key, moved.logs if moved else ())
        if turn.guarded or self.releasing:
            commit.guard = Guard(urgent=read) if again else Guard(any=read)
        if turn.rows and run.seq >= self._head_due:
            commit.head = e.encode(run)
        return commit if turn.rows or commit.extras else None

    async def commit(self, commit: Commit) -> bool:
        """Whether it is on disk. If not, the run has been loaded again, for the turn to be decided anew."""
        if self.evicted or self.owner != self._store.owner:
            raise Disowned
        self.outdated = True  # Until it is on disk, the run in memory is ahead.
        try:
            await self._store.commit(commit)
        except Stale:
            self.releasing = False
            await self.load()
            return False
        except StorageError as error:
            _log.warning("Run %r holds until its database works again: %s", self.run_id, error)
            await asyncio.sleep(0.1)
            stored = await self._fetch()
            # Only the owner moves seq, so if it has moved then the commit went through after all.
            if not (
                stored and stored.row.owner == self.owner and commit.seq < stored.row.seq == self.run.seq
            ):
                self.releasing = False
                self.accept(stored)
                return False
            if self.releasing:  # The release went through, and we own the run only by a later claim.
                raise Disowned from None
        self.uncommitted, self.outdated = {}, False
        if commit.head:
            self._head_due = self.run.seq + _head_interval(commit.head)
        if extras := commit.extras:
            self._status_row = extras.status_row or self._status_row
            self.read, self.unread = extras.read or self.read, []
        return True

    async def _fetch(self, known: int | None = None) -> Stored | None:
        async def fetch() -> Stored | None:
            self.as_of, store = self._clock.now(), self._store
            try:
                return await (store.load(self.run_id) if known is None else store.load(self.run_id, known))
            except StorageError:
                # Leave the run to a worker that has the key, but cut no write short.
                if store.locked_out and self.run_id not in self._writing.values():
                    raise Disowned from None
                raise

        return await patiently(fetch)


def _head_interval(head: bytes) -> int:
    return HEAD_EVERY_EVENTS + len(head) // HEAD_BYTES_PER_EVENT
