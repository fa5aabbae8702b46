"""What the recorded failure of a request to a model says. Only its type and its message are stored."""

import re
from typing import Any

from pydantic_ai import exceptions

from perdure import ToolFailed
from perdure.adapters.kit.failures import FOR_CONTENT, OVERFLOW

_HTTP_ERROR = re.compile(r"status_code: (\d+), model_name: (.*?), body: (.*)", re.DOTALL)
_ABOUT_CONTENT = re.compile(
    "|".join(FOR_CONTENT) + r"|content (filter|policy|management policy|exists risk)|non-empty content"
    r"|text content blocks must",
    re.IGNORECASE,
)
_ABOUT_FILE = re.compile(
    r"\b(invalid_|unsupported_)?(image|audio|video|pdf|document|file|base64|media|mime)(s|_\w+)?\b",
    re.IGNORECASE,
)
_ABOUT_TOOLS = re.compile(r"\btools[.\[]\d|schema", re.IGNORECASE)
_UNSUPPORTED = re.compile(r"unsupported|not supported|unknown .*(media|format)", re.IGNORECASE)


def is_overflow(type_: str, message: str) -> bool:
    """Whether a recorded failure says that the request did not fit the model's context window."""
    return type_ == "ModelContextWindowExceededError" or any(code in message for code in OVERFLOW)


def blames_content(type_: str, message: str, *, has_files: bool) -> bool:
    """Whether a recorded failure objects to what messages hold, or to its size.

    A status of 400 does not say so: a wrong setting or schema gets one too, whatever the messages are.
    """
    http = _HTTP_ERROR.match(message)
    status, said = (int(http[1]), http[3]) if http else (None, message)
    if type_ == "ContentFilterError" or status == 413 or _ABOUT_CONTENT.search(said):
        return True
    if not has_files or _ABOUT_TOOLS.search(said):
        return False
    if status == 415 or is_overflow(type_, said):
        return True
    # pydantic-ai raises plain errors for a type of file that it cannot send, and llama.cpp answers 500.
    lasting = status in (400, 422) or (status in (None, 500) and _UNSUPPORTED.search(said))
    return bool(lasting and _ABOUT_FILE.search(said))


def original(failed: ToolFailed, model: str) -> Exception | None:
    """A recorded failure as pydantic-ai's own error again, which its fallbacks and hooks look for."""
    kind = getattr(exceptions, failed.type, None)
    if not (isinstance(kind, type) and issubclass(kind, exceptions.ModelAPIError)):
        return None
    error: Exception
    if http := _HTTP_ERROR.fullmatch(failed.message):
        category: Any = None if kind is exceptions.ModelHTTPError else kind
        error = exceptions.ModelHTTPError.for_category(
            category, status_code=int(http[1]), model_name=http[2], body=http[3]
        )
    elif kind in (exceptions.ModelRequestTimeout, exceptions.ModelFeatureUnsupportedError):
        error = exceptions.ModelAPIError(model, failed.message)  # They take more than was recorded.
    else:
        error = kind(model, failed.message)
    return error
