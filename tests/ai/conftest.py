import pytest

from support.provider import Provider
from support.world import World


@pytest.fixture
def world(tmp_path):
    return World(tmp_path / "world")


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider
