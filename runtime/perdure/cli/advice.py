"""From what a run needs to the commands that give it, ready to paste."""

import os
import shlex

from perdure import Explanation, Run, Runtime, Status
from perdure.cli import output, wording
from perdure.frontend import shown

MOST_CHILDREN = 3


def spelled(db: str, verb: str, *ids: str, options: str = "", last: str = "") -> str:
    """A word in capitals is for the reader to fill in. So is a URL that may hold a password."""
    named = (
        "" if db == os.environ.get("PERDURE_DB") else f"--db {shlex.quote(db if shown(db) == db else 'URL')}"
    )
    if any(id_.startswith("-") for id_ in ids):
        parts = [options, named, "--", *map(quoted, ids), last]
    else:
        parts = [*map(quoted, ids), last, options, named]
    return " ".join(filter(None, ["perdure", verb, *parts]))


async def suggest(db: str, runtime: Runtime, run: Run) -> None:
    """Tell on stderr what to give next."""
    explanation = await run.explain()
    if explanation.status == Status.CANCELLED and explanation.uncertain_effects:
        # Its reason does not mention them.
        output.remark(wording.reworded(explanation.next_action.message), "yellow")
    for remedy in await remedies(db, runtime, run, explanation):
        output.remark(f"  {remedy}", "cyan")


async def remedies(db: str, runtime: Runtime, run: Run, explanation: Explanation) -> list[str]:
    """The commands that carry out an explanation's next action."""
    action, reason = explanation.next_action, explanation.reason.code if explanation.reason else None
    match action.code:
        case "resolve":
            verdicts = ["--result JSON", *(["--not-applied"] if reason != "invalid_value" else [])]
            effects = [*explanation.uncertain_effects, *explanation.confirmed_effects]
            target = action.target or ""
            # A read whose result is of no use is in neither list, and repeating one does no harm.
            attempt = "".join(f"--attempt {e.attempts} " for e in effects if e.id == target and e.attempts)
            return [spelled(db, "resolve", run.id, target, options=attempt + each) for each in verdicts]
        case "wait" if reason == "child":
            held = [Status.NEEDS_ATTENTION, Status.PAUSED]
            children = await runtime.list(parent=run.id, status=held, limit=MOST_CHILDREN)
            commands = [spelled(db, "explain", child.id) for child in children]
            decisions = await _decisions(db, run)
            if commands or not decisions:
                commands.append(spelled(db, "list", options=f"--parent={quoted(run.id)}"))
            return decisions + commands
        case "wait" if reason == "once" and action.target:
            return [spelled(db, "explain", action.target)]
        case "approve" | "answer" | "wait":
            return await _decisions(db, run)
        case "send":
            names = await _awaited_signals(run)
            return [spelled(db, "send", run.id, name, last="JSON") for name in names or ["NAME"]]
        case "set_budget":
            return await _budgets(db, runtime, run)
        case "redrive" if reason == "diverged":
            return [spelled(db, "redrive", run.id, options="--accept-divergence")]
        case "redrive" | "resume":
            return [spelled(db, action.code, run.id)]
        case "start_worker" | "reconcile":
            return [spelled(db, "worker", last="MODULE")]
        case "fix_code":
            return [spelled(db, "check", last="MODULE")]
    return []


async def _decisions(db: str, run: Run) -> list[str]:
    """For the oldest open request of the run or a descendant, with the way to the others."""
    if not (requests := await run.pending()):
        return []
    first, more = requests[0], [spelled(db, "pending", run.id)] if requests[1:] else []
    role = f"--role={quoted(first.approvers)}" if first.approvers else ""
    if first.kind == "question":
        return [spelled(db, "answer", first.run_id, first.id, options=role, last="VALUE"), *more]
    return [*(spelled(db, verb, first.run_id, first.id, options=role) for verb in ("approve", "deny")), *more]


async def _awaited_signals(run: Run) -> list[str]:
    """Those of the open receives, which are among the last events of a run that waits."""
    accepted: dict[str, list[str]] = {}
    async for event in run.events(max((await run.snapshot()).seq - 200, 0)):
        if event.kind == "receive.opened":
            accepted[event.data["id"]] = event.data["intent"].get("accepts", [])
        elif event.kind.startswith("receive."):
            accepted.pop(event.data["id"], None)
    return list(dict.fromkeys(name for names in accepted.values() for name in names))


async def _budgets(db: str, runtime: Runtime, run: Run) -> list[str]:
    """A run spends from its own budget and from those of its ancestors."""
    commands = []
    while True:
        if budget := await run.budget():
            names = {
                "steps": "N",
                "tool_calls": "N",
                "tokens": "N",
                "cost_usd": "DOLLARS",
                "deadline": "WHEN",
            }
            commands += [
                spelled(db, "budget", run.id, options=f"--{name.replace('_', '-')} {value}")
                for name, value in names.items()
                if getattr(budget, name) is not None
            ]
        if not (parent := (await run.snapshot()).parent):
            return commands
        run = await runtime.get(parent)


def quoted(word: str) -> str:
    """What cannot be shown as it is goes in $'...', which bash and zsh turn back into the same bytes."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = (
        chr(byte) if chr(byte).isalnum() and byte < 128 else f"\\x{byte:02x}" for byte in word.encode()
    )
    return f"$'{''.join(escaped)}'"
