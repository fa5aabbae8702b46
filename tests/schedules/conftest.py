import pytest

from perdure_actors import ManualClock
from schedules.kit import START, job
from support.runs import runtime_of


@pytest.fixture
def clock():
    return ManualClock(START)


@pytest.fixture
def worker(database, clock):
    """Makes a runtime on the test's database and clock. By default it executes `job`."""
    return lambda *agents, **options: runtime_of(*agents or [job], database=database, clock=clock, **options)


@pytest.fixture
async def client(database, clock):
    async with runtime_of(database=database, clock=clock) as runtime:
        yield runtime
