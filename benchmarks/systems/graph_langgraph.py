"""LangChain's `create_agent` on LangGraph's AsyncSqliteSaver, with durability="sync"."""

import aiosqlite
import probe
import provider
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver


async def lookup(order: int) -> str:
    """What is known of an order. It is 1 KB."""
    return probe.message(order)["content"]


async def refund(order: int) -> str:
    """Pay an order back."""
    probe.count(order)
    return probe.write()


def agent(url, **options):
    model = ChatOpenAI(model=provider.MODEL, base_url=url, api_key="dummy", disable_streaming=True)
    return create_agent(model, [lookup, refund], **options)


class System:
    async def open(self, url):
        connection = await aiosqlite.connect("runs.db")
        saver = AsyncSqliteSaver(connection)
        await saver.setup()
        await probe.make_durable(connection)
        self.agent = agent(url, checkpointer=saver)

    async def run(self, run_id, text):
        config = {"configurable": {"thread_id": run_id}}
        return await self.agent.ainvoke({"messages": [("user", text)]}, config, durability="sync")
