"""The manual's site has the source's docstrings, needs no network, and is not built with a broken link."""

import re
import shutil

import pytest

from support.programs import ROOT, output_of, run_python

pytest.importorskip("zensical")
pytestmark = pytest.mark.slow


@pytest.fixture
def clone(tmp_path):
    junk = shutil.ignore_patterns(".git", ".venv*", ".*_cache", ".hypothesis", "__pycache__", "build")
    return shutil.copytree(ROOT, tmp_path / "clone", ignore=junk)


def build(clone):
    return run_python(clone / "docs/site/build.py")


def test_the_site_has_the_docstrings_and_loads_nothing_from_elsewhere(clone):
    with (clone / "runtime/perdure/sql/__init__.py").open("a") as module:
        module.write('\n__all__ += ["probe"]\n\n\ndef probe():\n    """Zebras graze."""\n')
    output_of(build(clone))
    site = clone / "build/manual/site"
    assert "Zebras graze." in (site / "api/perdure.sql.html").read_text(encoding="utf-8")
    assert "Zebras graze." in (site / "search.json").read_text(encoding="utf-8")
    for page in site.rglob("*.html"):
        assert not re.findall(r'<(?:script|link|img)[^>]*"(?:https?:)?//', page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("target", ["nowhere.md", "../examples/nowhere.py", "concepts.md#nowhere"])
def test_a_broken_link_fails_the_build(clone, target):
    with (clone / "docs/limits.md").open("a") as page:
        page.write(f"\nSee [this]({target}).\n")
    process = build(clone)
    assert process.returncode == 1
    assert "nowhere" in re.sub(r"\x1b\[[0-9;]*m", "", process.stderr)  # Each letter may have its own colour.
