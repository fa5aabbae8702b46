"""Tools and workflows that work on a `World`, which is the runtime's `deps`."""

from perdure import Call, NotApplied, current_context, tool, workflow
from support.runs import result, runtime_of


@tool(effect="read")
async def look(what: str) -> str:
    return what.upper()


@tool(settle=0)
async def do(call: Call, what: str) -> str:
    return call.deps.apply(what, call.idempotency_key)


@do.reconcile
async def find(call: Call, what: str) -> str:
    if receipt := call.deps.find(call.idempotency_key):
        return receipt
    raise NotApplied


@workflow
async def errand(what: str, times: int = 1) -> list[str]:
    return [await do(await look(what)) for _ in range(times)]


@workflow
async def rounds(left: int) -> str:
    await errand(f"round {left}")
    await current_context().sleep(0)
    if left > 1:
        rounds.continue_with(left - 1)
    return "finished"


async def outcome(bound, *others, **options):
    async with runtime_of(bound.agent, *others, **options) as runtime:
        return await result(await runtime.start(bound))
