import asyncio
import gc
import logging
import os
import signal
import sys
from collections import Counter

import pytest

from perdure.agents import toolbox
from perdure_actors import ManualClock
from support.postgres import fresh_database
from support.released import COMMIT, Release
from support.stores import opened

os.environ.pop("PERDURE_KEYS", None)
os.environ.setdefault("PYDANTIC_AI_NO_BANNER", "1")
os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")
# A job in the background starts with Ctrl-C ignored, and would pass that on to the programs that tests stop.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture
def path(tmp_path):
    """A SQLite file that does not exist yet."""
    return tmp_path / "runs.db"


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def database(request, path):
    """What to give `Runtime`, once for each store."""
    if request.param == "sqlite":
        yield str(path)
    else:
        with fresh_database() as url:
            yield url


@pytest.fixture
async def store(database):
    async with opened(database) as store:
        yield store


@pytest.fixture
async def other(database, store):
    """A second owner on the same database."""
    async with opened(database) as other:
        yield other


@pytest.fixture(scope="session")
def _unpacked_release(tmp_path_factory):
    return Release.unpack(tmp_path_factory.mktemp("release"))


@pytest.fixture
def released(request, _unpacked_release):
    """Runs programs on the released code."""
    if _unpacked_release is None:
        request.node.add_marker(pytest.mark.may_skip)
        pytest.skip(f"needs git's history as far back as {COMMIT}")
    return _unpacked_release


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture(autouse=True)
def own_tools():
    """Tools are found by name in the whole process, so forget those that a test made for itself."""
    before = {code for codes in toolbox._alive.values() for code in codes}
    counts = toolbox._ever.copy()
    yield
    for codes in toolbox._alive.values():
        for code in set(codes) - before:
            if code.place.partition(":")[0] in sys.modules and code.place not in {c.place for c in before}:
                counts.update([code.name, f"{code.name} {code.place}"])  # From a module that stays imported.
            else:
                codes.discard(code)
    toolbox._ever.clear()
    toolbox._ever.update(counts)
    for name in [name for name, codes in toolbox._alive.items() if not codes]:
        del toolbox._alive[name]


@pytest.fixture(autouse=True)
def no_errors_logged(request):
    """An error in the runtime's own log is a fault of ours, even if a restart hid it from the test."""
    errors = []
    handler = logging.Handler(logging.ERROR)
    handler.emit = errors.append
    loggers = [logging.getLogger("perdure"), logging.getLogger(asyncio.__name__)]
    for logger in loggers:
        logger.addHandler(handler)
    yield
    for logger in loggers:
        logger.removeHandler(handler)
    if not request.node.get_closest_marker("logs_errors"):
        assert not errors, "\n".join(logging.Formatter().format(record) for record in errors)


def _forbidden_skips(reporter):
    """CI installs all that the tests need, so there a skip means that something went untested."""
    if not (reporter and os.environ.get("PERDURE_TEST_NO_SKIPS")):
        return []
    return [report for report in reporter.stats.get("skipped", ()) if "may_skip" not in report.keywords]


def pytest_sessionfinish(session):
    if _forbidden_skips(session.config.pluginmanager.get_plugin("terminalreporter")):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter):
    """One line for all that was skipped, below the list of failures. `-rs` lists each place."""
    yield
    skipped = terminalreporter.stats.get("skipped", ())
    if reasons := Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped):
        groups = "; ".join(f"{count} ({reason})" for reason, count in reasons.most_common())
        terminalreporter.write_line(f"Skipped: {groups}", yellow=True)
    if forbidden := _forbidden_skips(terminalreporter):
        terminalreporter.write_line(
            f"PERDURE_TEST_NO_SKIPS forbids {len(forbidden)} of these skips, such as {forbidden[0].nodeid}",
            red=True,
        )


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make a great many objects that last. Keep them out of the garbage collector's way."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keeps `make test` short: whole folders that need a server, or many processes, are slow."""
    for item in items:
        if item.path.parent.name in ("postgres", "kills") or item.path.name == "test_demo.py":
            item.add_marker(pytest.mark.slow)
