"""What happened to a run and what is safe to do next, from the database alone."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct

from perdure.core.operations import Reason, Verdict
from perdure.core.status import Status
from perdure.history.advice import NextAction, Visible, next_action
from perdure.history.wording import brief, called, shown, standing, when
from perdure.stored import checkpoints, reading
from perdure.stored.ledger import Ledger
from perdure.values.codec import codec_for
from perdure.values.text import printable
from perdure.views import Effect, plain_of, summary_of
from perdure.working.goal import Goal
from perdure_storage.store import Store

MAX_LISTED = 8
"""Of confirmed writes and of approvals, only the latest so many are printed."""


class ApprovalStanding(Struct, frozen=True):
    """A call's request for approval, and what became of it. `verdict` is None while it is open."""

    request_id: str
    tool: str
    arguments: dict[str, Any]
    verdict: Verdict | None
    by: str | None
    expires_at: datetime | None
    valid: bool
    """Whether it was approved, and its call either went out in time or still may."""
    used: bool
    """Whether its call has gone out."""
    note: str | None = None
    edited: bool = False
    """Whether the approver changed its arguments."""


class Explanation(Struct, frozen=True):
    """What a run has done and what is safe to do next, from `run.explain()`. Print it to read it."""

    run_id: str
    agent: str
    status: Status
    reason: Reason | None
    attended: bool
    """Whether a worker for its agent is up."""
    goal: Goal | None
    constraints: list[str]
    input: Any
    """The state that the run started with, as plain data. None if it has been pruned."""
    step: str
    last_committed_step: str | None
    confirmed_effects: list[Effect]
    """The writes that have happened, those that were undone since included."""
    uncertain_effects: list[Effect]
    """The writes that may or may not have happened."""
    approvals: list[ApprovalStanding]
    versions: dict[str, Any]
    """`agent`, `tool` (by name), and the latest `prompt`, `model`, `policy` and all else recorded."""
    next_action: NextAction

    def __str__(self) -> str:
        goal, reason, advice = self.goal or Goal(), self.reason, self.next_action.message
        rows = {
            "Run": [_headline(self)],
            "Because": [reason.message]
            if reason and reason.code != "done" and reason.message != advice
            else [],
            "Goal": goal.description.splitlines(),
            "Input": [] if self.input is None else [shown(self.input)],
            "Constraints": [text + " (confirmed)" * (text in goal.confirmed) for text in self.constraints],
            "Done when": goal.success_conditions,
            "Checks not met": goal.unmet,
            "Last committed step": [self.last_committed_step or "none yet"],
            "Has happened": _latest(list(map(_confirmed, self.confirmed_effects))),
            "May have happened": [line for effect in self.uncertain_effects for line in _uncertain(effect)],
            "Approvals": _latest(list(map(_approval, self.approvals))),
            "Versions": [", ".join(_named(self.versions))],
            "Next": [advice],
        }
        return "\n".join(
            f"{'' if index else label:<21}{printable(text)}"
            for label, texts in rows.items()
            for index, text in enumerate(texts)
        )


async def _any_run(_: str) -> bool:
    return True


async def explain(store: Store, run_id: str, now: float, visible: Visible = _any_run) -> Explanation:
    """Its advice draws on other runs only if they are `visible`."""
    row, _ = await reading.load(store, run_id)
    ledger = await Ledger.read(store, run_id, row.seq)
    run, summary = ledger.run, summary_of(row)
    effects = await ledger.effects(
        store, [op for op in ledger.calls() if op.intent.effect != "read" or op.request]
    )
    stored_goal = (await checkpoints.fields(store, run_id, run.base, run.checkpoint)).get("goal")
    goal: Goal | None = codec_for(Goal).decode(stored_goal, "goal") if stored_goal else None
    first_state = (await checkpoints.fields(store, run_id, 1, 1)).get("state")
    marks = (ledger.checkpoints[id_] for id_ in ledger.lineage())
    uncertain = {op.id for op in ledger.uncertain()}
    workers = [worker for worker in await store.workers() if row.agent in worker.agents]
    return Explanation(
        run_id=run_id,
        agent=row.agent,
        status=summary.status,
        reason=summary.reason,
        attended=bool(workers),
        goal=goal,
        constraints=goal.constraints if goal else [],
        input=first_state and plain_of(first_state, {}),
        step=run.step,
        last_committed_step=next((mark.step for mark in marks if mark.kind == "step.completed"), None),
        confirmed_effects=[
            effect
            for effect in effects
            if effect.effect != "read" and effect.status in ("succeeded", "compensated") and not effect.undoes
        ],
        uncertain_effects=[effect for effect in effects if effect.id in uncertain],
        approvals=[found for effect in effects if (found := _approval_of(effect, now))],
        versions=await _versions(store, ledger),
        next_action=await next_action(
            store, row, ledger, workers, now, pruned=first_state is None, visible=visible
        ),
    )


