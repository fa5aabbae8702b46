"""Fixtures for pytest. They are not async, so they work with any plugin that runs async tests."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from perdure.agents.agent import Agent
from perdure.runtime import Runtime
from perdure_actors import ManualClock


@pytest.fixture
def perdure_clock() -> ManualClock:
    """A clock that moves only with `advance()`."""
    return ManualClock()


@pytest.fixture
def perdure_runtime(tmp_path: Path, perdure_clock: ManualClock) -> Callable[..., Runtime]:
    """Makes runtimes: `async with perdure_runtime(*agents, **options) as runtime:`.

    All those of one test share a database file and `perdure_clock`.
    """

    def runtime(*agents: Agent[Any, Any], **options: Any) -> Runtime:
        defaults: dict[str, Any] = {"clock": perdure_clock, "durability": "process", "shutdown_grace": 0}
        return Runtime(tmp_path / "perdure.db", agents=agents, **defaults | options)

    return runtime
