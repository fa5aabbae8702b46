import re
from pathlib import Path

import pytest

from support.world import run_python

SOAK = Path(__file__).with_name("run.py")

A_FAULTY_WORLD = """
import sys
from soak import run
apply, times = run.World.apply, {"0.0": int(sys.argv[1])}
run.World.apply = lambda self, what, key: [apply(self, what, key) for _ in range(times.get(what, 1))]
sys.exit(run.main(["--kills", "1", "--writes", "10"]))
"""

A_PLANTED_BUG = """
import sys
from perdure_storage.sqlite import forks, guard, presence
from soak import run
run.FUNERAL_SECONDS = 1
{}
sys.exit(run.main(["--kills", "200", "--writes", "4000"]))
"""

BUGS = {
    "a child keeps its parent's locks": (
        "forks.keep_from_children = lambda resource: None",
        "taken for alive",
    ),
    "a reader of the folder drops the only locks on the log": (
        "guard.Guard._hold_open = lambda self, database: database.drop()",
        "was removed, renamed or replaced|malformed|disk I/O|ended by itself|taken for dead",
    ),
    "an owner is known only by its file": (
        "presence.Presence._holds_its_byte = presence.Presence.lacks_file = lambda *_: False",
        "taken for dead",
    ),
}


def figures(process):
    return {name: int(figure) for name, figure in re.findall(r"^(\w+) +(\d+)", process.stdout, re.MULTILINE)}


def test_a_small_soak_repeats_and_loses_nothing():
    found = figures(run_python(SOAK, "--kills", 20, "--writes", 200))
    assert found.items() >= {"kills": 20, "writes": 200, "duplicates": 0, "losses": 0, "errors": 0}.items()
    assert all(found[accident] for accident in ("forks", "readings", "cleanings"))


def test_a_duplicate_or_a_loss_fails_it():
    assert figures(run_python("-c", A_FAULTY_WORLD, 2, expect=1))["duplicates"] == 1
    assert figures(run_python("-c", A_FAULTY_WORLD, 0, expect=1))["losses"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(("plant", "symptom"), BUGS.values(), ids=BUGS)
def test_it_finds(plant, symptom):
    assert re.search(symptom, run_python("-c", A_PLANTED_BUG.format(plant), expect=1).stderr)
