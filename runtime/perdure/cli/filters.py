"""The filters of `perdure list`: how people spell them, and what to say when one matches nothing."""

import re
from collections.abc import Iterable
from typing import Any

from perdure import RunSummary, Runtime
from perdure.cli import inputs
from perdure.frontend import choices

SAMPLED_RUNS = 1000
"""Hints are taken from this many of the newest runs."""
MOST_SHOWN = 12


def statuses(typed: list[str] | None) -> list[str]:
    named = (each.strip().lower() for listed in typed or () for each in listed.split(","))
    return [re.sub(r"[- ]", "_", name).replace("canceled", "cancelled") for name in named]


async def tags(runtime: Runtime, typed: list[str] | None) -> dict[str, str]:
    """Spaces around a name or a value count only if a program has given some run a tag that has them."""
    trimmed, exact = inputs.tags(typed), dict(each.partition("=")[::2] for each in typed or ())
    return exact if exact != trimmed and await _matches(runtime, tags=exact) else trimmed


async def hints(runtime: Runtime, filters: dict[str, Any]) -> list[str]:
    """Why no run matches `filters`, which are arguments of `Runtime.list`."""
    if not (newest := (await runtime.list(limit=SAMPLED_RUNS)).items):
        return ["The database has no runs."]
    alone = [(name, value) for name, value in filters.items() if name != "tags" and value not in (None, [])]
    alone += [("tags", {name: value}) for name, value in filters["tags"].items()]
    unmatched = [(name, value) for name, value in alone if not await _matches(runtime, **{name: value})]
    found = [_hint(name, value, newest) for name, value in unmatched]
    return found or ["Each filter matches some run, but no run matches them all."]


async def _matches(runtime: Runtime, **filters: Any) -> bool:
    return bool((await runtime.list(**filters, limit=1)).items)


def _hint(name: str, wanted: Any, runs: list[RunSummary]) -> str:
    match name:
        case "status":
            statuses = _some(r.status for r in runs)
            return f"No run has the status {' or '.join(wanted)}. Recent runs have: {statuses}."
        case "agent":
            return f"No run has the agent {wanted!r}. {_instead(wanted, (r.agent for r in runs))}"
        case "version":
            versions = _some(str(r.agent_version) for r in runs)
            return f"No run has version {wanted}. Recent runs have: {versions}."
        case "search":
            return f"No run's id, tags or input has words that start with {wanted!r}."
        case "in_doubt":
            return "No run has a write of unknown outcome."
        case "parent":
            return f"No run is a child of {wanted!r}. {_instead(wanted, (r.parent for r in runs))}"
        case "forked_from":
            return f"No run is a fork of {wanted!r}. {_instead(wanted, (r.forked_from for r in runs))}"
    [(tag, value)] = wanted.items()
    known = [pair for run in runs for pair in run.tags.items()]
    namesakes = [pair for pair in known if pair[0] == tag]
    there = _some(_spelled(*pair) for pair in namesakes or known)
    return f"No run has the tag {_spelled(tag, value)!r}. Recent runs have: {there or 'no tags'}."


def _spelled(tag: str, value: str) -> str:
    return f"{tag}={value}" if value else tag


def _instead(wanted: str, known: Iterable[str | None]) -> str:
    names = set(filter(None, known))
    suggestion = choices(wanted, names)
    return suggestion if suggestion.startswith("Did") else f"Recent runs have: {_some(names) or 'none'}."


def _some(names: Iterable[str]) -> str:
    found = sorted(set(names))
    more = f" and {len(found) - MOST_SHOWN:,} more" if found[MOST_SHOWN:] else ""
    return ", ".join(found[:MOST_SHOWN]) + more
