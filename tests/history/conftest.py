import pytest

from perdure.core import timing
from support.world import World


class Choosy(World):
    """Refuses what is in `refused`, and keeps a list of `reads`."""

    def __init__(self, path):
        super().__init__(path)
        self.refused, self.reads = set(), []

    def refuses(self, what):
        return what in self.refused


@pytest.fixture
def world(tmp_path):
    return Choosy(tmp_path / "world")


@pytest.fixture(autouse=True)
def quick_to_see_divergence(monkeypatch):
    monkeypatch.setattr(timing, "DIVERGENCE_SECONDS", 0.05)
