"""Defining, listing and steering schedules."""

import os
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec

from perdure.agents.agent import Agent
from perdure.bounds import MAX_NAME_BYTES
from perdure.client import starting
from perdure.engine.engine import Engine
from perdure.errors import Conflict, InvalidValue, NotFound
from perdure.scheduling import rules, runs
from perdure.scheduling.timing import Timing
from perdure.stored import creation
from perdure.values.text import checked_name
from perdure.working.budget import Budget, allowance
from perdure_storage.errors import Exists
from perdure_storage.records import Revision, ScheduleRow

MAX_ID_BYTES = MAX_NAME_BYTES - 32
"""Leaves room for the rest of a run's id."""

DAMAGED = "Its stored definition cannot be used. Schedule it again, or delete it."


async def define(
    engine: Engine,
    schedule_id: str,
    agent: Agent[Any, Any] | str,
    state: object,
    timing: Timing,
    overlap: str,
    budget: Budget | None,
    tags: creation.Tags | None,
) -> ScheduleRow:
    schedule_id, tags = checked_name(schedule_id, "A schedule's id"), creation.checked_tags(tags)
    if len(schedule_id.encode()) > MAX_ID_BYTES:
        raise InvalidValue(f"A schedule's id may take {MAX_ID_BYTES} bytes at most. Shorten it, or hash it.")
    if overlap not in ("skip", "allow"):
        raise InvalidValue(f'overlap= is "skip" or "allow", not {overlap!r}.')
    for name in sorted(tags.keys() & {runs.TAG, runs.TIME_TAG}):
        raise InvalidValue(f"A schedule gives its runs the tag {name!r} itself. Use another name.")
    seed = creation.seed(engine.registry, agent, state)
    if engine.registry.newest and not seed.code:
        await starting.require_worker(engine, seed.agent)
    created, limits = creation.first_event(seed), allowance(budget, 0.0)
    duration = limits.deadline if limits and budget and not isinstance(budget.deadline, datetime) else None
    template = runs.Template(created.version, created.step, msgspec.Raw(seed.data), limits, duration)
    now, encode = engine.clock.now(), msgspec.json.encode
    first = timing.after(timing.origin)
    new = ScheduleRow(
        schedule_id,
        seed.agent,
        encode(timing),
        encode(tags),
        encode(template),
        overlap == "allow",
        first,
        first,
    )
    return await _store(engine, schedule_id, lambda old: Revision(rules.define(old, new, timing, now)))


async def pause(engine: Engine, schedule_id: str) -> ScheduleRow:
    return await _change(engine, schedule_id, lambda row: Revision(rules.pause(row)))


async def resume(engine: Engine, schedule_id: str) -> ScheduleRow:
    def resumed(row: ScheduleRow) -> Revision:
        timing = msgspec.json.decode(row.timing, type=Timing)
        return Revision(rules.resume(row, timing, engine.clock.now()))

    return await _change(engine, schedule_id, resumed)


async def run_now(engine: Engine, schedule_id: str, run_id: str | None) -> str:
    now = engine.clock.now()
    if run_id is None:  # Never a tick's own id, which would take that tick's place.
        run_id = f"{schedule_id}@{runs.stamp(now)}-{os.urandom(4).hex()}"
    id_ = checked_name(run_id, "A run's id")
    try:
        await _change(
            engine,
            schedule_id,
            lambda row: Revision(row, [runs.new_run(row, engine.registry, now, now, id_)]),
        )
    except Exists:
        raise Conflict(
            f"Run {id_!r} exists, and is not of schedule {schedule_id!r}. Use another id."
        ) from None
    return id_


async def delete(engine: Engine, schedule_id: str) -> None:
    await engine.shielded(engine.store.delete_schedule(schedule_id))


async def _change(engine: Engine, schedule_id: str, change: Callable[[ScheduleRow], Revision]) -> ScheduleRow:
    def existing(row: ScheduleRow | None) -> Revision:
        if row is None:
            raise NotFound(f"There is no schedule {schedule_id!r}. It has been deleted.")
        try:
            return change(row)
        except (msgspec.DecodeError, TypeError):
            raise Conflict(f"Schedule {schedule_id!r} is damaged. {DAMAGED}") from None

    return await _store(engine, schedule_id, existing)


async def _store(
    engine: Engine, schedule_id: str, change: Callable[[ScheduleRow | None], Revision]
) -> ScheduleRow:
    async def write() -> ScheduleRow:
        began = time.perf_counter()
        row, started = await engine.store.revise_schedule(schedule_id, change)
        for run in started:
            engine.feed.publish(run.id, run.commit, time.perf_counter() - began)
            engine.wakeup.wake(inbox=True)
        engine.wakeup.schedules.set()
        return row

    return await engine.shielded(write())
