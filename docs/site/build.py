"""Builds the manual as a site, in build/manual/site. A broken link or anchor fails the build.

The pages keep their places in the repository, so that the same links work here and on a git host.
The navigation is the README's index.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import api_pages

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "manual"
PAGES = BUILD / "pages"
CODE_OR_LINK = re.compile(r"(`+).*?\1|\]\((?P<target>[^)#:\s]+)(?P<anchor>#[^)]*)?\)", re.DOTALL)


def stage(path):
    """Copy a page or a picture, and whatever it links to. Returns its place among the pages."""
    is_shown = path.suffix in (".md", ".png", ".svg")
    name = path.relative_to(ROOT)
    staged = PAGES / (name if is_shown else f"{name}.md")
    if not staged.exists():
        staged.parent.mkdir(parents=True, exist_ok=True)
        staged.touch()  # Pages link to each other in circles.
        if path.suffix == ".md":
            staged.write_text(with_staged_links(path), encoding="utf-8")
        elif is_shown:
            shutil.copy(path, staged)
        else:
            staged.write_text(source_page(path), encoding="utf-8")
    return staged


def with_staged_links(page):
    def restage(match):
        if not match["target"]:
            return match[0]
        target = (page.parent / match["target"]).resolve()
        if not target.exists() or not target.is_relative_to(ROOT):
            sys.exit(f"{page.relative_to(ROOT)} links to {match['target']}, which is not in the repository.")
        if (target / "README.md").exists():
            target /= "README.md"
        place = os.path.relpath(stage(target), PAGES / page.parent.relative_to(ROOT))
        return f"]({place}{match['anchor'] or ''})"

    return CODE_OR_LINK.sub(restage, page.read_text(encoding="utf-8"))


def source_page(path):
    """A page that shows a source file, or those of a folder."""
    parts = ["---\nsearch:\n  exclude: true\n---", f"# `{path.relative_to(ROOT)}`"]
    for file in sorted(path.glob("*.py")) if path.is_dir() else [path]:
        parts += [f"## `{file.name}`"] if path.is_dir() else []
        language = "python" if file.suffix == ".py" else "text"
        parts.append(f"`````{language}\n{file.read_text(encoding='utf-8')}`````")
    return "\n\n".join(parts) + "\n"


def index():
    """Each group of the README's index, with the title and the path of each of its pages."""
    text = (ROOT / "README.md").read_text(encoding="utf-8").partition("\n## The manual\n")[2]
    groups = re.findall(r"^### (.+)\n([^#]*)", text, re.MULTILINE)
    return {group: re.findall(r"^\| \[(.+?)\]\((.+?)\)", rows, re.MULTILINE) for group, rows in groups}


def navigation(groups):
    lines = ["", "[[project.nav]]", 'Home = "README.md"']
    for group, pages in groups.items():
        entries = ", ".join(f"{{ {json.dumps(title)} = {json.dumps(path)} }}" for title, path in pages)
        lines += ["[[project.nav]]", f"{json.dumps(group)} = [{entries}]"]
    return "\n".join(lines) + "\n"


def main():
    shutil.rmtree(BUILD, ignore_errors=True)
    stage(ROOT / "README.md")
    groups = index()
    groups["API"] = api_pages.write(ROOT, PAGES)
    settings = Path(__file__).with_name("zensical.toml").read_text(encoding="utf-8")
    (BUILD / "zensical.toml").write_text(settings + navigation(groups), encoding="utf-8")
    # Signatures are formatted by the ruff on the PATH.
    env = {**os.environ, "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}
    if subprocess.run([sys.executable, "-m", "zensical", "build", "--strict"], cwd=BUILD, env=env).returncode:
        sys.exit("The site was not built. Each file named above is a copy of the page at the same path.")
    print("To read and search it: python3 -m http.server --bind 127.0.0.1 --directory build/manual/site")


if __name__ == "__main__":
    main()
