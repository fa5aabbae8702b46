"""A model's context: a view of the run that fits a number of tokens, and can always be built again.

Room is given out in this order: what the run is for and where it stands, the newest exchange,
a share each for the plan, summaries, observations, the scratchpad and artifacts, older messages,
then what did not fit its share. Only the end of each log is read, so the cost does not grow
with the run.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from perdure.agents.policies import require_count
from perdure.agents.tool import Tool
from perdure.errors import InvalidValue
from perdure.views import moment
from perdure.working import exchanges
from perdure.working.artifacts import Artifact, Artifacts
from perdure.working.budget import Spending, spending
from perdure.working.conversation import Conversation, Message, Summary
from perdure.working.goal import Goal
from perdure.working.observations import Observation, Observations
from perdure.working.page import Page, Section, section
from perdure.working.plan import Plan, PlanItem
from perdure.working.scratchpad import Hypothesis, Scratchpad
from perdure.working.step_io import StepIO

MAX_LISTED = 20
"""Of observations, artifacts and summaries: only the newest so many are considered."""
MAX_LINE_CHARACTERS = 600
BYTES_PER_TOKEN = 3

_PURPOSE = {
    "goal": 0.5,
    "constraints": 1,
    "unmet": 1,
    "success_conditions": 1,
    "progress": 0.5,
    "tools": 0.25,
}
_NEWEST_EXCHANGE = 0.75
_STATE = {
    "plan": 0.3,
    "summaries": 0.6,
    "observations": 0.3,
    "hypotheses": 0.2,
    "notes": 0.2,
    "artifacts": 0.2,
}
"""Each kind's share of the tokens that are left when its turn comes."""


class WorkingState(Protocol):
    """What a view is made from. Met by `Context`."""

    @property
    def _port(self) -> StepIO: ...

    @property
    def step(self) -> str: ...

    @property
    def goal(self) -> Goal: ...

    @property
    def plan(self) -> Plan: ...

    @property
    def scratchpad(self) -> Scratchpad: ...

    @property
    def messages(self) -> Conversation: ...

    @property
    def observations(self) -> Observations: ...

    @property
    def artifacts(self) -> Artifacts: ...


class Projection(Struct, frozen=True):
    """A view of a run that fits a model's context, from `ctx.project()`.

    Send `background`, `messages` and `situation` in that order. The start of the request then changes seldom,
    so a provider can cache it.
    """

    background: str
    """What seldom changes: the goal, the allowed tools and the summaries."""
    messages: list[Message]
    situation: str
    """What changes from step to step: unmet checks, budget, plan, facts, scratchpad and artifacts."""
    tokens: int
    """How many it takes in all."""
    omitted: dict[str, int]
    """How many items of each kind were left out, with no summary to stand for them."""
    shortened: int
    """How many of `messages`, and of the items in `text`, were cut short."""
    first_message: int
    """The position in the conversation from which `messages` are taken."""

    @property
    def text(self) -> str:
        """The background and the situation, as one system prompt."""
        return "\n\n".join(filter(None, [self.background, self.situation]))


