"""A new run from another's checkpoint."""

import uuid
from collections.abc import Mapping
from typing import Literal

from perdure.agents.registry import IncompatibleCode, Registry
from perdure.core import events as e
from perdure.core.state import Origin
from perdure.engine.engine import Engine
from perdure.errors import Conflict, InvalidValue
from perdure.stored import checkpoints, creation, reading
from perdure.stored.ledger import Ledger, Mark
from perdure.values import notes
from perdure.values.digest import digest
from perdure.values.document import document
from perdure.values.text import checked_name, remark


async def fork(
    engine: Engine,
    original_id: str,
    checkpoint_id: int,
    state: object,
    run_id: str | None,
    effects: Literal["reuse", "repeat"],
    by: str | None,
) -> str:
    if effects not in ("reuse", "repeat"):
        raise InvalidValue(f'effects= is "reuse" or "repeat", not {effects!r}.')
    run_id = uuid.uuid4().hex if run_id is None else checked_name(run_id, "A run's id")
    row, _ = await reading.load(engine.store, original_id)
    ledger = await Ledger.read(engine.store, original_id)
    mark = ledger.checkpoint(checkpoint_id)
    ledger.require_certain("fork")
    if ledger.run.rollback and effects == "reuse":
        raise Conflict(
            f"Cannot fork run {original_id!r} during its rollback: the fork would count on writes that are"
            " about to be undone. Let the rollback finish first."
        )
    fields = await checkpoints.fields(engine.store, original_id, mark.base, mark.id)
    if "state" not in fields:
        raise Conflict(f"Cannot fork run {original_id!r}: its payloads have been pruned. Start a new run.")
    version, step, data = _start(engine.registry, row.agent, mark, bytes(fields.pop("state")), state)
    origin = Origin(original_id, mark.id, reuse=effects == "reuse")
    created = e.RunCreated(
        "", row.agent, version, step, ledger.run.budget, origin=origin, by=remark(by), logs=mark.logs
    )
    new, run = creation.first_commit(run_id, created, document(data, fields), engine.clock.now())
    new.origin, new.logs, new.tags = original_id, mark.logs, row.tags
    new.fingerprint = digest([original_id, mark.id, effects, notes.detach(data)[0]])
    await engine.create(new, run, None, reuse=False)
    return run_id


def _start(
    registry: Registry, agent: str, mark: Mark, stored: bytes, state: object
) -> tuple[int, str, bytes]:
    """The fork's version, step and state. A dict is of the checkpoint's version, as `state_at` gives it."""
    if state is None:
        return mark.version, mark.next, stored
    code = registry.code_for(agent, mark.version)
    if code is None or (code.version != mark.version and isinstance(state, Mapping)):
        return mark.version, mark.next, notes.carried(stored, creation.plain_state(state))
    # A state of a newer version's type must not be migrated again.
    try:
        step = (
            mark.next
            if code.version == mark.version
            else registry.fit(agent, mark.version, mark.next, stored).step
        )
    except IncompatibleCode as error:
        raise Conflict(
            f"Cannot fork with a state of version {code.version}. {error.reason.message}"
        ) from None
    if isinstance(state, Mapping):
        edited = notes.carried(stored, creation.plain_state(state))
        return code.version, step, code.state.accept(edited, "state")[0]
    return code.version, step, creation.checked_state(code, state)[0]
