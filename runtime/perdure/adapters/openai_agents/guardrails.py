"""An agent's guardrails as recorded reads, since they often ask a model and may not answer twice alike."""

import dataclasses
import inspect
from typing import Any, TypeVar

from agents import GuardrailFunctionOutput, InputGuardrail, OutputGuardrail, guardrail_span
from pydantic_core import to_jsonable_python

from perdure.adapters.kit import RecordedTool, ToolOptions
from perdure.adapters.openai_agents import entry

G = TypeVar("G", InputGuardrail[Any], OutputGuardrail[Any])


def recorded(guardrail: G) -> G:
    name = guardrail.get_name()
    tool = RecordedTool(ToolOptions({name: {"effect": "read"}}), name, prefix="guardrail.")

    async def check(context: Any, agent: Any, subject: Any) -> GuardrailFunctionOutput:
        now = entry.current.get()

        async def attempt(_: object) -> dict[str, Any]:
            now.trace_attempt()
            with guardrail_span(name) as span, now.changes.recording():
                verdict: Any = guardrail.guardrail_function(context, agent, subject)
                verdict = await verdict if inspect.isawaitable(verdict) else verdict
                span.span_data.triggered = tripped = bool(verdict.tripwire_triggered)
            return {"tripwire_triggered": tripped, "output_info": _plain(verdict.output_info)}

        key = now.next_key(tool, [agent.name, _plain(subject)])
        return GuardrailFunctionOutput(**await now.call(tool, key, {}, attempt))

    return dataclasses.replace(guardrail, guardrail_function=check, name=name)


def _plain(value: object) -> Any:
    return to_jsonable_python(value, fallback=lambda other: type(other).__name__, inf_nan_mode="null")
