"""The code in the README and the manual runs, and their links and indexes lead somewhere."""

import re
from urllib.parse import unquote

import pytest

from support.programs import EXAMPLES, ROOT, output_of, run_python

PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "examples/README.md"])
}


def with_code():
    """A page is slow if it starts many commands, or imports the frameworks or the crash test."""
    for name, text in PAGES.items():
        commands = re.findall(r"^(\$ )?perdure ", text, re.MULTILINE)
        is_slow = len(commands) > 2 or bool(re.search(r"from perdure\.(ai|adapters|testing)\b", text))
        if re.search("```(py|sh|console)", text):
            yield pytest.param(name, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.timeout(330)
@pytest.mark.parametrize("name", list(with_code()))
def test_a_pages_code_runs(name):
    output_of(run_python(ROOT / "tests/support/run_page.py", ROOT / name, timeout=300))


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


def test_the_readmes_index_has_every_page():
    indexed = re.findall(r"^\| \[.+?\]\((.+?)\)", PAGES["README.md"].partition("\n## The manual\n")[2], re.M)
    assert sorted(indexed) == sorted(PAGES.keys() - {"README.md"})


def test_the_index_of_examples_has_every_example():
    examples = {path.name for path in EXAMPLES.iterdir() if path.suffix == ".py" or any(path.glob("*.py"))}
    assert examples - set(re.findall(r"\]\((.+?)\)", PAGES["examples/README.md"])) == set()


def test_the_readmes_program_and_the_whole_tutorial_are_run():
    assert "not run:" not in PAGES["README.md"] + PAGES["docs/tutorial.md"]
