"""A scripted provider of OpenAI's Chat Completions on loopback. It prints its URL, and ends with its input.

To the message "Refund N", it makes N tool calls, one in each reply, and then answers. It streams an answer's
first word at once, and the others at a model's pace. It is bare asyncio, so that it takes little of the CPU.
"""

import asyncio
import json
import re

from loads.process import ready

WORDS = [f"word{number} " for number in range(30)]
ANSWER = "".join(WORDS)
SECONDS_PER_WORD = 0.02
MODEL = "gpt-4o-mini"
USAGE = {"prompt_tokens": 100, "completion_tokens": len(WORDS), "total_tokens": 100 + len(WORDS)}


def completion(kind, number, choices, **more):
    head = {"id": f"reply-{number}", "object": kind, "created": 1_800_000_000, "model": MODEL}
    return json.dumps(head | {"choices": [{"index": 0} | choice for choice in choices]} | more).encode()


def whole_reply(messages):
    made = sum(message["role"] == "tool" for message in messages)
    asked = next(message["content"] for message in messages if message["role"] == "user")
    message, reason = {"role": "assistant", "content": ANSWER}, "stop"
    if made < int(asked.removeprefix("Refund ")):
        function = {"name": ("lookup", "refund")[made % 2], "arguments": f'{{"order": {made // 2}}}'}
        call = {"id": f"call-{made}", "type": "function", "function": function}
        message, reason = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
    body = completion("chat.completion", made, [{"message": message, "finish_reason": reason}], usage=USAGE)
    return b"content-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)


async def stream_reply(messages, writer):
    def send(data):
        event = b"data: %b\n\n" % data
        writer.write(b"%x\r\n%b\r\n" % (len(event), event))

    def send_chunk(*choices, **more):
        send(completion("chat.completion.chunk", len(messages), choices, **more))

    writer.write(b"content-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
    for word in WORDS:
        send_chunk({"delta": {"role": "assistant", "content": word}, "finish_reason": None})
        await asyncio.sleep(SECONDS_PER_WORD)
    send_chunk({"delta": {}, "finish_reason": "stop"})
    send_chunk(usage=USAGE)
    send(b"[DONE]")
    writer.write(b"0\r\n\r\n")


async def serve(reader, writer):
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            length = int(re.search(rb"(?i)content-length: (\d+)", head)[1])
            request = json.loads(await reader.readexactly(length))
            writer.write(b"HTTP/1.1 200 OK\r\n")
            if request.get("stream"):
                await stream_reply(request["messages"], writer)
            else:
                writer.write(whole_reply(request["messages"]))
    except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
        writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=4096)
    await ready(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1")


if __name__ == "__main__":
    asyncio.run(main())
