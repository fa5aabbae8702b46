"""The run that a schedule starts."""

from datetime import UTC, datetime

import msgspec
from msgspec import Raw, Struct

from perdure.agents.registry import Registry
from perdure.core import events as e
from perdure.stored import creation
from perdure.values.document import document
from perdure_storage.records import Allowance, NewRun, ScheduleRow

TAG, TIME_TAG = "schedule", "scheduled_at"


class Template(Struct, frozen=True):
    """A schedule's body. Its state is of that `version` of the agent, and migrates as any run's does."""

    version: int
    step: str
    state: Raw
    budget: Allowance | None = None
    allowed_seconds: float | None = None
    """The budget's deadline, if that is a duration."""


def stamp(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}"


def new_run(
    row: ScheduleRow, registry: Registry, tick: float, now: float, run_id: str | None = None
) -> NewRun:
    template = msgspec.json.decode(row.body, type=Template)
    budget, code = template.budget, registry.exact(row.agent, template.version)
    if budget and template.allowed_seconds is not None:
        # Not from `tick`: a run that catches up would be out of time before it began.
        budget = msgspec.structs.replace(budget, deadline=now + template.allowed_seconds)
    created = e.RunCreated(
        "", row.agent, template.version, code.first_step if code else template.step, budget
    )
    run_id = run_id or f"{row.id}@{stamp(tick)}"
    new, _ = creation.first_commit(run_id, created, document(bytes(template.state)), now)
    tags = creation.checked_tags(msgspec.json.decode(row.tags, type=dict[str, str]))
    new.tags = tags | {TAG: row.id, TIME_TAG: stamp(tick)}
    new.fingerprint = created.uid
    return new
