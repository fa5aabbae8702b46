"""What an MCP server answered, as a tool's result or as the text of an error."""

import json
from typing import Any

from mcp import types

ATTACHMENTS_FIELD = "perdure/attachments"
"""Where a structured result has the images and documents that came beside it."""


def value_of(result: types.CallToolResult) -> Any:
    """The structured result if there is one, or else the text, or else the blocks of content as data."""
    blocks, structured = [_block(each) for each in result.content], result.structured_content
    if structured is not None:
        attached = [block for block in blocks if "data" in block or "blob" in block.get("resource", ())]
        is_object = isinstance(structured, dict)
        return structured | {ATTACHMENTS_FIELD: attached} if attached and is_object else structured
    if all(block["type"] == "text" for block in blocks):
        return "\n".join(block["text"] for block in blocks)
    return blocks


def error_text(result: types.CallToolResult) -> str:
    blocks = (_block(each) for each in result.content)
    texts = [(inner := block.get("resource", block)).get("text") or inner.get("uri") for block in blocks]
    text = with_details("\n".join(filter(None, texts)), result.structured_content)
    return text or "The server reported an error, and gave no reason."


def with_details(text: str, details: object) -> str:
    """Servers often repeat their structured data as the text, and then it is not added."""
    try:
        repeated = json.loads(text) == details
    except (ValueError, RecursionError):
        repeated = False
    if details is None or repeated:
        return text
    return f"{text}\n{json.dumps(details, ensure_ascii=False)}".strip()


def _block(content: types.ContentBlock) -> dict[str, Any]:
    return content.model_dump(mode="json", by_alias=True, exclude_none=True)
