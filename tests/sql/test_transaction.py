"""`@transaction` commits exactly once, on each database and each kind of engine."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from sqlalchemy import Connection, create_engine, event, text
from sqlalchemy.exc import IntegrityError, OperationalError
from sqlalchemy.orm import Session
from sqlalchemy.util import await_only

from perdure import Call, Retry, RunFailed, ToolFailed, current_call
from perdure.sql import transaction
from perdure_storage.keys import generate
from support.bookings import DRIVERS, INSERT, book_own_pid, booking, plain, shop_on
from support.programs import ROOT, run_python
from support.runs import PATIENCE, agent_of, idle, result, result_of, running, runtime_of

AT_ONCE = Retry(3, on=(), backoff=0)
"""Runs an unknown outcome again with no delay, and no failure again."""


@pytest.fixture(params=DRIVERS)
async def shop(request, tmp_path):
    async with shop_on(request.param, tmp_path) as shop:
        yield shop


@pytest.fixture
async def sqlite_shop(tmp_path):
    async with shop_on("sqlite+pysqlite", tmp_path) as shop:
        yield shop


def book_attempt(connection):
    attempt = current_call().attempt
    connection.execute(INSERT, {"cents": attempt})
    return attempt


def fail_after_booking(connection):
    book_attempt(connection)
    raise KeyError("no such order")


async def failure_of(agent):
    with pytest.raises(RunFailed) as failed:
        await result_of(agent)
    return failed.value.message


def killed(point, path, shop):
    """The id of a process that was killed at that point."""
    search = os.pathsep.join([str(ROOT / "tests"), *sys.path])
    process = run_python("-m", "support.bookings", path, shop.url, point, env={"PYTHONPATH": search})
    assert process.returncode == -signal.SIGKILL, process.stderr
    return int(process.stdout)


async def test_it_commits_and_its_result_is_cleared_by_the_time_that_the_runtime_has_closed(shop):
    assert await result_of(booking(shop.engine(), book_attempt)) == 1
    assert shop.booked == [1]
    assert shop.sql("SELECT state, run_id, result FROM perdure_transactions") == [("committed", None, None)]


async def test_many_first_calls_at_once_make_the_table_and_commit(shop):
    numbers = iter(range(8))
    order = booking(shop.engine(), lambda c: c.execute(INSERT, {"cents": next(numbers)}).rowcount)
    async with runtime_of(order) as runtime:
        runs = [await runtime.start(order, {}) for _ in range(8)]
        assert [await result(run) for run in runs] == [1] * 8
    assert shop.booked == list(range(8))


@pytest.mark.parametrize(
    "shop",
    [pytest.param(d, marks=pytest.mark.slow) if d in DRIVERS[1:3] else d for d in DRIVERS],
    indirect=True,
)
@pytest.mark.parametrize("point", ["before the commit", "after the commit"])
async def test_a_kill_on_either_side_of_the_commit_books_once(shop, path, point):
    victim = killed(point, path, shop)
    assert shop.booked == ([victim] if point == "after the commit" else [])
    booked = await result_of(booking(shop.engine(), book_own_pid), path)
    assert (shop.booked, booked == victim) == ([booked], point == "after the commit")
    assert shop.results == []


@pytest.mark.slow
async def test_results_that_crashes_left_are_cleared_unless_a_run_may_still_need_them(sqlite_shop, path):
    shop, elsewhere = sqlite_shop, path.with_name("other.db")
    killed("after the commit", elsewhere, shop)
    killed("before clearing", path, shop)
    shop.sql(
        "INSERT INTO perdure_transactions VALUES ('k', 'committed', 1, '2001-01-01 00:00:00', 'gone', x'31')"
    )
    assert len(shop.results) == 3
    order = booking(shop.engine(), book_attempt)
    async with runtime_of(order, database=path) as runtime:
        await result(await runtime.start(order, {}, run_id="later"))
    assert shop.results == [("run",)]
    assert await result_of(booking(shop.engine(), book_attempt), elsewhere) in shop.booked
    assert (len(shop.booked), shop.results) == (3, [])


async def test_a_call_whose_result_has_been_cleared_parks_and_does_not_book_again(sqlite_shop, path):
    victim = killed("after the commit", path, sqlite_shop)
    sqlite_shop.sql("UPDATE perdure_transactions SET result = NULL")
    async with running(booking(sqlite_shop.engine(), book_attempt, retry=AT_ONCE), path) as run:
        assert "its result has been cleared" in (await idle(run)).reason.message
    assert sqlite_shop.booked == [victim]


async def test_with_keys_the_stored_result_is_encrypted_and_outlives_a_rotation(
    sqlite_shop, path, monkeypatch
):
    old, new = generate(), generate()
    monkeypatch.setenv("PERDURE_KEYS", old)
    victim = killed("after the commit", path, sqlite_shop)
    [(stored,)] = sqlite_shop.sql("SELECT result FROM perdure_transactions")
    assert str(victim).encode() not in stored
    async with runtime_of(database=path, keys=[new, old]) as runtime:
        await runtime.rekey()
    assert await result_of(booking(sqlite_shop.engine(), book_own_pid), path, keys=[new]) == victim
    assert sqlite_shop.booked == [victim]


async def test_a_failure_is_rolled_back_with_its_ddl_and_savepoints_and_told_as_itself(shop):
    def body(connection):
        connection.execute(text("CREATE TABLE drafts (n INTEGER)"))
        with connection.begin_nested():
            book_attempt(connection)
        raise KeyError("no such order")

    assert "book failed with KeyError: 'no such order'" in await failure_of(booking(shop.engine(), body))
    assert shop.booked == []
    shop.sql("CREATE TABLE drafts (n INTEGER)")


async def test_a_retry_and_a_redrive_get_past_the_failures_before_them(shop):
    def body(connection):
        return (book_attempt if current_call().attempt == 3 else fail_after_booking)(connection)

    async with running(booking(shop.engine(), body, retry=Retry(2, on=KeyError, backoff=0))) as run:
        assert (await idle(run)).status == "failed"
        await run.redrive()
        assert (await run.result(), shop.booked) == (3, [3])


async def test_a_savepoint_and_a_session_work_inside_it(shop):
    def body(connection):
        with Session(connection) as session:
            session.execute(INSERT, {"cents": 1})
            session.commit()
        with pytest.raises(IntegrityError), connection.begin_nested():
            connection.execute(INSERT, {"cents": 1})
        return 1

    assert (await result_of(booking(shop.engine(), body)), shop.booked) == (1, [1])


def swallow_a_commit(connection):
    with pytest.raises(RuntimeError):
        connection.commit()


def go_on_after_a_rollback(connection):
    connection.rollback()
    connection.execute(INSERT, {"cents": 9})


@pytest.mark.parametrize(
    "misuse",
    [
        Connection.commit,
        Connection.rollback,
        swallow_a_commit,
        go_on_after_a_rollback,
        lambda connection: connection.exec_driver_sql("/* now */ Commit"),
    ],
)
async def test_ending_the_transaction_inside_the_function_is_refused(shop, misuse):
    def body(connection):
        book_attempt(connection)
        misuse(connection)
        return 1

    assert "must not commit or roll back" in await failure_of(booking(shop.engine(), body))
    assert (shop.booked, shop.sql("SELECT state FROM perdure_transactions")) == ([], [("failed",)])


async def test_a_commit_through_the_driver_is_neither_called_a_failure_nor_repeated(shop):
    def body(connection):
        book_attempt(connection)
        connection.connection.commit()
        raise KeyError

    async with running(booking(shop.engine(), body, retry=AT_ONCE)) as run:
        assert "committed through the driver" in (await idle(run)).reason.message
    assert shop.booked == [1]


async def test_a_result_that_cannot_be_stored_is_rolled_back(sqlite_shop):
    order = booking(sqlite_shop.engine(), lambda connection: str(book_attempt(connection)))
    assert "InvalidValue" in await failure_of(order)
    assert sqlite_shop.booked == []


async def test_a_connection_lost_in_the_function_is_no_failure(shop):
    def body(connection):
        if (attempt := book_attempt(connection)) == 1:
            connection.invalidate()
            raise ConnectionResetError
        return attempt

    assert (await result_of(booking(shop.engine(), body, retry=AT_ONCE)), shop.booked) == (2, [2])


@pytest.mark.parametrize("landed", [True, False])
async def test_an_error_at_the_commit_is_no_failure_whatever_not_applied_says(shop, landed, monkeypatch):
    engine = shop.engine()
    commit, errors = engine.dialect.do_commit, [OperationalError("COMMIT", None, OSError("reset"))]

    def unanswered(connection):
        if not (connection.info.get("booked") and errors):
            return commit(connection)
        if landed:
            commit(connection)
        raise errors.pop()

    def body(connection):
        connection.info["booked"] = True
        return book_attempt(connection)

    monkeypatch.setattr(engine.dialect, "do_commit", unanswered)
    booked = await result_of(booking(engine, body, retry=AT_ONCE, not_applied=lambda error: True))
    assert shop.booked == [booked] == [1 if landed else 2]


class Straggler:
    """A first attempt that the run has given up for lost, and that goes on all the same.

    The runtime's own first attempt raises before it connects. Its twin, with the same `Call`, runs on
    an engine of its own, as it would in a worker that has been taken for dead.
    """

    def __init__(self, shop, body, *, late_body=book_attempt):
        self.engine, self._late_engine = shop.engine(), shop.engine()
        self._twin = self._tool(self._late_engine, late_body)
        self.go, self.late = asyncio.Event(), None
        loop = asyncio.get_running_loop()

        def engine_of(deps):
            if not self.late and (call := current_call()).attempt == 1:
                loop.call_soon_threadsafe(self._start, call)
                raise TimeoutError
            return self.engine

        tool = self._tool(self.engine, body, engine_of)

        async def order(ctx):
            try:
                return await tool()
            except ToolFailed as error:
                return error.type

        self.order = agent_of(order)

    @staticmethod
    def _tool(engine, body, pick=None):
        async def book_async(connection) -> int:
            return await connection.run_sync(body)

        def book(connection) -> int:
            return body(connection)

        return transaction(pick or engine, retry=AT_ONCE)(book if plain(engine) is engine else book_async)

    def _start(self, call):
        async def late():
            await self.go.wait()
            function = self._twin._code.function  # It inherits `current_call` from the first attempt.
            return await (function(call, {}) if function.is_async else asyncio.to_thread(function, call, {}))

        self.late = asyncio.create_task(late())


def wait_for(event_, connection):
    """From a transaction's body, on either kind of engine."""
    if connection.dialect.is_async:
        assert await_only(asyncio.to_thread(event_.wait, PATIENCE))
    else:
        assert event_.wait(PATIENCE)


