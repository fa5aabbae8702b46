"""Perdure on its default settings."""

import time

import msgspec
import probe

from perdure import Agent, Call, Done, Message, NotApplied, Runtime, tool


class State(msgspec.Struct):
    target: int = 0
    n: int = 0
    messages: list[dict[str, str]] = []


@tool
async def write() -> str:
    return probe.write()


@tool(effect="read")
async def read() -> str:
    return probe.write()


@tool(approval=True)
async def approved_write() -> str:
    probe.approved_at = time.perf_counter()
    return probe.write()


@tool
async def refund(call: Call) -> None:
    probe.refund(call.idempotency_key)


@refund.reconcile
async def find_refund(call: Call) -> None:
    if call.idempotency_key not in probe.refunds():
        raise NotApplied


AGENTS = {kind: Agent(kind, State) for kind in ("count", "read", "write", "chat", "state", "refund", "gate")}


def again(state, step):
    state.n += 1
    return step if state.n < state.target else Done(state.n)


@AGENTS["count"].step
async def count(ctx):
    probe.count(ctx.state.n)
    return again(ctx.state, count)


@AGENTS["read"].step
async def look(ctx):
    probe.count(ctx.state.n)
    await ctx.call(read)
    return again(ctx.state, look)


@AGENTS["write"].step
async def call_tool(ctx):
    probe.count(ctx.state.n)
    await ctx.call(write)
    return again(ctx.state, call_tool)


@AGENTS["chat"].step
async def chat(ctx):
    ctx.messages.append(Message(**probe.message(ctx.state.n)))
    return again(ctx.state, chat)


@AGENTS["state"].step
async def grow(ctx):
    ctx.state.messages.append(probe.message(ctx.state.n))
    return again(ctx.state, grow)


@AGENTS["refund"].step
async def pay(ctx):
    return Done(await ctx.call(refund))


@AGENTS["gate"].step
async def gate(ctx):
    await ctx.call(approved_write)
    return count


AGENTS["gate"].step(count)


class System:
    async def open(self):
        self.runtime = await Runtime(probe.DATABASE, agents=AGENTS.values()).__aenter__()
        self.parked = {}

    async def run(self, kind, run_id, steps):
        return await (await self.runtime.start(AGENTS[kind], State(steps), run_id=run_id)).result()

    async def resume(self, kind, run_id):
        await (await self.runtime.get(run_id)).result()

    async def park(self, run_id):
        run = await self.runtime.start(AGENTS["gate"], State(), run_id=run_id)
        await run.wait_idle()
        [request] = await run.pending()
        self.parked[run_id] = request.id

    async def approve(self, run_id):
        run = await self.runtime.get(run_id)
        await run.approve(self.parked[run_id])
        await run.result()
