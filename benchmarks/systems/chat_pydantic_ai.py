"""A chat on pydantic-ai's direct requests, which `ModelAgent` makes too. Its history is only in memory."""

import provider
from openai import AsyncOpenAI
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import ModelRequest, PartDeltaEvent, PartStartEvent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

INSTRUCTIONS = "You work for a shop."


def model(url):
    # With every chat at work at once, the loop can be busy for longer than the default 5 s to connect.
    client = AsyncOpenAI(base_url=url, api_key="dummy", timeout=600)
    return OpenAIChatModel(provider.MODEL, provider=OpenAIProvider(openai_client=client))


class System:
    async def open(self, url):
        self.model = model(url)

    async def chat(self, run_id):
        history = []

        async def turn(text):
            history.append(ModelRequest.user_text_prompt(text, instructions=INSTRUCTIONS))
            async with model_request_stream(self.model, history) as answer:
                async for event in answer:
                    if isinstance(event, PartStartEvent):
                        yield event.part.content
                    elif isinstance(event, PartDeltaEvent):
                        yield event.delta.content_delta
            history.append(answer.get())

        return turn
