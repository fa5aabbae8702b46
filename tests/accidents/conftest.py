import pytest

from perdure.core import timing
from support.postgres import fresh_database
from support.world import World


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def database(request, path):
    """As everywhere, but these are so many that PostgreSQL's turn is left to the slow tests."""
    if request.param == "sqlite":
        yield str(path)
    else:
        with fresh_database() as url:
            yield url


@pytest.fixture
def world(tmp_path):
    return World(tmp_path / "world")


@pytest.fixture(autouse=True)
def quick_to_see_divergence(monkeypatch):
    monkeypatch.setattr(timing, "DIVERGENCE_SECONDS", 0.1)
