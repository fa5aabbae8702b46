"""Carries what a running tool reports, from any thread, to its run's actor."""

import asyncio
import contextlib
import threading
from collections.abc import Callable

from msgspec import Raw

from perdure.core.operations import Operation
from perdure.core.reports import Chunks, Note
from perdure.runner.messages import Sender
from perdure.values import blobs
from perdure_storage.records import Usage

FLUSH_SECONDS = 0.03
"""A call commits chunks at most once in each period of this length.

All calls have the same periods, so streams that run at the same time share their transactions.
"""


class ToolReporter:
    def __init__(
        self, loop: asyncio.AbstractEventLoop, send: Sender, op: Operation, large: dict[str, bytes]
    ) -> None:
        self._loop, self._send, self._large = loop, send, large
        self._intent, self._attempt = op.intent, op.attempts
        self._thread = threading.get_ident()
        self._chunks: list[bytes] = []
        self._next_flush = 0.0

    def emit(self, chunk: bytes) -> None:
        self._on_loop(self._gather, chunk)

    def note(self, charge: Usage | None, external_id: str | None, versions: dict[str, Raw]) -> None:
        self._on_loop(self._note, charge, external_id, versions)

    def flush(self) -> None:
        if self._chunks:
            chunks = [blobs.pack(chunk, self._large) for chunk in self._chunks]
            self._chunks, self._next_flush = [], (self._loop.time() // FLUSH_SECONDS + 1) * FLUSH_SECONDS
            self._send(Chunks(self._intent.id, self._attempt, chunks))

    def _on_loop(self, function: Callable[..., None], *args: object) -> None:
        if threading.get_ident() == self._thread:
            function(*args)
        else:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(function, *args)

    def _note(self, charge: Usage | None, external_id: str | None, versions: dict[str, Raw]) -> None:
        packed = {name: blobs.pack(bytes(raw), self._large) for name, raw in versions.items()}
        self._send(Note(self._intent.id, self._intent.name, charge, external_id, packed))

    def _gather(self, chunk: bytes) -> None:
        if not self._chunks:
            self._loop.call_at(self._next_flush, self.flush)
        self._chunks.append(chunk)
