"""The code in the README and the manual runs, and their links lead somewhere."""

import re
from urllib.parse import unquote

import pytest

from support.programs import ROOT, output_of, run_python

PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}


# Pages whose shell blocks cannot be run yet.
PENDING = {
    "docs/data-protection.md",
    "docs/inspector.md",
    "docs/operating.md",
    "docs/postgresql.md",
    "docs/production.md",
}


def run(page):
    return run_python(ROOT / "tests/support/run_page.py", page)


@pytest.fixture
def follow(tmp_path):
    def follow(text):
        (tmp_path / "page.md").write_text(text)
        return run(tmp_path / "page.md")

    return follow


@pytest.mark.parametrize("name", [name for name, text in PAGES.items() if re.search("```(py|sh|con)", text)])
def test_a_pages_code_runs(name, follow):
    if name in PENDING:
        output_of(follow(re.sub("```(sh|console)", "```text", PAGES[name])))
    else:
        output_of(run(ROOT / name))


@pytest.mark.parametrize("name", PAGES)
def test_a_pages_links_lead_to_files(name):
    prose = re.sub(r"(`+).*?\1", "", PAGES[name], flags=re.DOTALL)
    targets = re.findall(r"\]\(([^)#:\s]+)(?:#[^)]*)?\)", prose)
    assert [target for target in targets if not ((ROOT / name).parent / unquote(target)).exists()] == []


@pytest.mark.parametrize("name", PAGES)
def test_a_pages_links_lead_to_headings(name):
    for page, anchor in re.findall(r"\]\(([\w/.-]*)#([^)]+)\)", PAGES[name]):
        text = ((ROOT / name).parent / page).read_text(encoding="utf-8") if page else PAGES[name]
        headings = re.findall(r"^#+ (.*)", text, flags=re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_blocks_are_joined_and_may_await_and_a_failure_names_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nimport asyncio\n```\n"
        "```text\nnot python\n```\n"
        "- In a list:\n  ```python\n  print(await asyncio.sleep(0, 'slept'))\n  1 / 0\n  ```\n"
    )
    process = run(page)
    assert (process.returncode, process.stdout) == (1, "slept\n")
    assert 'page.md", line 10' in process.stderr
    assert "ZeroDivisionError" in process.stderr