async def _versions(store: Store, ledger: Ledger) -> dict[str, Any]:
    calls = ledger.calls()
    latest = {
        name: version
        for op in calls
        for name, version in op.versions.items()
        if name != "usage" and not name.startswith("perdure.")  # What adapters keep with a call.
    }
    large = await reading.fetch(store, latest.values())
    return {
        **dict.fromkeys(("agent", "prompt", "model", "policy")),
        **ledger.versions,
        **{name: plain_of(version, large) for name, version in latest.items()},
        "agent": ledger.run.version or None,
        "tool": {op.intent.name: op.intent.version for op in calls if op.intent.version},
    }


def _approval_of(effect: Effect, now: float) -> ApprovalStanding | None:
    if not (approval := effect.approval):
        return None
    used = effect.attempts > 0
    in_time = used or approval.expires_at is None or now < approval.expires_at.timestamp()
    verdict = approval.verdict or (None if in_time else "expired")
    return ApprovalStanding(
        *(approval.request_id, effect.tool, effect.arguments, verdict, approval.by, approval.expires_at),
        valid=verdict == "approved" and in_time,
        used=used,
        note=approval.note,
        edited=approval.edited,
    )


# In print


def _headline(it: Explanation) -> str:
    headline = f"{it.run_id} (agent {it.agent}) {standing(it.status)}"
    if it.step and it.status != Status.COMPLETED:
        headline += f" at step {it.step}"
    unattended = it.status in (Status.CREATED, Status.RUNNING) and not it.attended
    return headline + ", but no worker is up" * unattended


def _latest(lines: list[str]) -> list[str]:
    earlier = len(lines) - MAX_LISTED
    return lines if earlier <= 1 else [f"{earlier:,} earlier ones, and then:", *lines[earlier:]]


def _confirmed(effect: Effect) -> str:
    line = called(effect.tool, effect.arguments)
    line += "" if effect.result is None else f" -> {shown(effect.result, 80)}"
    return line + ", since undone" * (effect.status == "compensated") + ", reused" * bool(effect.reused_from)


def _uncertain(effect: Effect) -> list[str]:
    facts = [f"effect {effect.id}", f"attempt {effect.attempts}"]
    facts += [f"sent {when(effect.started_at)}"] if effect.started_at else []
    facts += [f"external id {effect.external_id}"] if effect.external_id else []
    error = effect.error
    ending = [brief(f"  ended with {error.type}: {error.message}")] if error and effect.ended_at else []
    return [called(effect.tool, effect.arguments), "  " + ", ".join(facts), *ending]


def _approval(it: ApprovalStanding) -> str:
    line = f"{called(it.tool, it.arguments)}: {it.verdict or 'open'}" + (f" by {it.by}" if it.by else "")
    until = f" until {when(it.expires_at)}" if it.expires_at else ""
    if it.verdict != "approved":
        return line + until * (it.verdict is None) + (f": {brief(it.note)}" if it.note else "")
    line += " with edits" * it.edited
    if it.used:
        return f"{line}, used in time and still valid for that call"
    return f"{line}, still valid{until}" if it.valid else f"{line}, no longer valid"


def _named(versions: dict[str, Any]) -> Iterator[str]:
    for name, version in versions.items():
        if name == "tool":
            yield from (f"tool {tool} {its}" for tool, its in version.items())
        elif version not in (None, {}):
            yield f"{name} {brief(version, 60) if isinstance(version, str) else shown(version, 60)}"
