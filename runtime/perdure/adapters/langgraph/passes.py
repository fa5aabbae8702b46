"""Running a node or a tool again, as LangGraph does after an `interrupt()` and for a retry."""

import contextlib
import functools
import json
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated, Any, TypeVar

import msgspec
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from perdure.adapters.langgraph import internals, values
from perdure.errors import InvalidValue
from perdure.steps import inline
from perdure.steps.branches import Part
from perdure.steps.context import Context

T = TypeVar("T")

BREAKPOINTS = (
    "A run cannot stop at interrupt_before or interrupt_after. Call interrupt() in the node, or gate the"
    ' tool with Durability(tools={"name": {"approval": True}}).'
)


class Escaping(GraphBubbleUp):
    """Carries its `__cause__` past the handlers that would turn it into text for the model."""


class Asking(Exception):
    """An interrupt, as the plain data that a request is made of."""

    def __init__(self, details: Any, schema: Any) -> None:
        self.details, self.schema = details, schema

    @classmethod
    def of(cls, stop: GraphInterrupt) -> "Asking":
        if not (stop.args and stop.args[0]):
            raise InvalidValue(BREAKPOINTS)
        interrupt = stop.args[0][0]
        details = values.without_message_ids(values.encode(interrupt.value, "The value of interrupt()"))
        return cls(details, interrupt.response_schema or _schema_for_review(details))


class RefusedAnswer(Exception):
    """The last answer fits the interrupt's schema, but not its type's validators."""


class Passes:
    """All the passes through one node or one tool call. Each gets the outcomes that the others recorded."""

    def __init__(self, ctx: Context[Any, Any], name: str) -> None:
        self._ctx, self._name = ctx, name
        self.answers: list[Any] = []
        self.asked = 0
        self._parts: list[Part] = []

    @property
    def plain(self) -> bool:
        return all(map(inline.is_plain, self._parts))

    @contextlib.contextmanager
    def one(self) -> Iterator[None]:
        for earlier in self._parts:
            inline.expect_again(self._ctx, earlier)
        with inline.part(self._name) as part:
            self._parts.append(part)
            yield

    async def until_answered(self, work: Callable[[], Awaitable[T]]) -> T:
        """Ask a person about each interrupt of `work`, and then do it again."""
        questions: list[Asking] = []
        while True:
            try:
                return await work()
            except GraphInterrupt as stop:
                questions.append(Asking.of(stop))
            except Asking as question:
                questions.append(question)
            except Exception as error:
                if not (
                    questions and (isinstance(error, RefusedAnswer) or internals.is_refused_answer(error))
                ):
                    raise
                self.answers.pop()
            self.answers.append(await self._ask(questions[-1]))

    async def _ask(self, question: Asking) -> Any:
        details, answer = question.details, None
        type_ = _type_for(json.dumps(question.schema)) if question.schema else Any
        while answer is None:  # LangGraph takes None for no answer.
            self.asked += 1
            with inline.part(f"{self._name}?{self.asked}"):
                shown = None if isinstance(details, str) else details
                answer = await self._ctx.ask(_wording(details), type_, details=shown)
        return answer


@functools.lru_cache(maxsize=256)
def _type_for(schema: str) -> Any:
    return Annotated[Any, msgspec.Meta(extra_json_schema=json.loads(schema))]


def _wording(details: Any) -> str:
    match details:
        case str(text) | {"question": str(text)} | {"description": str(text)} | {"message": str(text)}:
            return text
        case {"action_requests": [*actions], "review_configs": _}:
            return "\n\n".join(map(_wording, actions))
    return "The graph needs an answer to go on."


def _schema_for_review(details: Any) -> dict[str, Any] | None:
    """What `HumanInTheLoopMiddleware` accepts. It gives no schema, and a wrong answer would fail the run."""
    match details:
        case {"action_requests": _, "review_configs": [*reviews]}:
            each = [
                {"anyOf": [_decision(kind) for kind in review["allowed_decisions"]]} for review in reviews
            ]
            decisions = {"type": "array", "prefixItems": each, "minItems": len(each), "maxItems": len(each)}
            return _object(decisions=decisions)
    return None


def _decision(kind: str) -> dict[str, Any]:
    text = {"type": "string"}
    edit = {"edited_action": _object(name=text, args={"type": "object"})}
    needs: dict[str, dict[str, Any]] = {"edit": edit, "respond": {"message": text}}
    return _object(type={"const": kind}, **needs.get(kind, {}))


def _object(**required: object) -> dict[str, Any]:
    return {"type": "object", "properties": required, "required": list(required)}
