"""Requests into typed values, and values and errors into JSON responses."""

from typing import Any, TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from perdure import (
    Conflict,
    InvalidValue,
    NotAllowed,
    NotFound,
    RequestClosed,
    Run,
    RunEnded,
    Runtime,
    StorageError,
)
from perdure.frontend import Fleet, encoding, fleet
from perdure.web.viewer import Viewer

T = TypeVar("T")

MAX_BODY_BYTES = 16 * 2**20

_STATUSES: dict[type[Exception], int] = {
    InvalidValue: 400,
    NotAllowed: 403,
    NotFound: 404,
    Conflict: 409,
    RequestClosed: 409,
    RunEnded: 409,
    StorageError: 503,
}
_TYPES = {
    401: "Unauthorized",
    403: "Forbidden",
    404: "NotFound",
    405: "MethodNotAllowed",
    413: "TooLarge",
    415: "NotJson",
}


def runtime_of(request: Request) -> Runtime:
    runtime: Runtime = request.app.state.runtime
    return runtime


def viewer_of(request: Request) -> Viewer:
    viewer: Viewer = request.state.viewer
    return viewer


def fleet_of(request: Request) -> Fleet:
    """The runs that the caller may see. Every route finds its runs through this, or through `run_of`."""
    return fleet(runtime_of(request), viewer_of(request).tags)


async def run_of(request: Request) -> Run[Any]:
    """A run's id travels in the query, since a path cannot carry one such as `a/b` or `..`."""
    if "id" not in request.query_params:
        raise InvalidValue("Name the run with ?id=RUN_ID.")
    await fleet_of(request).require_run(request.query_params["id"])
    return await runtime_of(request).get(request.query_params["id"])


def number(request: Request, name: str, default: T, *, least: int = 0, most: int = 2**53) -> int | T:
    text = request.query_params.get(name)
    return default if text is None else whole(text, name, least=least, most=most)


def whole(text: str, name: str, *, least: int = 0, most: int = 2**53) -> int:
    digits = text.removeprefix("-")
    if not (digits.isdecimal() and len(digits) < 20 and least <= int(text) <= most):
        raise InvalidValue(f"{name} takes a whole number from {least:,} to {most:,}, not {text!r}.")
    return int(text)


async def body(request: Request, type_: type[T]) -> T:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > MAX_BODY_BYTES:
            raise HTTPException(413, f"The body is over {MAX_BODY_BYTES:,} bytes. Use the Python API for it.")
    try:
        return msgspec.json.Decoder(type_, float_hook=encoding.Number.read).decode(data or b"{}")
    except (ValueError, RecursionError) as error:
        raise InvalidValue(f"The body does not fit this command: {error}.") from None


encode = msgspec.json.Encoder(enc_hook=encoding.hook).encode
"""A runtime that has the agent gives typed states."""


def json_response(value: object, status: int = 200) -> Response:
    return Response(encode(value), status, media_type="application/json")


def error_response(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, type_, message = error.status_code, _TYPES.get(error.status_code, "Refused"), error.detail
    else:
        status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)
        type_, message = type(error).__name__, str(error)
    response = json_response({"error": {"type": type_, "message": message}}, status)
    response.headers.update(getattr(error, "headers", None) or {})
    return response
