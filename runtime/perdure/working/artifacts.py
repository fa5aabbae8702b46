"""Files and other large things, which the state and a model's context only refer to."""

import base64
import contextlib
import hashlib
import os
import re
from collections.abc import Awaitable, Callable, Iterable

from msgspec import Struct

from perdure.bounds import MAX_ARTIFACT_BYTES
from perdure.errors import InvalidValue, NotFound
from perdure.stored.reading import Damaged
from perdure.values.attachments import Attachment
from perdure.values.blobs import INLINE_BYTES
from perdure.values.codec import Codec
from perdure.working.log import Log

STORED = "perdure:"
_STORED_AT = re.compile(STORED + r"([0-9a-f]{64})(?:#([0-9]{1,18})-([0-9]{1,18}))?")
"""A blob, or the stretch of one that holds the content in base64."""


class Artifact(Struct, frozen=True):
    """A reference to a file or other large content. `ctx.artifacts.content()` reads a stored one."""

    id: str
    type: str
    """Its media type, such as "text/plain"."""
    location: str
    """`perdure:` and the hash if it is in the database; otherwise wherever it is kept."""
    sha256: str | None
    size: int | None
    """In bytes."""
    name: str | None = None


class Artifacts(Log[Artifact]):
    """A run's artifacts, in the order in which they were added. A step has them as `ctx.artifacts`."""

    _name = "artifacts"
    _codec = Codec(Artifact)

    def put(self, content: bytes | str, *, type: str | None = None, name: str | None = None) -> Artifact:
        """Store content when the step returns. Equal content is stored once, whichever runs put it."""
        if not isinstance(content, bytes | bytearray | memoryview | str):
            raise InvalidValue(
                f"An artifact is bytes or text, not {content.__class__.__name__}. Encode it first."
            )
        data = content.encode(errors="backslashreplace") if isinstance(content, str) else bytes(content)
        if len(data) > MAX_ARTIFACT_BYTES:
            raise InvalidValue(
                f"The artifact takes {len(data):,} bytes; the limit is {MAX_ARTIFACT_BYTES:,}."
                " Keep it elsewhere, and refer() to it."
            )
        sha256 = hashlib.sha256(data).hexdigest()
        type = type or ("text/plain" if isinstance(content, str) else "application/octet-stream")
        artifact = self.refer(STORED + sha256, type=type, name=name, sha256=sha256, size=len(data))
        self._draft.artifacts[sha256] = data
        return artifact

    def refer(
        self,
        location: str | os.PathLike[str],
        *,
        type: str = "application/octet-stream",
        name: str | None = None,
        sha256: str | None = None,
        size: int | None = None,
    ) -> Artifact:
        """Record an artifact that is kept elsewhere."""
        location = os.fspath(location) if isinstance(location, os.PathLike) else location
        return self._append(Artifact(f"a{len(self) + 1}", type, location, sha256, size, name))

    def _put_payload(self, text: str, name: str) -> Artifact:
        sha256 = self._keep(data := text.encode())
        return self.refer(STORED + sha256, type="text/plain", name=name, sha256=sha256, size=len(data))

    def _attach(self, attachment: Attachment, values: Iterable[bytes]) -> Artifact:
        """Keep an attachment for a message. It is not listed in this log, which outlasts pruned messages.

        If it came in one of these large values, it is read from there, and so is not stored a second time.
        """
        data, encoded = attachment.data, base64.b64encode(attachment.data)
        for value in values if len(encoded) > INLINE_BYTES else ():
            if (start := value.find(encoded)) >= 0:
                location = f"{self._keep(value)}#{start}-{start + len(encoded)}"
                break
        else:
            location = self._keep(data)
        sha256 = hashlib.sha256(data).hexdigest()
        return Artifact(
            sha256[:16], attachment.media_type, STORED + location, sha256, len(data), attachment.name
        )

    def _keep(self, data: bytes) -> str:
        self._draft.payloads[sha256 := hashlib.sha256(data).hexdigest()] = data
        return sha256

    async def content(self, artifact: Artifact | str) -> bytes:
        """A stored artifact's bytes, checked against its hash."""

        async def fetch(sha256: str) -> dict[str, bytes]:
            unsaved = self._draft.artifacts | self._draft.payloads
            return (
                unsaved
                if sha256 in unsaved
                else await self._port.use_store(lambda store: store.blobs([sha256]))
            )

        return await content(self._port.run.id, artifact, self.read, fetch)


async def content(
    run_id: str,
    artifact: Artifact | str,
    read: Callable[[int, int], Awaitable[list[Artifact]]],
    fetch: Callable[[str], Awaitable[dict[str, bytes]]],
) -> bytes:
    if not isinstance(artifact, Artifact):
        number = int(artifact[1:]) if re.fullmatch("a[0-9]{1,18}", str(artifact)) else 0
        if not (found := await read(number - 1, number) if number else []):
            raise NotFound(f"Run {run_id!r} has no artifact {artifact!r}. See its artifacts for their ids.")
        artifact = found[0]
    stored = _STORED_AT.fullmatch(artifact.location)
    if not (stored and artifact.sha256 and (stored[2] or stored[1] == artifact.sha256)):
        raise NotFound(f"Artifact {artifact.id!r} is not in the database. It is kept at {artifact.location}.")
    if (data := (await fetch(stored[1])).get(stored[1])) is None:
        raise NotFound(f"The content of artifact {artifact.id!r} has been pruned.")
    if stored[2]:
        with contextlib.suppress(ValueError):
            data = base64.b64decode(data[int(stored[2]) : int(stored[3])])
    if hashlib.sha256(data).hexdigest() != artifact.sha256:
        raise Damaged(run_id, ValueError(f"artifact {artifact.id!r} does not match its SHA-256"))
    return data
