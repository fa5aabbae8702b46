"""An agent of the OpenAI Agents SDK."""

from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, function_tool
from openai import AsyncOpenAI

from perdure.adapters.openai_agents import durable

PROTOCOLS = ["responses", "chat"]
SHAPES = ["single", "sub_agent", "handoff"]


def state(prompt):
    return {"input": prompt}


def answer(result):
    return result


def build(shop):
    kind = OpenAIChatCompletionsModel if shop.protocol == "chat" else OpenAIResponsesModel
    model = kind(shop.model, AsyncOpenAI(api_key="k", base_url=shop.url))
    common = {"instructions": shop.instructions, "model": model}
    agent = Agent("clerk", tools=[function_tool(function) for function in shop.tools], **common)
    if shop.shape == "sub_agent":
        agent = Agent("support", tools=[agent.as_tool("ask_clerk", "Ask the clerk.")], **common)
    elif shop.shape == "handoff":
        agent = Agent("support", handoffs=[agent], **common)
    return durable(agent, tools=shop.options, stream=shop.stream)