async def test_a_late_first_attempt_cannot_commit_after_the_step_was_told_of_a_failure(shop):
    straggler = Straggler(shop, fail_after_booking)
    assert await result_of(straggler.order) == "KeyError"
    straggler.go.set()
    with pytest.raises(Exception, match="Attempt 2 has been recorded as failed"):
        await straggler.late
    assert shop.booked == []


async def test_a_late_first_attempt_cannot_commit_after_the_second_has(shop):
    straggler = Straggler(shop, book_attempt)
    assert await result_of(straggler.order) == 2
    straggler.go.set()
    with pytest.raises(Exception, match="It has committed"):
        await straggler.late
    assert shop.booked == [2]


async def test_a_second_attempt_waits_for_the_first_and_takes_its_result(shop):
    holding, arrived = threading.Event(), threading.Event()

    def hold(connection):
        holding.set()
        wait_for(arrived, connection)
        return book_attempt(connection)

    straggler = Straggler(shop, book_attempt, late_body=hold)
    straggler.go.set()
    event.listen(plain(straggler.engine), "engine_connect", lambda c: wait_for(holding, c))

    @event.listens_for(plain(straggler.engine), "before_cursor_execute")
    def arriving(_connection, _cursor, statement, *_):
        if statement.startswith(("INSERT", "DELETE")):
            arrived.set()

    assert (await result_of(straggler.order), await straggler.late, shop.booked) == (1, 1, [1])


