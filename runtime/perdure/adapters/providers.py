"""An HTTP client that records what the `openai` and `anthropic` SDKs send. Needs the extra `providers`."""

import base64
import contextlib
import functools
import hashlib
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from perdure.adapters.kit import (
    DEFAULT_RETRY,
    CutOff,
    ModelRequests,
    ProviderUnavailable,
    RecordedTool,
    Reply,
    ToolOptions,
    failures,
)
from perdure.adapters.kit.calls import plain_digest
from perdure.adapters.kit.failures import ProviderRefused
from perdure.adapters.kit.metering import SHORT_ENDINGS
from perdure.adapters.kit.protocols import Generation
from perdure.agents.policies import Retry
from perdure.errors import NotApplied, ToolFailed
from perdure.extras import needs_extra
from perdure.steps import inline
from perdure.steps.context import Context

with needs_extra("providers", __name__):
    import genai_prices  # noqa: F401
    import httpx2

__all__ = ["http_client"]

_Send = Callable[[], Awaitable[httpx2.Response]]

_KEPT_HEADERS = ("content-type", "request-id", "x-request-id")
_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_REFUSAL = re.compile(r"HTTP (\d{3}): (.*)", re.DOTALL)


def http_client(*, retry: Retry = DEFAULT_RETRY, **options: Any) -> httpx2.AsyncClient:
    """For `AsyncOpenAI(http_client=)`, `AsyncAnthropic(http_client=)` or `ChatOpenAI(http_async_client=)`.

    In a workflow or a step, each request is a recorded call that `retry` retries. Elsewhere it is an
    ordinary client. `options` are those of `httpx2.AsyncClient`.
    """
    limits = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
    return _Client(failures.for_requests(retry), **{"follow_redirects": True, "limits": limits, **options})


class _Client(httpx2.AsyncClient):
    def __init__(self, retry: Retry, **options: Any) -> None:
        super().__init__(**options)
        self._retry = retry

    async def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> httpx2.Response:
        if (ctx := inline.context()) is None:
            return await super().send(request, stream=stream, **options)
        with inline.still_working(ctx):
            await request.aread()
            send = functools.partial(super().send, request, stream=True, **options)
            try:
                if generation := _generation_in(request):
                    return _replayed(request, await _generate(ctx, request, generation, send, self._retry))
                return _replayed(request, await _exchange(ctx, request, send, self._retry))
            except ToolFailed as failed:
                return _refusal(request, failed)


def _generation_in(request: httpx2.Request) -> Generation | None:
    try:
        body = json.loads(request.content) if request.method == "POST" else None
    except ValueError:
        return None
    return Generation.of(request.url.path, body)


@functools.lru_cache(maxsize=256)
def _model_requests(protocol: str, writes: bool, retry: Retry) -> ModelRequests:
    if writes:
        return ModelRequests(f"provider.{protocol}.write", retry, effect="write")
    return ModelRequests(f"provider.{protocol}", retry)


@functools.lru_cache(maxsize=256)
def _other_requests(writes: bool, retry: Retry) -> RecordedTool:
    effect = "write" if writes else "read"
    return RecordedTool(ToolOptions({effect: {"effect": effect, "retry": retry}}), effect, prefix="provider.")


async def _generate(
    ctx: Context[Any, Any], request: httpx2.Request, generation: Generation, send: _Send, retry: Retry
) -> Any:
    async def attempt(reply: Reply) -> Any:
        reply.url = str(request.url.copy_with(query=None))
        async with _accepted(request, send, writes=generation.writes) as response:
            if "text/event-stream" not in response.headers.get("content-type", ""):
                _read(generation, reply, await response.aread())
                return _stored(response, response.content)
            received = bytearray()
            async for data in _events(response, received):
                if data != b"[DONE]":
                    _read(generation, reply, data)
            return _stored(response, bytes(received))

    return await _model_requests(generation.protocol, generation.writes, retry).make(
        ctx,
        generation.conversation,
        attempt,
        model=generation.model,
        parameters=generation.settings,
        instructions=generation.instructions,
        handled=SHORT_ENDINGS,
    )


