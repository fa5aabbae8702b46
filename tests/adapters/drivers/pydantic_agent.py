"""A pydantic-ai agent with `Durability`."""

import pydantic_ai
from pydantic_ai.models import anthropic, openai  # noqa: F401 (so that the fork server loads them)

from perdure import workflow
from perdure.ai import Durability
from support.provider import model_at

PROTOCOLS = ["chat", "responses", "messages"]
SHAPES = ["single", "sub_agent"]


def state(prompt):
    return {"prompt": prompt}


def answer(result):
    return result


def build(shop):
    model = model_at(shop.url, "anthropic" if shop.protocol == "messages" else shop.protocol)

    def agent(name, tools, options):
        durability = Durability(tools=options)
        return pydantic_ai.Agent(
            model, name=name, instructions=shop.instructions, tools=tools, capabilities=[durability]
        )

    async def run(agent, prompt):
        return (await agent.run(prompt, event_stream_handler=_ignore if shop.stream else None)).output

    async def ask_clerk(input: str) -> str:
        return await run(clerk, input)

    first = clerk = agent("clerk", shop.tools, shop.options)
    if shop.shape == "sub_agent":
        first = agent("front", [pydantic_ai.Tool(ask_clerk, durable=False)], {})

    @workflow
    async def support(prompt: str) -> str:
        return await run(first, prompt)

    return support


async def _ignore(ctx, events):
    async for _ in events:
        pass
