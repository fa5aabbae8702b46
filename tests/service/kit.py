"""Ways to watch runs that share limits, queues and keys."""

import asyncio

from support.runs import PATIENCE
from support.stores import eventually


async def rests(run, code):
    """Wait until the run is on disk, with no owner and nothing to read, for this reason."""

    async def there():
        [row] = await run._engine.store.rows([run.id])
        return row.reason == code and row.owner is None and row.posted == row.read and row.message

    try:
        return await eventually(there, PATIENCE)
    except TimeoutError:
        raise AssertionError(f"It does not rest for {code!r}: {await run.snapshot()}") from None


async def grows(items, count):
    async def there():
        return len(items) >= count

    await eventually(there, PATIENCE)


async def results(runs):
    return [await run.result(PATIENCE) for run in runs]


async def stored(runtime, sql):
    return [tuple(row) for row in await runtime._engine.store._read(lambda db: db.rows(sql))]


async def nothing_is_held(runtime):
    """Wait until no run has a permit or waits for one, or for a key."""

    async def there():
        sql = "SELECT run FROM permits WHERE run IS NOT NULL UNION SELECT run FROM once_waiters"
        return not await stored(runtime, sql)

    await eventually(there, PATIENCE)


class Desk:
    """A provider that notes its calls, and keeps those that are named in `hold` until they are let go."""

    def __init__(self, *hold):
        self.calls, self.inside, self.most = [], 0, 0
        self._held = {name: asyncio.Event() for name in hold}

    async def serve(self, name):
        self.calls.append(name)
        self.inside += 1
        self.most = max(self.most, self.inside)
        try:
            await (self._held[name].wait() if name in self._held else asyncio.sleep(0))
        finally:
            self.inside -= 1
        return name

    def let_go(self, name):
        self._held[name].set()
