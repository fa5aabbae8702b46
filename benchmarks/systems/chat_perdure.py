"""A chat on `ModelAgent`, with Perdure's default settings. Its reader sees only text that is on disk."""

import contextlib

from perdure import Runtime
from perdure.ai import ModelAgent, Task
from systems.chat_pydantic_ai import INSTRUCTIONS, model


class System:
    async def open(self, url):
        self.agent = ModelAgent("chat", model(url), instructions=INSTRUCTIONS, chat=True)
        self.runtime = await Runtime("runs.db", agents=[self.agent]).__aenter__()

    async def chat(self, run_id):
        run, cursor = await self.runtime.start(self.agent, Task(), run_id=run_id), None
        await run.wait_idle()

        async def turn(text):
            nonlocal cursor
            await run.send("message", text)
            async with contextlib.aclosing(run.chunks(cursor, follow=True, turns=True)) as chunks:
                async for chunk in chunks:
                    cursor = chunk.cursor
                    if chunk.kind == "text":
                        yield chunk.data
                    elif chunk.kind == "end_of_turn":
                        return

        return turn
