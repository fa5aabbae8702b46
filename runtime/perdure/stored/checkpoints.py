"""A run's checkpoints, its state at any of them, and the difference between two."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from perdure.agents.registry import Registry
from perdure.core import events as e
from perdure.errors import InvalidValue, NotFound
from perdure.stored import reading
from perdure.stored.ledger import Ledger, no_checkpoint
from perdure.values import notes
from perdure.values.document import split
from perdure.views import moment
from perdure_storage.store import Store


class Checkpoint(Struct, frozen=True):
    """A point in a run's history at which its state was stored. `run.checkpoints()` lists them."""

    id: int
    parent_id: int | None
    step: str | None
    """The step whose visit it ended. None for the input, a migration and a rollback."""
    next_step: str | None
    """None if the step ended the run."""
    schema_version: int
    """The version of the agent whose state it holds."""
    effect_ids: list[str]
    kind: str
    """The kind of the event that holds it."""
    at: datetime


class Change(Struct, frozen=True):
    """One difference between two checkpoints, at a path such as `state.items[2].price`."""

    path: str
    kind: Literal["added", "removed", "changed"]
    before: Any = None
    after: Any = None


async def checkpoints(store: Store, run_id: str) -> list[Checkpoint]:
    return listed(await Ledger.read(store, run_id))


def listed(ledger: Ledger) -> list[Checkpoint]:
    return [
        Checkpoint(
            m.id,
            m.parent,
            m.step,
            None if m.final else m.next,
            m.version,
            list(m.effects),
            m.kind,
            moment(m.at),
        )
        for m in ledger.checkpoints.values()
    ]


async def fields_at(store: Store, run_id: str, checkpoint_id: int) -> dict[str, Raw]:
    """The state and the other draft fields at a checkpoint."""
    valid = type(checkpoint_id) is int and 0 < checkpoint_id < 2**62
    rows = await store.events(run_id, checkpoint_id - 1, checkpoint_id, e.CHECKPOINT_KINDS) if valid else []
    if not rows:
        await reading.load(store, run_id)
        raise no_checkpoint(run_id, checkpoint_id)
    event = e.decode(rows[0].kind, rows[0].body)
    assert isinstance(event, e.Checkpoint)
    return await fields(store, run_id, event.base or checkpoint_id, checkpoint_id)


async def fields(store: Store, run_id: str, base: int, checkpoint: int) -> dict[str, Raw]:
    stored, _ = await reading.document(store, run_id, base, checkpoint)
    try:
        return {} if stored == reading.PRUNED else split(stored)
    except msgspec.DecodeError as error:
        raise reading.Damaged(run_id, error) from error


async def state_at(store: Store, registry: Registry, run_id: str, checkpoint_id: int) -> Any:
    state = (await _unpruned(store, run_id, checkpoint_id))["state"]
    # The version at a checkpoint is the run's own, unless a migration or a rollback has changed it since.
    row, _ = await reading.load(store, run_id)
    moved = await store.events(run_id, checkpoint_id, None, (e.RunMigrated.kind, e.RollbackCompleted.kind), 1)
    version = (await Ledger.read(store, run_id)).checkpoints[checkpoint_id].version if moved else row.version
    return typed_state(registry, row.agent, version, state)


async def _unpruned(store: Store, run_id: str, checkpoint_id: int) -> dict[str, Raw]:
    if not (found := await fields_at(store, run_id, checkpoint_id)):
        raise NotFound(f"The payloads of run {run_id!r} have been pruned, and its states with them.")
    return found


def typed_state(registry: Registry, agent: str, version: int, state: Raw) -> Any:
    """The state in its type if this process has that, and as plain data if not."""
    try:
        if code := registry.exact(agent, version):
            return code.state.decode(state, "state")
    except InvalidValue:
        pass
    return notes.read(state)


async def diff(store: Store, run_id: str, before: int, after: int) -> list[Change]:
    old, new = [notes.read(e.encode(await _unpruned(store, run_id, id_))) for id_ in (before, after)]
    return list(changes(old, new))


def changes(before: Any, after: Any, path: str = "") -> Iterator[Change]:
    if isinstance(before, list) and isinstance(after, list):
        old, new = ({f"{path}[{index}]": item for index, item in enumerate(side)} for side in (before, after))
    elif isinstance(before, dict) and isinstance(after, dict):
        old, new = ({_child(path, key): item for key, item in side.items()} for side in (before, after))
    else:
        if before != after or isinstance(before, bool) != isinstance(after, bool):
            yield Change(path, "changed", before, after)
        return
    for where, item in old.items():
        yield from changes(item, new[where], where) if where in new else [Change(where, "removed", item)]
    yield from (Change(where, "added", None, item) for where, item in new.items() if where not in old)


def _child(path: str, key: str) -> str:
    return f"{path}.{key}".lstrip(".") if key.isidentifier() else f"{path}[{key!r}]"
