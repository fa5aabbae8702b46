"""A step's private copy of the run's state, and what it appends to the run's logs.

A checkpoint holds the draft's document whole or as a delta, whichever keeps both the file and
the cost of loading in proportion to the state.
"""

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from perdure.agents.agent import AgentCode
from perdure.core.events import Checkpoint
from perdure.errors import InvalidValue
from perdure.values import blobs, delta, exactness
from perdure.values.codec import codec_for
from perdure.values.document import LINK_COST_BYTES, document, split
from perdure_storage.records import LogRow

T = TypeVar("T")

WHOLE_BYTES = 256
"""A document this small is always stored whole."""
MAX_CHANGES_ARTIFACT_BYTES = 2**20


class Changes(msgspec.Struct):
    """What an entry has done to its draft so far, but for its payloads."""

    base: str
    """The hash of the document that `splices` apply to."""
    splices: list[delta.Splice]
    appended: dict[str, list[bytes]]
    artifacts: dict[str, bytes]


class Draft:
    __slots__ = (
        "_chain",
        "_document",
        "_fields",
        "_opened",
        "appended",
        "artifacts",
        "code",
        "lengths",
        "payloads",
        "state",
    )

    def __init__(
        self,
        code: AgentCode,
        state: Any,
        stored: bytes,
        fields: dict[str, Raw],
        chain: int,
        lengths: dict[str, int],
    ) -> None:
        """`chain` is the cost of loading `stored` from its deltas. `lengths` are the committed logs'."""
        self.code = code
        self.state = state
        self.lengths = lengths
        self.appended: dict[str, list[bytes]] = {}
        self.artifacts: dict[str, bytes] = {}
        self.payloads: dict[str, bytes] = {}
        """Like `artifacts`, but pruned with the run's payloads."""
        self._document = stored
        self._fields = fields
        self._chain = chain
        self._opened: dict[str, tuple[Callable[[], Any], Any]] = {}

    def field(self, name: str, type_: Callable[[], T]) -> T:
        """A draft field, to change in place. It starts as `type_()`."""
        if name not in self._opened:
            self._opened[name] = type_, self._read(name, type_)
        value: T = self._opened[name][1]
        return value

    def append(self, log: str, body: bytes) -> None:
        self.appended.setdefault(log, []).append(body)

    def length(self, log: str) -> int:
        return self.lengths.get(log, 0) + len(self.appended.get(log, ()))

    def outline(self) -> str:
        """A text that changes when the state, a field or a log does, and not when a field is only read."""
        changed = {
            name: value for name, (type_, value) in self._opened.items() if value != self._read(name, type_)
        }
        return repr((self.state, changed, {log: len(bodies) for log, bodies in self.appended.items()}))

    def _read(self, name: str, type_: Callable[[], Any]) -> Any:
        stored = self._fields.get(name)
        return codec_for(type_).decode(stored, name) if stored else type_()

    def changes(self) -> Changes | None:
        """None if the draft cannot be stored as it is, or its new artifacts are too large to copy."""
        if sum(map(len, self.artifacts.values())) > MAX_CHANGES_ARTIFACT_BYTES:
            return None
        try:
            new = document(self.code.state.exact(self.state, "state")[0], self._encoded_fields())
        except InvalidValue:
            return None
        base = hashlib.sha256(self._document).hexdigest()
        return Changes(base, delta.diff(self._document, new), self.appended, self.artifacts)

    def restore(self, changes: Changes) -> bool:
        """Put another entry's changes in place of this one's. False if a deploy has made them unfit."""
        if changes.base != hashlib.sha256(self._document).hexdigest():
            return False
        delta.patch(new := bytearray(self._document), changes.splices)
        fields = split(bytes(new))
        try:
            self.state = self.code.state.decode(fields.pop("state"), "state")
        except InvalidValue:
            return False
        self._fields, self._opened = fields, {}
        self.appended, self.artifacts = changes.appended, changes.artifacts
        return True

    def _encoded_fields(self) -> dict[str, Raw]:
        fields = self._fields
        for name, (type_, value) in self._opened.items():
            if name in fields or value != type_():
                fields = fields | {name: Raw(codec_for(type_).exact(value, name)[0])}
        return fields

    def seal(self, checkpoint: Checkpoint, large: dict[str, bytes]) -> tuple[list[LogRow], "Draft"]:
        """Write what changed into the checkpoint. Returns the log items, and the next step's draft."""
        data, state = self.code.state.exact(self.state, "state")
        if stray := exactness.stray_attribute(self.state, state):
            raise InvalidValue(f"state has no field {stray!r}, so that would be lost. Declare it.")
        fields, lengths = self._encoded_fields(), self.lengths
        rows: list[LogRow] = []
        for log, bodies in self.appended.items():
            rows += [LogRow(log, position, body) for position, body in enumerate(bodies, lengths.get(log, 0))]
            checkpoint.logs[log] = self.length(log)
            lengths = lengths | checkpoint.logs
        new = document(data, fields)
        chain = len(new)
        if chain > WHOLE_BYTES:
            change = msgspec.json.encode(delta.diff(self._document, new))
            cost = self._chain + len(change) + LINK_COST_BYTES
            if len(change) < len(new) and cost <= 2 * len(new) + 32 * LINK_COST_BYTES:
                checkpoint.delta, chain = blobs.pack(change, large), cost
        if not checkpoint.delta:
            checkpoint.draft = blobs.pack(new, large)
        return rows, Draft(self.code, state, new, fields, chain, lengths)

    @property
    def stored(self) -> bytes:
        return self._document
