"""Traces and metrics for OpenTelemetry: one trace for each run, whichever processes execute it."""

from perdure.extras import needs_extra

with needs_extra("otel", __name__):
    from perdure.otel.instrumentation import instrument

__all__ = ["instrument"]
