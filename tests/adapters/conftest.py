import os

import pytest

from adapters.provider import Provider
from adapters.workers import Workers
from support.world import World

os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def world(tmp_path):
    return World(tmp_path / "world")


@pytest.fixture(scope="session")
def fork_servers():
    """By driver. Each is started when it is first needed."""
    started = {}
    yield lambda driver: started.get(driver) or started.setdefault(driver, Workers(driver))
    for workers in started.values():
        workers.close()