def estimate_tokens(text: str) -> int:
    """A guess that needs no tokenizer."""
    return -(-len(text.encode(errors="replace")) // BYTES_PER_TOKEN)


async def project(
    ctx: WorkingState,
    max_tokens: int,
    tools: Sequence[Tool[..., Any]] = (),
    count: Callable[[str], int] = estimate_tokens,
    *,
    name_step: bool = True,
) -> Projection:
    require_count(max_tokens, "max_tokens")
    if not isinstance(sample := count("text"), int):
        raise InvalidValue(f"count_tokens= must return a whole number, not {sample!r:.80}. Take its len().")
    length = len(ctx.messages)
    summaries = _current(await ctx.messages.summaries.read(-MAX_LISTED))
    background, situation = _background(ctx, tools, summaries), await _situation(ctx, name_step)
    page = Page(max_tokens, count, background | situation)
    older = exchanges.newest_first(ctx.messages)
    latest = await anext(older, None)
    first, newest = latest or (length, [])

    for kind, share in _PURPOSE.items():
        page.fill(kind, share)
    _fit(page, newest, _NEWEST_EXCHANGE)
    for kind, share in (dict.fromkeys(_PURPOSE, 1.0) | _STATE).items():
        page.fill(kind, share)
    if messages := _fit(page, newest, 1):
        summarized = summaries[0].stop if background["summaries"].lines else 0
        async for start, exchange in older:
            if start + len(exchange) <= summarized or (cost := page.cost(exchange)) > page.room:
                break
            first, messages, page.message_tokens = start, exchange + messages, page.message_tokens + cost
    else:
        first = length
    for kind in _STATE:
        page.fill(kind)

    shown = summaries[: len(background["summaries"].lines)]
    covered = sum(max(min(summary.stop, first) - summary.start, 0) for summary in shown)
    missing = {kind: part.total - len(part.lines) for kind, part in page.sections.items()}
    missing["messages"] = length - len(messages) - covered
    shortened = sum(map(operator.ne, reversed(messages), reversed(newest)))
    shortened += sum(line.endswith(exchanges.CUT) for part in page.sections.values() for line in part.lines)
    return Projection(
        background=page.text_of(background),
        messages=messages,
        situation=page.text_of(situation),
        tokens=max_tokens - page.room,
        omitted={kind: number for kind, number in missing.items() if number},
        shortened=shortened,
        first_message=first,
    )


def _fit(page: Page, newest: list[Message], share: float) -> list[Message]:
    """Give the newest exchange a share of the room, on top of what it has."""
    allowed = page.message_tokens + page.room * share
    fitted = newest and exchanges.shortened(newest, lambda messages: page.cost(messages) <= allowed)
    page.message_tokens = page.cost(fitted)
    return fitted


def _background(
    ctx: WorkingState, tools: Sequence[Tool[..., Any]], summaries: list[Summary]
) -> dict[str, Section]:
    goal = ctx.goal
    constraints = (text + " (confirmed)" * (text in goal.confirmed) for text in goal.constraints)
    return {
        "goal": section("Goal", filter(None, [goal.description]), divisible=True),
        "constraints": section("Constraints", map(_whole_line, constraints)),
        "success_conditions": section("Success conditions", map(_whole_line, goal.success_conditions)),
        "tools": section("Allowed tools", (_line(tool.name) for tool in tools)),
        "summaries": section(
            "Summaries of the earlier conversation, latest first",
            (_whole_line(summary.text) for summary in summaries),
            divisible=True,
        ),
    }


async def _situation(ctx: WorkingState, name_step: bool) -> dict[str, Section]:
    progress = [f"Current step: {ctx.step}"] if name_step else []
    if left := _left(spending(ctx._port)):
        progress.append(f"Budget left: {left}")
    items = sorted(ctx.plan, key=lambda item: item.status not in ("pending", "in_progress"))
    seen, kept = await ctx.observations.read(-MAX_LISTED), await ctx.artifacts.read(-MAX_LISTED)
    pad = ctx.scratchpad
    return {
        "unmet": section("Success checks that are NOT met yet", map(_line, ctx.goal.unmet)),
        "progress": section("Progress", progress),
        "plan": section("Plan", map(_item, items)),
        "observations": section(
            "Observations (facts, with their sources)", map(_fact, reversed(seen)), len(ctx.observations)
        ),
        "hypotheses": section("Hypotheses (guesses, NOT facts)", map(_guess, reversed(pad.hypotheses))),
        "notes": section("Notes (your own, not verified)", map(_line, reversed(pad.notes))),
        "artifacts": section("Artifacts (by reference)", map(_reference, reversed(kept)), len(ctx.artifacts)),
    }


def _left(spent: Spending) -> str:
    amounts = [f"{amount:.10g} {name}" for name, amount in spent.left.items()]
    until = [f"until {moment(spent.deadline):%Y-%m-%d %H:%M:%S} UTC"] if spent.deadline else []
    return ", ".join(amounts + until)


def _item(item: PlanItem) -> str:
    after = f" (after {', '.join(item.depends_on)})" * bool(item.depends_on)
    details = "" if item.details is None else f": {_json(item.details)}"
    return _line(f"{item.id}. [{item.status}] {item.description}{after}{details}")


def _fact(seen: Observation) -> str:
    return _line(f"{seen.id} {seen.kind}, from {seen.source or 'the run'}: {_json(seen.data)}")


def _guess(it: Hypothesis) -> str:
    evidence = f" (evidence: {', '.join(it.evidence)})" * bool(it.evidence)
    return _line(f"Hypothesis {it.id} [{it.status}]: {it.text}{evidence}")


def _reference(it: Artifact) -> str:
    size = "" if it.size is None else f", {it.size} bytes"
    return _line(f"{it.id}: {it.name or it.location} ({it.type}{size})")


def _json(data: object) -> str:
    return msgspec.json.encode(data).decode()


def _line(text: str) -> str:
    return _whole_line(exchanges.cut(text, MAX_LINE_CHARACTERS))


def _whole_line(text: str) -> str:
    """One list item. Its text cannot pass for a heading, so a note cannot pose as a fact."""
    return "- " + "\n  ".join(text.splitlines())


def _current(summaries: list[Summary]) -> list[Summary]:
    """Those that no later one overlaps, the most recent stretch first."""
    kept: list[Summary] = []
    for summary in reversed(summaries):
        if all(summary.stop <= other.start or other.stop <= summary.start for other in kept):
            kept.append(summary)
    return sorted(kept, key=lambda summary: -summary.stop)
