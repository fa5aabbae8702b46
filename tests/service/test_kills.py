"""What becomes of a killed worker's permits and keys."""

import pytest

from service import victim
from service.kit import nothing_is_held, rests, results
from service.victim import doomed, survivor
from support.runs import result, runtime_of
from support.world import KILLED, World, run_python


@pytest.fixture
def world(tmp_path):
    return World(tmp_path / "world")


async def test_a_reads_permit_comes_back_though_its_agent_has_no_worker(database, world):
    run_python(victim.__file__, database, world.path, "read", expect=KILLED)
    async with runtime_of(survivor, database=database, deps=world) as runtime:
        assert await result(await runtime.start(survivor.bind("read", "second"))) == "did second"
        async with runtime_of(doomed, database=database, deps=world):
            assert await result(await runtime.get("first")) == "did first"
        await nothing_is_held(runtime)


async def test_a_writes_permit_and_key_are_kept_until_its_outcome_is_known(database, world, clock):
    run_python(victim.__file__, database, world.path, "write", expect=KILLED)
    async with runtime_of(survivor, database=database, deps=world, clock=clock) as runtime:
        await rests(same := await runtime.start(survivor.bind("write", "first")), "once")
        await rests(other := await runtime.start(survivor.bind("write", "second")), "limit")
        await runtime._engine.store.reap()
        await runtime._engine._poller._permits.reassign()
        await rests(other, "limit")
        assert world.done() == ["first"]
        async with runtime_of(doomed, database=database, deps=world, clock=clock):
            assert await results([await runtime.get("first"), same]) == ["did first"] * 2
            clock.advance(30)
            assert await result(other) == "did second"
        await nothing_is_held(runtime)
    assert world.done() == ["first", "second"]
