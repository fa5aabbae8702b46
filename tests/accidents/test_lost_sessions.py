"""On PostgreSQL a worker can lose its runs and live, with a write still going on in one of its threads."""

import asyncio
import contextlib
import threading

import pytest

from perdure import Call, NotApplied, tool
from support.postgres import end_session, fresh_database, query
from support.runs import PATIENCE, agent_of, kinds, result, runtime_of
from support.stores import eventually

pytestmark = pytest.mark.slow

TIMEOUT = 60


class Bank:
    """Holds the first attempt until it is let through. Then that gives `answer`, or raises it."""

    def __init__(self, answer):
        self.answer, self.landed = answer, []
        self.reached, self.let_through = threading.Event(), threading.Event()


@tool(timeout=TIMEOUT, settle=0)
def slow_transfer(call: Call) -> str:
    bank = call.deps
    if call.attempt == 1:
        bank.reached.set()
        assert bank.let_through.wait(PATIENCE)
        if isinstance(bank.answer, Exception):
            raise bank.answer
    bank.landed.append(call.attempt)
    return bank.answer if call.attempt == 1 else "sent again"


@slow_transfer.reconcile
async def find_nothing(call: Call) -> str:
    raise NotApplied


payer = agent_of(lambda ctx: ctx.call(slow_transfer))


@pytest.fixture
def url():
    with fresh_database() as url:
        yield url


@pytest.fixture(params=["one worker", "two workers"])
def lost(request, url, clock):
    """A run whose write is held in a thread, long after the session of that thread's worker has ended."""

    @contextlib.asynccontextmanager
    async def lost(bank):
        async with contextlib.AsyncExitStack() as stack:

            async def enter(*agents):
                runtime = runtime_of(*agents, database=url, deps=bank, clock=clock)
                return await stack.enter_async_context(runtime)

            first, client = await enter(payer), await enter()
            await first.start(payer, {}, run_id="run")
            await asyncio.to_thread(bank.reached.wait, PATIENCE)
            if request.param == "two workers":
                await enter(payer)
            stack.callback(bank.let_through.set)
            end_session(url, query(url, "SELECT owner FROM runs")[0][0])
            run = await client.get("run")

            async def parked():
                return (await run.snapshot()).reason

            assert (await eventually(parked)).code == "owner_may_live"
            clock.advance(10 * TIMEOUT)
            yield run

    return lost


@pytest.mark.parametrize("answer", ["receipt", "long " * 9000], ids=["short", "long"])
async def test_the_write_is_not_sent_again_and_its_late_result_is_recorded(lost, answer):
    async with lost(bank := Bank(answer)) as run:
        bank.let_through.set()
        assert (await result(run), bank.landed) == (answer, [1])
        assert (await kinds(run)).count("effect.started") == 1


async def test_after_a_late_error_the_write_is_reconciled_and_sent_again(lost):
    async with lost(bank := Bank(ConnectionError())) as run:
        bank.let_through.set()
        assert (await result(run), bank.landed) == ("sent again", [2])


async def test_a_late_result_does_not_replace_what_a_person_has_said(lost, url):
    async with lost(bank := Bank("receipt")) as run:
        [effect] = await run.effects()
        await run.resolve(effect.id, result="by hand")
        await result(run)
        [(letters,)] = query(url, "SELECT posted FROM runs")
        bank.let_through.set()

        async def heard():
            return query(url, "SELECT FROM runs WHERE read > $1", letters)

        await eventually(heard)
        assert [effect.result for effect in await run.effects()] == ["by hand"]
