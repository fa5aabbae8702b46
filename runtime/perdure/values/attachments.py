"""Images and documents for a model."""

import re
import sys

from msgspec import Struct

from perdure.errors import InvalidValue

_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII)


class Attachment(Struct, frozen=True, omit_defaults=True, tag_field="perdure", tag="attachment"):
    """An image or a document, in a task, a message or a tool's result.

    Its JSON is tagged, so it is still recognised where no type is declared.
    """

    data: bytes
    media_type: str
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes):
            raise InvalidValue(
                f"An attachment's data is bytes, not {type(self.data).__name__}. Read the file, or encode it."
            )
        if not (isinstance(self.media_type, str) and _MEDIA_TYPE.fullmatch(self.media_type)):
            raise InvalidValue(
                f'An attachment\'s media type is like "image/png", not {self.media_type!r:.80}.'
            )

    def __repr__(self) -> str:
        return f"<Attachment {self.name or ''!r}, {self.media_type}, {len(self.data):,} bytes>"


def is_attachment(value: object) -> bool:
    """Whether it is ours or pydantic-ai's, either of which can be recognised from its JSON."""
    theirs = sys.modules.get("pydantic_ai.messages")
    return isinstance(value, Attachment) or (theirs is not None and isinstance(value, theirs.BinaryContent))
