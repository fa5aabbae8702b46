"""The release's own examples and manual, unchanged, pass the release's tests of them on today's code."""

import os
import shutil

import pytest

from support.programs import ROOT, output_of, run_python

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

SOURCES = ("actors", "storage", "runtime")
TODAY = {"PYTHONPATH": os.pathsep.join(str(ROOT / name) for name in SOURCES)}


@pytest.fixture
def programs(released, tmp_path):
    """A checkout of the release without its packages, so that only today's can be imported."""
    folder = shutil.copytree(released.folder, tmp_path / "release")
    for name in SOURCES:
        shutil.rmtree(folder / name)
    # The tests look into the store through this, with names that were never public.
    shutil.copy(ROOT / "tests/support/stores.py", folder / "tests/support")
    return folder


@pytest.mark.parametrize("tests", ["tests/test_docs.py::test_a_pages_code_runs", "tests/examples"])
def test_the_releases_programs_still_work(programs, tests):
    output = output_of(run_python("-m", "pytest", programs / tests, "--tb=short", env=TODAY, timeout=580))
    assert "skipped" not in output.splitlines()[-1], output