async def test_a_first_attempt_that_commits_just_as_the_second_fails_stands(shop):
    committed = threading.Event()

    def fail_and_let_the_first_in(connection):
        @event.listens_for(connection, "before_cursor_execute")
        def fencing(*_):
            loop.call_soon_threadsafe(let_in)
            wait_for(committed, connection)

        raise KeyError

    def let_in():
        straggler.go.set()
        straggler.late.add_done_callback(lambda _: committed.set())

    loop, straggler = asyncio.get_running_loop(), Straggler(shop, fail_and_let_the_first_in)
    assert (await result_of(straggler.order), shop.booked) == (1, [1])


async def test_autocommit_is_refused_when_it_is_defined(shop):
    for engine in (
        shop.engine(isolation_level="AUTOCOMMIT"),
        shop.engine().execution_options(isolation_level="AUTOCOMMIT"),
    ):
        with pytest.raises(ValueError, match="autocommit"):
            booking(engine, book_attempt)


async def test_autocommit_on_the_driver_parks_the_run_with_nothing_booked(shop):
    engine = shop.engine()

    @event.listens_for(plain(engine), "checkout")
    def switch_on(driver, *_):
        engine.dialect.set_isolation_level(driver, "AUTOCOMMIT")

    async with running(booking(engine, book_attempt, retry=AT_ONCE)) as run:
        assert "autocommit" in (await idle(run)).reason.message
    assert shop.booked == shop.sql("SELECT state FROM perdure_transactions") == []


