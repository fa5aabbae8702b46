"""Three workers and a thousand runs, through a kill, a freeze with a lost session, and a server's crash."""

import asyncio
import contextlib
import json
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from perdure import Runtime, StorageError
from support.postgres import Cluster, end_session, query
from support.stores import eventually

pytestmark = pytest.mark.slow

WAVE = 250

# The server's own record of who committed, which the workers know nothing of.
AUDIT = [
    "CREATE TABLE public.audit (owner int8)",
    "CREATE FUNCTION public.audit() RETURNS trigger LANGUAGE plpgsql"
    " AS 'BEGIN INSERT INTO public.audit VALUES (OLD.owner); RETURN NULL; END'",
    "CREATE TRIGGER audit AFTER UPDATE OF seq ON runs FOR EACH ROW EXECUTE FUNCTION public.audit()",
]


class Fleet:
    def __init__(self, url, world, stack):
        self.url, self.world, self._stack = url, world, stack
        self.started = 0
        world.touch()

    def hire(self):
        command = [sys.executable, Path(__file__).with_name("fleet_worker.py"), self.url, self.world]
        worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._stack.enter_context(worker)
        self._stack.callback(worker.kill)
        assert worker.stdout.readline() == "ready\n"
        return worker

    async def ask(self, sql, *parameters):
        return await asyncio.to_thread(query, self.url, sql, *parameters)

    async def names(self):
        """Each worker's name as an owner, by its process id."""
        return {json.loads(body)["pid"]: owner for owner, body in await self.ask("SELECT * FROM workers")}

    async def start_wave(self, client, size=WAVE):
        ids = [f"order-{n}" for n in range(self.started, self.started + size)]
        self.started += size
        await asyncio.gather(*(client.start("order", {}, run_id=run_id) for run_id in ids))

    async def freeze_at_work(self, worker, client):
        """Stop it at a moment when it has both kinds of write in flight, and return its name."""
        owner = (await self.names())[worker.pid]
        writing = (
            "SELECT DISTINCT step FROM runs JOIN events e ON e.run = key AND e.seq = runs.seq"
            " WHERE owner = $1 AND kind = 'effect.started'"
        )

        async def caught():
            worker.send_signal(signal.SIGSTOP)
            if len(await self.ask(writing, owner)) < 2:
                worker.send_signal(signal.SIGCONT)
                if not await self.ask("SELECT FROM runs WHERE wake_at IS NOT NULL LIMIT 1"):
                    await self.start_wave(client, 50)  # On a busy machine the wave may be over by now.
                return None
            return owner

        return await eventually(caught)

    async def commits_by(self, owner):
        return (await self.ask("SELECT count(*) FROM public.audit WHERE owner = $1", owner))[0][0]

    async def none(self, where, *parameters):
        async def gone():
            await asyncio.sleep(0.1)
            return not await self.ask(f"SELECT FROM runs WHERE {where} LIMIT 1", *parameters)

        await eventually(gone, 120)

    def landed(self):
        return self.world.read_text().splitlines()


@pytest.mark.timeout(300)
async def test_every_run_ends_or_parks_and_no_write_lands_twice(tmp_path):
    with Cluster() as cluster, contextlib.ExitStack() as stack:
        fleet = Fleet(cluster.url, tmp_path / "world", stack)
        killed, frozen, steady = fleet.hire(), fleet.hire(), fleet.hire()
        first_names = await fleet.names()
        for statement in AUDIT:
            await fleet.ask(statement)

        async with Runtime(cluster.url) as client:
            await fleet.start_wave(client)
            await fleet.freeze_at_work(killed, client)
            killed.kill()
            replacement = fleet.hire()

            await fleet.start_wave(client)
            stale = await fleet.freeze_at_work(frozen, client)
            await asyncio.to_thread(end_session, cluster.url, stale)
            commits = await fleet.commits_by(stale)
            await fleet.none("owner = $1", stale)
            frozen.send_signal(signal.SIGCONT)

            await fleet.start_wave(client)
            await fleet.freeze_at_work(steady, client)
            await asyncio.to_thread(cluster.crash)
            steady.send_signal(signal.SIGCONT)
            with pytest.raises(StorageError):
                await client.start("order", {}, run_id="while-down")
            await asyncio.to_thread(cluster.start)

            await fleet.start_wave(client)
            await fleet.none("status NOT IN ('completed', 'needs_attention') OR owner IS NOT NULL")

            assert await fleet.commits_by(stale) == commits
            assert all([await fleet.commits_by(owner) for owner in first_names.values()])
            assert set(await fleet.names()) == {frozen.pid, steady.pid, replacement.pid}
            assert (await fleet.ask("SELECT count(DISTINCT run) FROM events WHERE kind = 'run.recovered'"))[
                0
            ][0] > 3

            # With the world's own records, an operator can settle each run that parked.
            for (run_id,) in await fleet.ask("SELECT id FROM runs WHERE status = 'needs_attention'"):
                run = await client.get(run_id)
                assert (await run.snapshot()).reason.code == "owner_may_live"
                unknown = (await run.effects())[-1]
                assert (unknown.tool, unknown.status) == ("ship", "unknown")
                if found := [receipt for receipt in fleet.landed() if receipt.startswith(f"{run_id} ship ")]:
                    await run.resolve(unknown.id, result=found[0])
                else:
                    await run.resolve(unknown.id, applied=False)

            runs = await asyncio.gather(*(client.get(f"order-{n}") for n in range(fleet.started)))
            results = await asyncio.gather(*(run.result(timeout=120) for run in runs))

        times = Counter(receipt.rpartition(" ")[0] for receipt in fleet.landed())
        assert (len(times), set(times.values())) == (2 * fleet.started, {1})
        assert sorted(receipt for receipts in results for receipt in receipts) == sorted(fleet.landed())
        gaps = "SELECT id FROM runs WHERE seq <> (SELECT count(*) FROM events WHERE run = key)"
        assert await fleet.ask(gaps) == []
