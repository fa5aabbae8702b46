"""A tool loop of one's own, on the `openai` and `anthropic` clients."""

import asyncio
import json
from dataclasses import dataclass

from anthropic import AsyncAnthropic
from openai import AsyncOpenAI

from perdure import Agent, ApprovalDenied, Done, InvalidValue, ToolFailed
from perdure.adapters.providers import http_client
from support.runs import tool_of

PROTOCOLS = ["chat", "responses", "messages"]
SHAPES = ["single", "sub_agent"]


@dataclass
class Job:
    prompt: str


def state(prompt):
    return Job(prompt)


def answer(result):
    return result


def build(shop):
    tools = {f.__name__: tool_of(f, **shop.options.get(f.__name__, {})) for f in shop.tools}
    sdk = AsyncAnthropic if shop.protocol == "messages" else AsyncOpenAI
    client = sdk(api_key="k", base_url=shop.url, http_client=http_client())
    turn = {"chat": _chat, "responses": _responses, "messages": _messages}[shop.protocol]

    async def make(id_, name, arguments):
        if name == "ask_clerk":
            return await converse(arguments["input"])
        try:
            return await tools[name](**tools[name].parse(arguments))
        except (InvalidValue, ToolFailed, ApprovalDenied) as error:
            return str(error)

    async def converse(prompt):
        history = [{"role": "user", "content": prompt}]
        while True:
            text, calls, result = await turn(client, shop, history)
            if not calls:
                return text
            outcomes = await asyncio.gather(*(make(*call) for call in calls))
            history += [result(call[0], outcome) for call, outcome in zip(calls, outcomes, strict=True)]

    agent = Agent("support", Job)

    @agent.step
    async def support(ctx):
        return Done(await converse(ctx.state.prompt))

    return agent


async def _chat(client, shop, history):
    request = {"model": shop.model, "messages": [{"role": "system", "content": shop.instructions}, *history]}
    if shop.stream:
        async with client.chat.completions.stream(**request) as stream:
            reply = await stream.get_final_completion()
    else:
        reply = await client.chat.completions.create(**request)
    message = reply.choices[0].message
    history.append(message.model_dump(exclude_none=True))
    calls = [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()]
    return message.content, calls, lambda id_, text: {"role": "tool", "tool_call_id": id_, "content": text}


async def _responses(client, shop, history):
    request = {"model": shop.model, "instructions": shop.instructions, "input": history}
    if shop.stream:
        async with client.responses.stream(**request) as stream:
            reply = await stream.get_final_response()
    else:
        reply = await client.responses.create(**request)
    history += [item.model_dump(exclude_none=True, warnings=False) for item in reply.output]
    calls = [(c.call_id, c.name, json.loads(c.arguments)) for c in reply.output if c.type == "function_call"]
    return (
        reply.output_text,
        calls,
        lambda id_, text: {"type": "function_call_output", "call_id": id_, "output": text},
    )


async def _messages(client, shop, history):
    request = {"model": shop.model, "system": shop.instructions, "messages": history, "max_tokens": 100}
    if shop.stream:
        async with client.messages.stream(**request) as stream:
            reply = await stream.get_final_message()
    else:
        reply = await client.messages.create(**request)
    history.append({"role": "assistant", "content": reply.content})
    calls = [(block.id, block.name, block.input) for block in reply.content if block.type == "tool_use"]

    def result(id_, text):
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id_, "content": text}]}

    return "".join(block.text for block in reply.content if block.type == "text"), calls, result
