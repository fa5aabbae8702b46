"""A server on the loopback interface that speaks the OpenAI and Anthropic protocols from a script."""

import itertools
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100


@dataclass
class Says:
    text: str = ""
    calls: list[tuple[str, dict]] = field(default_factory=list)
    ending: str = "whole"
    """Or "length"; "early", a body that ends cleanly after the content; or "torn", a dropped connection."""
    usage: bool = True
    call_id: str | None = None
    """The id of every call, as from a server that reuses them."""
    reason: str | None = None
    """A finish reason in the provider's own words, in place of the usual one."""
    refusal: str | None = None
    error: dict | None = None
    """What a Chat Completions stream ends with, after the content."""


@dataclass
class Refuses:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    error: dict = field(default_factory=dict)


class Provider(ThreadingHTTPServer):
    """Gives each request the next answer of `script`, and keeps the requests' bodies."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests, self.numbers = [], [], itertools.count(1)

    def answer(self, request):
        """What to say to a request, or None to hang up."""
        return self.script.pop(0)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


def model_at(url, protocol, name=None):
    """A pydantic-ai model on the vendor's own SDK, with that SDK's default retries."""
    if protocol == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        return AnthropicModel(
            name or "claude-haiku-4-5", provider=AnthropicProvider(api_key="k", base_url=url)
        )
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    kind = OpenAIChatModel if protocol == "chat" else OpenAIResponsesModel
    return kind(name or "gpt-4o", provider=OpenAIProvider(api_key="k", base_url=url))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        answer, number = self.server.answer(request), next(self.server.numbers)
        if answer is None:
            self.close_connection = True
            return None
        if isinstance(answer, Refuses):
            error = {"type": "error", "error": {"type": "api_error", "message": "not now", **answer.error}}
            return self._send(answer.status, "application/json", json.dumps(error), answer.headers)
        whole, speak = _PROTOCOLS[self.path.partition("?")[0].rpartition("/")[2]]
        if not request.get("stream"):
            body = json.dumps(whole(answer, request["model"], number))
            return self._send(200, "application/json", body, missing=answer.ending == "torn")
        content, ending = speak(answer, request["model"], number)
        events = content + ending * (answer.ending in ("whole", "length"))
        body = "".join(f"event: {e.get('type', 'message')}\ndata: {json.dumps(e)}\n\n" for e in events)
        return self._send(200, "text/event-stream", body, missing=answer.ending == "torn")

    def _send(self, status, type_, body, headers=None, missing=0):
        self.send_response(status)
        length = len(body.encode()) + missing
        own = {"Content-Type": type_, "Content-Length": length, "Connection": "close"}
        for name, value in (own | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())


def _words(text):
    return [word for word in text.replace(" ", " \0").split("\0") if word]


def _chat_calls(says, number):
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in says.calls]
    return [
        {"index": i, "id": says.call_id or f"call_{number}_{i}", "type": "function", "function": function}
        for i, function in enumerate(functions)
    ]


_CHAT_USAGE = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": 1100}


def _chat_reason(says):
    return says.reason or ("length" if says.ending == "length" else "tool_calls" if says.calls else "stop")


def _completion(says, model, number):
    message = {"role": "assistant", "content": says.text, "tool_calls": _chat_calls(says, number)}
    choice = {"index": 0, "message": message, "finish_reason": _chat_reason(says)}
    head = {"id": f"reply_{number}", "object": "chat.completion", "created": 1, "model": model}
    return head | {"choices": [choice], "usage": _CHAT_USAGE}


def _chat(says, model, number):
    head = {"id": f"reply_{number}", "object": "chat.completion.chunk", "created": 1, "model": model}

    def chunk(delta, reason=None):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    content = [chunk({"role": "assistant"})]
    content += [chunk({"content": word}) for word in _words(says.text)]
    content += [chunk({"tool_calls": [call]}) for call in _chat_calls(says, number)]
    content += [chunk({"refusal": says.refusal})] * bool(says.refusal)
    if says.error:
        return content, [{"error": says.error}]
    return content, [
        chunk({}, _chat_reason(says)),
        *[head | {"choices": [], "usage": _CHAT_USAGE}] * says.usage,
    ]


def _response(says, model, number):
    text = {"type": "output_text", "text": says.text, "annotations": []}
    output = [{"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [text]}] * bool(
        says.text
    )
    for i, call in enumerate(_chat_calls(says, number)):
        output.append(
            {"type": "function_call", "id": f"fc_{number}_{i}", "call_id": call["id"], **call["function"]}
        )
    response = {"id": f"reply_{number}", "object": "response", "created_at": 1, "model": model}
    response |= {"status": "completed", "output": [item | {"status": "completed"} for item in output]}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    if says.reason or says.ending == "length":
        details = {"reason": says.reason or "max_output_tokens"}
        response |= {"status": "incomplete", "incomplete_details": details}
    if says.usage:
        response["usage"] = {
            "input_tokens": INPUT_TOKENS,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": OUTPUT_TOKENS,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 1100,
        }
    return response


def _responses(says, model, number):
    response = _response(says, model, number)
    begun = response | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    content = [{"type": "response.created", "response": begun}]
    for index, item in enumerate(response["output"]):
        place = {"item_id": item["id"], "output_index": index}
        empty = {"content": []} if item["type"] == "message" else {"arguments": ""}
        content.append({"type": "response.output_item.added", "output_index": index, "item": item | empty})
        if item["type"] == "message":
            place |= {"content_index": 0, "logprobs": []}
            content.append(
                {"type": "response.content_part.added", "part": item["content"][0] | {"text": ""}, **place}
            )
            content += [
                {"type": "response.output_text.delta", "delta": w, **place} for w in _words(says.text)
            ]
        else:
            content.append(
                {"type": "response.function_call_arguments.delta", "delta": item["arguments"], **place}
            )
        content.append({"type": "response.output_item.done", "output_index": index, "item": item})
    content.append({"type": f"response.{response['status']}", "response": response})
    events = [event | {"sequence_number": n} for n, event in enumerate(content)]
    return events[:-1], events[-1:]


def _message(says, model, number):
    content = [{"type": "text", "text": says.text}] * bool(says.text)
    for call, (name, arguments) in zip(_chat_calls(says, number), says.calls, strict=True):
        content.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    reason = "max_tokens" if says.ending == "length" else "tool_use" if says.calls else "end_turn"
    message = {"id": f"reply_{number}", "type": "message", "role": "assistant", "model": model}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    return message | {"content": content, "stop_reason": says.reason or reason, "usage": usage}


def _anthropic(says, model, number):
    message = {"id": f"reply_{number}", "type": "message", "role": "assistant", "model": model, "content": []}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
    content = [{"type": "message_start", "message": message | {"usage": usage}}]
    words = [{"type": "text_delta", "text": word} for word in _words(says.text)]
    blocks = [({"type": "text", "text": ""}, words)] if words else []
    for call in _chat_calls(says, number):
        block = {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": {}}
        blocks.append((block, [{"type": "input_json_delta", "partial_json": call["function"]["arguments"]}]))
    for index, (block, deltas) in enumerate(blocks):
        content.append({"type": "content_block_start", "index": index, "content_block": block})
        content += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        content.append({"type": "content_block_stop", "index": index})
    reason = "max_tokens" if says.ending == "length" else "tool_use" if says.calls else "end_turn"
    stop = {
        "type": "message_delta",
        "delta": {"stop_reason": says.reason or reason},
        "usage": {"output_tokens": OUTPUT_TOKENS},
    }
    return content, [stop, {"type": "message_stop"}]


_PROTOCOLS = {
    "completions": (_completion, _chat),
    "responses": (_response, _responses),
    "messages": (_message, _anthropic),
}
