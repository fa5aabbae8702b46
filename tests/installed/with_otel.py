"""A run is traced. The extra brings OpenTelemetry's API and no SDK, so the tracer is made from the API."""

import asyncio

from opentelemetry import trace

from perdure import Runtime, workflow
from perdure.otel import instrument

spans = []


class Tracer(trace.NoOpTracer):
    def start_span(self, name, *arguments, **options):
        spans.append(name)
        return super().start_span(name, *arguments, **options)


class Provider(trace.NoOpTracerProvider):
    def get_tracer(self, *arguments, **options):
        return Tracer()


@workflow
async def hello() -> str:
    return "hello"


async def main():
    async with instrument(Runtime("runs.db", agents=[hello]), tracer_provider=Provider()) as runtime:
        run = await runtime.start(hello.bind())
        assert await run.result() == "hello"


asyncio.run(main())
assert "invoke_agent hello" in spans, spans
