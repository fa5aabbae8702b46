"""Finding attachments in a result's JSON, and keeping them for a message."""

import base64
import binascii
from collections.abc import Iterable
from typing import Any

from perdure import Artifact, Attachment, Context, InvalidValue
from perdure.steps import inline

_FROM_URL_SAFE = str.maketrans("-_", "+/")


def keep(ctx: Context[Any], attachments: Iterable[Attachment]) -> list[Artifact]:
    return [inline.keep_attachment(ctx, each) for each in attachments]


def take_out(data: Any, found: list[Attachment]) -> Any:
    """Plain data with a short text in place of each attachment, which is added to `found`."""
    if isinstance(data, list):
        return [take_out(item, found) for item in data]
    if not isinstance(data, dict):
        return data
    if (attachment := _attachment(data)) is None:
        return {key: take_out(item, found) for key, item in data.items()}
    found.append(attachment)
    return f"[Attached: {attachment.name or attachment.media_type}]"


def _attachment(data: dict[str, Any]) -> Attachment | None:
    """From the JSON of ours, of pydantic-ai's `BinaryContent`, or of an MCP image, sound or file."""
    if data.get("perdure") == "attachment" or data.get("kind") == "binary":
        encoded, media_type = data.get("data"), data.get("media_type")
    elif data.get("type") in ("image", "audio"):
        encoded, media_type = data.get("data"), data.get("mimeType")
    elif data.get("type") == "resource" and isinstance(resource := data.get("resource"), dict):
        encoded, media_type = resource.get("blob"), resource.get("mimeType")
    else:
        return None
    if not (isinstance(encoded, str) and isinstance(media_type, str) and encoded.isascii()):
        return None
    name = data["name"] if isinstance(data.get("name"), str) else None
    try:
        content = base64.b64decode(encoded.translate(_FROM_URL_SAFE), validate=True)
        return Attachment(content, media_type, name)
    except (binascii.Error, InvalidValue):
        return None
