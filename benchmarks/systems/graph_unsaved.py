"""The same agent with no checkpointer. Nothing is stored."""

from systems.graph_langgraph import agent


class System:
    async def open(self, url):
        self.agent = agent(url)

    async def run(self, run_id, text):
        return await self.agent.ainvoke({"messages": [("user", text)]})
