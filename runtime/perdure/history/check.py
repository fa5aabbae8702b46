"""The dry run before a deploy: would today's code take each unfinished run, and each schedule's next?"""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping

import msgspec
from msgspec import Struct

from perdure.agents import fitting, toolbox
from perdure.agents.agent import AgentCode
from perdure.agents.registry import IncompatibleCode, Registry
from perdure.core import events, matcher
from perdure.core.operations import Operation, Reason
from perdure.core.state import RunState
from perdure.core.status import Status
from perdure.errors import InvalidValue, NotFound
from perdure.history import divergence
from perdure.scheduling.runs import Template
from perdure.services import Services
from perdure.stored import checkpoints, reading
from perdure.values import blobs
from perdure.values.dropped import dropped_fields
from perdure.values.text import printable
from perdure_storage.records import Filter, RunRow, ScheduleRow
from perdure_storage.store import Store

FIELDS_DROPPED = "fields_dropped"
AT_ONCE = 100
"""Runs are examined together, since a rehearsal that is blocked spends its time waiting."""

FURTHER_CHECKS: list[Callable[[RunState, Mapping[str, bytes]], None]] = []
"""Added by a module whose calls name no `Tool`. Each is given a run and its large values, and may raise."""


class Problem(Struct, frozen=True):
    """A run or a schedule that would not go on as it is under the checked code, and why."""

    run_id: str
    agent: str
    agent_version: int
    reason: Reason


class CheckReport(Struct, frozen=True):
    """What `runtime.check()` found. Print it for a summary.

    Of the `checked` runs, `migrating` would be migrated, and those in `problems` would stop or lose data.
    `schedules` counts the schedules that were checked. A problem with one has its id as `run_id`.
    """

    checked: int
    migrating: int
    problems: list[Problem]
    schedules: int = 0

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems

    def __str__(self) -> str:
        head = f"{extent(self)} checked: {verdict(self)}"
        return "\n".join([head, *(printable(f"  {p.run_id}: {p.reason.message}") for p in self.problems)])


def extent(report: CheckReport) -> str:
    runs = f"{report.checked:,} unfinished run{'s' * (report.checked != 1)}"
    schedules = f" and {report.schedules:,} schedule{'s' * (report.schedules != 1)}"
    return runs + schedules if report.schedules else runs


def verdict(report: CheckReport) -> str:
    codes = Counter(problem.reason.code for problem in report.problems)
    milder = {FIELDS_DROPPED: "would lose stored fields", divergence.MAY_DIVERGE: "may diverge"}
    between = "".join(f" {codes[code]:,} {words}," for code, words in milder.items() if codes[code])
    stopping = sum(count for code, count in codes.items() if code not in milder)
    return f"{report.migrating:,} would be migrated,{between} and {stopping:,} would not go on."


async def check(services: Services, *, rehearse: bool) -> CheckReport:
    checked, migrating, problems = 0, 0, list[Problem]()

    async def examine(row: RunRow) -> Reason | None:
        nonlocal checked, migrating
        try:
            _, run = await reading.load(services.store, row.id)
            migrates = await _require_fit(services.store, services.registry, run)
            migrating += migrates
            return await divergence.rehearse(services, run) if rehearse else None
        except IncompatibleCode as error:
            return error.reason
        except reading.Damaged as error:
            return Reason("damaged", str(error))
        except NotFound:
            checked -= 1
            return None

    unfinished = [status.value for status in Status if not status.ended]
    for agent in services.registry.newest:
        before = None
        while rows := await services.store.runs(Filter(unfinished, agent, before=before, limit=AT_ONCE)):
            before = rows[-1].key
            checked += len(rows)
            # All must have ended before an error leaves, since the store may then be closed.
            findings = await asyncio.gather(*map(examine, rows), return_exceptions=True)
            for row, found in zip(rows, findings, strict=True):
                if isinstance(found, BaseException):
                    raise found
                if found:
                    problems.append(Problem(row.id, row.agent, row.version, found))
    schedules = 0
    for agent in services.registry.newest:
        after = ""
        while page := await services.store.schedules_of(agent, after):
            after, schedules = page[-1].id, schedules + len(page)
            problems += filter(None, (_problem_of(services.registry, schedule) for schedule in page))
    return CheckReport(checked, migrating, problems, schedules)


def _problem_of(registry: Registry, schedule: ScheduleRow) -> Problem | None:
    """What the run of its next tick would meet."""
    try:
        template = msgspec.json.decode(schedule.body, type=Template)
    except (msgspec.DecodeError, TypeError):
        why = Reason("damaged", "This schedule cannot be read. Schedule it again, or delete it.")
        return Problem(schedule.id, schedule.agent, 0, why)
    state = bytes(template.state)
    try:
        code = registry.fit(schedule.agent, template.version, template.step, state).code
        if template.version == code.version:
            _require_fields(code, state)
    except IncompatibleCode as error:
        message = f"For each run of this schedule, until it is scheduled again: {error.reason.message}"
        return Problem(schedule.id, schedule.agent, template.version, Reason(error.reason.code, message))
    return None


async def _require_fit(store: Store, registry: Registry, run: RunState) -> bool:
    """Whether the run would be migrated, or `IncompatibleCode`."""
    fields = await checkpoints.fields(store, run.id, run.base, run.checkpoint)
    state = bytes(fields.get("state", b"null"))
    fit = registry.fit(run.agent, run.version, run.step, state)
    large = await reading.fetch(store, [events.encode(run.journal)])
    for require_fit in filter(None, [fit.code.require_fit, *FURTHER_CHECKS]):
        require_fit(run, large)
    owed = matcher.owed(run)
    for op in run.journal.values():
        if op.intent.kind == "effect" and not op.intent.step_only:
            given_up = op.id in run.dropped or op.id in run.waived
            if op.possibly_applied or not (op.final or given_up):
                _require_tool(fit.code, op, large, owed=op.id in owed)
    if run.version == fit.code.version:  # A migration refuses unknown fields by itself.
        _require_fields(fit.code, state)
    return fit.migrated is not None


def _require_tool(code: AgentCode, op: Operation, large: Mapping[str, bytes], *, owed: bool) -> None:
    if not (found := toolbox.candidates(op.intent, code.tools)):
        raise fitting.missing(op)
    if len(found) > 1 and op.possibly_applied and not op.final:
        raise IncompatibleCode(
            "tool_ambiguous", f"Its step has called {op.intent}, and {len(found)} tools have that name."
        )
    # A finished write with no key is recognised by its arguments, so the step must be able to give them.
    if op.final and not (owed and op.intent.key is None):
        return
    arguments = blobs.unpack(op.intent.arguments if op.final else op.arguments, large)
    objections = [fitting.objection(tool, arguments, finished=op.final) for tool in found]
    if objections[0] and all(objections):
        raise fitting.mismatch(op, objections[0])


def _require_fields(code: AgentCode, state: bytes) -> None:
    def store_again(data: bytes) -> bytes:
        return code.state.exact(code.state.decode(data, "state"), "state")[0]

    try:
        dropped = dropped_fields(state, "state", store_again)
    except InvalidValue as error:
        raise IncompatibleCode("state_mismatch", f"It could not be stored again: {error}") from None
    if dropped:
        raise IncompatibleCode(
            FIELDS_DROPPED,
            f"The run would go on and lose the stored {', '.join(dropped)}, which its type no longer has."
            " Restore the name, or raise the agent's version and add a migration that renames or removes it.",
        )
