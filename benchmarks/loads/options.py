"""What encryption and tracing cost in CPU. There is no fsync, so that they have their largest share."""

import asyncio
import time

import msgspec

from perdure import Agent, Done, Runtime, tool
from perdure_storage.keys import generate


class Count(msgspec.Struct):
    left: int
    text: str = "x" * 200


@tool
async def write(number: int) -> int:
    return number


agent = Agent("count", Count)


@agent.step
async def step(ctx):
    ctx.state.left = await ctx.call(write, ctx.state.left - 1)
    return step if ctx.state.left else Done()


async def cpu_of(opening, runs, steps):
    async def run(steps):
        await (await runtime.start(agent, Count(steps))).result()

    async with opening as runtime:
        await run(2)
        began = time.process_time()
        await asyncio.gather(*(run(steps) for _ in range(runs)))
    # Closing is timed too, since it reports the spans that are left.
    return {"step_us": (time.process_time() - began) / (runs * steps) * 1e6}


def opened(**options):
    return Runtime("runs.db", agents=[agent], durability="process", **options)


async def plain(system, runs, steps):
    return await cpu_of(opened(keys=[]), runs, steps)


async def encrypted(system, runs, steps):
    return await cpu_of(opened(keys=[generate()]), runs, steps)


async def traced(system, runs, steps):
    """With OpenTelemetry's SDK for spans and metrics, and no exporter."""
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    from perdure.otel import instrument

    class Counter(SpanProcessor):
        spans = 0

        def on_end(self, span):
            self.spans += 1

    tracers, meters = TracerProvider(), MeterProvider([InMemoryMetricReader()])
    tracers.add_span_processor(counter := Counter())
    opening = instrument(opened(keys=[]), tracer_provider=tracers, meter_provider=meters)
    figures = await cpu_of(opening, runs, steps)
    assert counter.spans >= 2 * runs * steps, counter.spans
    return figures | {"spans_per_step": counter.spans / (runs * steps)}
