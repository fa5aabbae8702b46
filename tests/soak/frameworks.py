"""An agent of each framework, whose scripted model asks for a job's writes a turn at a time."""

import json

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText
from pydantic_ai.models.function import FunctionModel

from perdure import ai, current_call, workflow
from perdure.adapters import langgraph, openai_agents
from soak.jobs import job_of_prompt
from soak.tools import FUNCTIONS, OPTIONS, travel

agents.set_tracing_disabled(True)


async def _next_calls(prompt, answered):
    """Each call's id, tool and arguments, once that many have been answered. There are none at the end."""
    with current_call().deps.during("model"):
        await travel()
    before = 0
    for turn in job_of_prompt(prompt).turns:
        if before == answered:
            return [(f"call_{before + n}", write.tool, {"what": write.what}) for n, write in enumerate(turn)]
        before += len(turn)
    return []


class _LangChainModel(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, *_, **__):
        raise NotImplementedError("It is only awaited.")

    async def _agenerate(self, messages, *_, **__):
        calls = await _next_calls(messages[0].content, sum(m.type == "tool" for m in messages))
        reply = AIMessage(
            "" if calls else "Done.",
            tool_calls=[{"id": id_, "name": name, "args": arguments} for id_, name, arguments in calls],
        )
        return ChatResult(generations=[ChatGeneration(message=reply)])


class _AgentsSdkModel(agents.Model):
    async def get_response(self, input, **_):
        answered = sum(item.get("type") == "function_call_output" for item in input)
        output = [
            ResponseFunctionToolCall(
                type="function_call", call_id=id_, name=name, arguments=json.dumps(given)
            )
            for id_, name, given in await _next_calls(input[0]["content"], answered)
        ]
        text = ResponseOutputText(type="output_text", text="Done.", annotations=[])
        done = ResponseOutputMessage(
            type="message", id="m", role="assistant", status="completed", content=[text]
        )
        return agents.ModelResponse(output or [done], agents.Usage(), None)

    def stream_response(self, *_, **__):
        raise NotImplementedError("It is only asked for whole replies.")


async def _pydantic_reply(messages, info):
    requests = [part for message in messages if message.kind == "request" for part in message.parts]
    calls = await _next_calls(requests[0].content, len(requests) - 1)
    parts = [pydantic_ai.ToolCallPart(name, arguments, id_) for id_, name, arguments in calls]
    return pydantic_ai.ModelResponse(parts or [pydantic_ai.TextPart("Done.")])


on_langgraph = langgraph.durable(
    create_agent(_LangChainModel(), FUNCTIONS, middleware=[langgraph.Durability(tools=OPTIONS)]),
    name="langgraph",
)

on_agents_sdk = openai_agents.durable(
    agents.Agent("openai-agents", model=_AgentsSdkModel(), tools=list(map(agents.function_tool, FUNCTIONS))),
    tools=OPTIONS,
)

_clerk = pydantic_ai.Agent(
    FunctionModel(_pydantic_reply), name="clerk", tools=FUNCTIONS, capabilities=[ai.Durability(tools=OPTIONS)]
)


@workflow(name="pydantic-ai")
async def on_pydantic_ai(prompt: str) -> str:
    return (await _clerk.run(prompt)).output


AGENTS = [on_langgraph, on_agents_sdk, on_pydantic_ai]
