"""Tells watchers, listeners and the log what has been committed.

A watcher is woken, and reads the events from the database at its own speed, so a slow one holds nothing up
and misses nothing. One that keeps up with a run of this process is handed the events, and saves that read.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Container, Iterator
from typing import Any

from perdure.values import notes
from perdure.views import Event, event_of
from perdure_storage.records import Commit, EventRow
from perdure_storage.store import Store

Listener = Callable[[list[Event], float], object]

MAX_KEPT_EVENTS = 200

_logger = logging.getLogger("perdure.events")
logging.getLogger("perdure").addHandler(logging.NullHandler())

_WARNINGS = frozenset(
    {
        "actor.crashed",
        "run.recovered",
        "run.parked",
        "run.failed",
        "effect.unknown",
        "effect.stuck",
        "signal.rejected",
        "signal.conflicted",
    }
)
_SAFE_FIELDS = {
    "step": "step",
    "next": "next_step",
    "id": "operation_id",
    "name": "operation",
    "attempt": "attempt",
}


class Watch:
    """Wakes its waiter when the run may have changed."""

    def __init__(self, holding: bytes | None) -> None:
        self.holding = holding
        self.nudged = asyncio.Event()
        self.kept: list[EventRow] | None = None
        """A list gathers the events that this process commits. Any other news sets it back to None."""

    def hear(self, commit: Commit) -> None:
        extras = commit.extras
        ended = extras and extras.status_row and extras.status_row.ended
        if self.kept is not None:
            self.kept += commit.events
            if ended or len(self.kept) > MAX_KEPT_EVENTS:
                self.kept = None
        if self.holding is None:
            concerned = extras and (extras.status_row or extras.release or extras.read)
        else:
            concerned = ended or any(row.body.find(self.holding) >= 0 for row in commit.events)
        if concerned:
            self.nudged.set()

    def take(self, after: int) -> list[EventRow] | None:
        """All the events after that one, or None if they must be read from the database."""
        if self.kept is None:
            return None
        rows, self.kept = [row for row in self.kept if row.seq > after], []
        return None if rows and rows[-1].seq != after + len(rows) else rows

    async def wait(self) -> None:
        await self.nudged.wait()
        self.nudged.clear()


class Feed:
    def __init__(self, log_payloads: bool) -> None:
        self._listeners: dict[object, Listener] = {}
        self._log_payloads = log_payloads
        self._log: Any = None
        self._watches: dict[str, set[Watch]] = {}
        self._seen: dict[str, object] = {}

    @property
    def is_watched(self) -> bool:
        return bool(self._watches)

    def listen(self, listener: Listener) -> Callable[[], None]:
        """Returns a function that stops it, which may be called from any listener, and more than once."""
        self._listeners[token := object()] = listener

        def stop() -> None:
            self._listeners.pop(token, None)

        return stop

    @contextlib.contextmanager
    def watch(self, run_id: str, *, holding: bytes | None = None) -> Iterator[Watch]:
        """Watch a run's status, owner and inbox. With `holding`, watch for events with those bytes."""
        watch = Watch(holding)
        self._watches.setdefault(run_id, set()).add(watch)
        try:
            yield watch
        finally:
            self._watches[run_id].remove(watch)
            if not self._watches[run_id]:
                del self._watches[run_id]
                self._seen.pop(run_id, None)

    def publish(self, run_id: str, commit: Commit, seconds: float) -> None:
        for watch in self._watches.get(run_id, ()):
            watch.hear(commit)
        verbose = _logger.isEnabledFor(logging.INFO)
        for row in commit.events:
            if verbose or row.kind in _WARNINGS:
                self._write(run_id, row)
        for token in tuple(self._listeners) if self._listeners and commit.events else ():
            if (listener := self._listeners.get(token)) is None:
                continue
            try:
                listener([event_of(run_id, row) for row in commit.events], seconds)
            except Exception:
                _logger.exception("The listener %r failed", listener)

    def nudge(self, run_id: str | None = None, *, news: bool = True) -> None:
        """Wake the watchers of one run, or of all.

        `news=False` says that no event is new, so those who watch for an event sleep on.
        """
        for id_ in self._watches if run_id is None else [run_id]:
            for watch in self._watches.get(id_, ()):
                watch.kept = None
                if news or not watch.holding:
                    watch.nudged.set()

    async def catch_up(self, store: Store, owned: Container[str]) -> None:
        """Nudge the watchers of runs that another process has changed."""
        if not (elsewhere := [run_id for run_id in self._watches if run_id not in owned]):
            return
        rows = {row.id: (row.seq, row.owner, row.wake_at, row.read) for row in await store.rows(elsewhere)}
        for run_id in elsewhere:
            if run_id in self._watches and self._seen.get(run_id, ()) != rows.get(run_id):
                self._seen[run_id] = rows.get(run_id)
                self.nudge(run_id)

    def _write(self, run_id: str, row: EventRow) -> None:
        routine = logging.INFO if row.kind.startswith(("run.", "actor.", "request.")) else logging.DEBUG
        level = logging.WARNING if row.kind in _WARNINGS else routine
        if not _logger.isEnabledFor(level) or not _heard(_logger):
            return
        data = notes.read(row.body)
        fields = {shown: data[field] for field, shown in _SAFE_FIELDS.items() if field in data}
        if reason := data.get("reason"):
            fields["reason"] = reason["code"]
        if error := data.get("error"):
            fields["error"] = error["type"] if isinstance(error, dict) else "InvalidValue"
        if self._log_payloads:
            fields["data"] = data
        fields = {"run_id": run_id, "seq": row.seq, "kind": row.kind, **fields}
        try:
            self._log = self._log or _structured(_logger)
        except OSError:  # There is no file descriptor left for the import.
            _logger.log(level, row.kind, extra=fields)
        else:
            self._log.log(level, row.kind, **fields)


def _heard(logger: logging.Logger | None) -> bool:
    """Whether the application has given the log anywhere to go."""
    if logger is None:
        return False
    real = any(not isinstance(handler, logging.NullHandler) for handler in logger.handlers)
    return real or (logger.propagate and _heard(logger.parent))


def _structured(logger: logging.Logger) -> Any:
    """A structlog logger that hands its fields to `logging`, and touches no global configuration."""
    import structlog  # Slow to import, and not needed until there is something to log.

    processors = [structlog.stdlib.render_to_log_kwargs]
    return structlog.wrap_logger(
        logger, processors=processors, wrapper_class=structlog.stdlib.BoundLogger
    ).bind()
