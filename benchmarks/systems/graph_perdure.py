"""The same agent on Perdure's adapter, with its default settings."""

from perdure import Runtime
from perdure.adapters.langgraph import Durability, durable
from systems.graph_langgraph import agent


class System:
    async def open(self, url):
        durability = Durability(tools={"lookup": {"effect": "read"}, "refund": {"effect": "write"}})
        self.agent = durable(agent(url, middleware=[durability]), name="support")
        self.runtime = await Runtime("runs.db", agents=[self.agent]).__aenter__()

    async def run(self, run_id, text):
        run = await self.runtime.start(self.agent.bind({"messages": [("user", text)]}), run_id=run_id)
        return await run.result()
