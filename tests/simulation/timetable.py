"""A schedule that ticks through the storm, and its invariant: one run for each tick that is not skipped."""

import asyncio
import json

import msgspec

from perdure.scheduling.runs import stamp
from simulation.programs import Action, Program, interpreter

EVERY = 1


class Timetable:
    def __init__(self, sim):
        self._sim = sim
        self._known = set()
        self._next_at = None

    async def keep(self, insist, storm_over):
        """Schedule it repeatedly, as start-ups do. In the calm, let it catch up, and delete it."""
        sim, random = self._sim, self._sim.random
        work = [Action("write", "tick.w"), Action("sleep", "tick.s", random.choice([0, 1.5]))]
        options = {
            "every": EVERY,
            "overlap": random.choice(["skip", "allow"]),
            "catch_up": random.randint(0, 3),
        }

        async def delete(runtime):
            for schedule in await runtime.schedules():
                await schedule.delete()

        while not storm_over.is_set():
            await insist(
                lambda runtime: runtime.schedule("tick", interpreter, Program("tick", [work]), **options)
            )
            await asyncio.sleep(random.uniform(0, 3))
        while self._next_at <= sim.loop.wall():
            await asyncio.sleep(0.1)
        await insist(delete)

    def check(self, db, rows):
        """After every transaction. `rows` are the runs' rows, by id."""
        if not (row := db.execute("SELECT * FROM schedules").fetchone()):
            return
        require, origin = self._sim.require, msgspec.json.decode(row["timing"])["origin"]
        runs = {run_id: run for run_id, run in rows.items() if run["schedule"]}
        require(row["next_at"] >= (self._next_at or 0), None, "the schedule has gone back to an earlier tick")
        self._next_at = row["next_at"]
        come = round((row["next_at"] - origin) / EVERY) - 1
        waiting = len(json.loads(row["backlog"] or "[]"))
        counted = f"{len(runs)} runs, {row['skipped']} skipped and {waiting} waiting"
        balanced = come == len(runs) + row["skipped"] + waiting
        require(balanced, None, f"the schedule has had {come} ticks, but has {counted}")
        for run_id in sorted(runs.keys() - self._known):
            self._known.add(run_id)
            self._sim.tally["tick"] += 1
            require(run_id <= f"tick@{stamp(row['next_at'] - EVERY)}", run_id, "its tick has not come")
            others = [other for other, run in runs.items() if other != run_id and run["ended_at"] is None]
            require(row["overlapping"] or not others, run_id, f"its tick overlaps {others}")