async def test_a_sqlite_engine_that_sends_its_own_begin_is_not_taken_for_autocommit(sqlite_shop):
    engine = sqlite_shop.engine(connect_args={"isolation_level": None})
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    await failure_of(booking(engine, fail_after_booking))
    assert sqlite_shop.booked == []
    assert (await result_of(booking(engine, book_attempt)), sqlite_shop.booked) == (1, [1])


async def test_it_is_a_tool_without_the_connection_and_takes_its_engine_from_deps(sqlite_shop):
    moment = datetime

    @transaction(lambda deps: deps.engine, name="enter", approval=lambda cents: cents > 5, version=2)
    def book(connection: Connection, call: Call, cents: int) -> "moment":
        """Books it."""
        connection.execute(INSERT, {"cents": cents * call.attempt})
        return moment(2030, 1, 1, tzinfo=UTC)

    async def order(ctx):
        return (await book(7)).year

    assert (book.name, book.__doc__, list(book.schema["properties"])) == ("enter", "Books it.", ["cents"])
    async with running(order, deps=SimpleNamespace(engine=sqlite_shop.engine())) as run:
        await idle(run)
        [request] = await run.pending()
        await run.approve(request.id, arguments={"cents": 6})
        assert await run.result() == 2030
    with sqlite_shop.engine().begin() as connection:
        book.function(connection, SimpleNamespace(attempt=1), 8)
    assert (sqlite_shop.booked, sqlite_shop.results) == ([6, 8], [])


def test_mistakes_are_refused_with_the_remedy(path):
    engine = create_engine(f"sqlite:///{path}")

    async def book(connection, cents): ...

    with pytest.raises(TypeError, match="no effect="):
        transaction(engine, effect="write")
    with pytest.raises(TypeError, match="colour"):
        transaction(engine, colour="red")
    for wrong in ("sqlite://", book):
        with pytest.raises(TypeError, match="Engine or AsyncEngine"):
            transaction(wrong)
    with pytest.raises(TypeError, match="needs an AsyncEngine"):
        transaction(engine)(book)
    with pytest.raises(TypeError, match="must be the connection"):
        transaction(engine)(lambda: None)
    with pytest.raises(ValueError, match="Use a file"):
        transaction(create_engine("sqlite://"))(lambda connection: None)


TYPED = """
from typing import assert_type
from sqlalchemy import Connection, Engine
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine
from perdure import Call
from perdure.sql import transaction

engine: Engine
async_engine: AsyncEngine

@transaction(engine, timeout=5)
def book(connection: Connection, cents: int) -> int: return cents

@transaction(async_engine)
async def note(connection: AsyncConnection, call: Call[int], text: str) -> str: return text

@transaction(lambda deps: deps.engine)
async def either(connection: AsyncConnection, cents: int) -> int: return cents

@transaction(async_engine)  # type: ignore[arg-type]
def mismatched(connection: Connection) -> None: ...

async def main(connection: Connection) -> None:
    assert_type(await book(1), int)
    assert_type(await note("a"), str)
    assert_type(await either(cents=1), int)
    await book("one")  # type: ignore[arg-type]
    await book(connection, 1)  # type: ignore[arg-type, call-arg]
"""


@pytest.mark.slow
def test_a_type_checker_leaves_out_the_connection(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", tmp_path / "typed.py"]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