async def _exchange(ctx: Context[Any, Any], request: httpx2.Request, send: _Send, retry: Retry) -> Any:
    """Any other request. The ledger has only a digest of its query and body."""
    writes = request.method != "GET"

    async def attempt(_: object) -> Any:
        async with _accepted(request, send, writes=writes) as response:
            return _stored(response, await response.aread())

    content = request.content
    if boundary := request.headers.get("content-type", "").partition("boundary=")[2]:  # It is random.
        content = content.replace(boundary.encode(), b"")
    about = plain_digest([request.url.host, request.url.query.hex(), hashlib.sha256(content).hexdigest()])
    arguments = {"method": request.method, "path": request.url.path, "digest": about}
    return await _other_requests(writes, retry).call(ctx, arguments, attempt)


@contextlib.asynccontextmanager
async def _accepted(request: httpx2.Request, send: _Send, *, writes: bool) -> AsyncIterator[httpx2.Response]:
    """A successful response. A write is known not to have happened if it was never sent, or was refused."""
    error: Exception
    try:
        async with contextlib.aclosing(await send()) as response:
            if response.is_success:
                yield response
                return
            await response.aread()
    except httpx2.TransportError as lost:
        error = ProviderUnavailable(f"{type(lost).__name__}: {lost}")
        error.__cause__ = lost
        # After a redirect, an earlier request has gone out.
        clean = isinstance(lost, _NOT_SENT) and lost.request is request
    else:
        status, headers = response.status_code, response.headers
        message = f"HTTP {status}: {response.text}"
        transient = failures.is_transient(status, headers, response.text)
        error = (
            ProviderUnavailable(message, failures.retry_after(headers))
            if transient
            else ProviderRefused(message)
        )
        clean = response.is_client_error and status not in (408, 424, 499) and not response.history
    if writes and clean:
        raise NotApplied(str(error)) from error
    raise error


async def _events(response: httpx2.Response, received: bytearray) -> AsyncIterator[bytes]:
    """The data of each server-sent event, as it arrives. All the bytes are added to `received`."""
    rest, data = b"", list[bytes]()
    async for piece in response.aiter_bytes():
        received += piece
        *lines, rest = (rest + piece).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:].strip())
            elif not line.strip():
                if event := b"\n".join(data):
                    yield event
                data.clear()


def _read(generation: Generation, reply: Reply, data: bytes) -> None:
    try:
        generation.read(reply, json.loads(data))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise CutOff(f"The reply from {reply.model} cannot be read: {data[:200]!r}") from error


def _stored(response: httpx2.Response, content: bytes) -> dict[str, Any]:
    headers = {name: response.headers[name] for name in _KEPT_HEADERS if name in response.headers}
    stored = {"http_status": response.status_code, "headers": headers}
    try:
        return stored | {"text": content.decode()}
    except UnicodeDecodeError:
        return stored | {"base64": base64.b64encode(content).decode()}


def _replayed(request: httpx2.Request, stored: Any) -> httpx2.Response:
    if not (isinstance(stored, dict) and "http_status" in stored):  # A person has resolved it with a body.
        return httpx2.Response(200, json=stored, request=request)
    content = stored["text"].encode() if "text" in stored else base64.b64decode(stored["base64"])
    return httpx2.Response(stored["http_status"], headers=stored["headers"], content=content, request=request)


def _refusal(request: httpx2.Request, failed: ToolFailed) -> httpx2.Response:
    """A response, from which the SDK raises its own error. It would retry an exception."""
    refused = _REFUSAL.fullmatch(failed.message)
    otherwise = 400 if failed.type == ProviderRefused.__name__ else 502
    status, text = (
        refused.groups() if refused else (otherwise, json.dumps({"error": {"message": str(failed)}}))
    )
    response = httpx2.Response(int(status), headers={"x-should-retry": "false"}, text=text, request=request)
    return inline.standing_for(failed, response)
