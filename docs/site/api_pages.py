"""Writes a page for each public module, which mkdocstrings fills from the source."""

import re

import griffe

PACKAGES = {"perdure": "runtime", "perdure_actors": "actors", "perdure_storage": "storage"}
PLUGINS = {"Durability", "ScriptedModel"}
"""Their members are for a framework to call."""


def write(root, pages):
    """Returns the title and the path of each page. The public modules are those that reference.md lists."""
    loader = griffe.GriffeLoader(search_paths=[root / folder for folder in PACKAGES.values()])
    for package in PACKAGES:
        loader.load(package)
    reference = pages / "docs" / "reference.md"
    text = reference.read_text(encoding="utf-8")
    modules = ["perdure", *re.findall(r"^\| \[`(perdure\.[\w.]+)`\]", text, re.MULTILINE)]

    sections, shown = {}, set()
    for module in (loader.modules_collection[name] for name in modules):
        exported = [module[name] for name in sorted(module.exports, key=str.lower)]
        sections[module.path] = [each for each in exported if definition(each).path not in shown]
        shown |= {definition(each).path for each in exported}
    promised = (root / "tests" / "release" / "api.txt").read_text(encoding="utf-8")
    returned = set(re.findall(r"^([A-Z]\w+)\.", promised, re.MULTILINE))
    sections["Returned types"] = reached([each for listed in sections.values() for each in listed], returned)

    reference.write_text(with_links(text, sections["perdure"]), encoding="utf-8")
    (pages / "api").mkdir()
    listing = [(title, f"api/{title.lower().replace(' ', '-')}.md") for title in sections]
    for title, path in listing:
        (pages / path).write_text("\n".join([f"# {title}\n", *map(entry, sections[title])]), encoding="utf-8")
    return listing


def definition(member):
    return member.final_target if member.is_alias else member


def reached(exported, names):
    """The classes of these names that the exports give, at any depth. Users hold them, but import none."""
    found, waiting = {}, list(map(definition, exported))
    while waiting:
        owner = waiting.pop()
        for member in owner.all_members.values() if owner.is_class else [owner]:
            annotation = None if member.name.startswith("_") else getattr(member, "annotation", None)
            for part in annotation.iterate() if isinstance(annotation, griffe.Expr) else ():
                if isinstance(part, griffe.ExprName) and part.name in names - found.keys():
                    found[part.name] = definition(owner.modules_collection[part.canonical_path])
                    waiting.append(found[part.name])
    return [found[name] for name in sorted(found)]


def entry(member):
    options = "    options:\n      members: false\n" if member.name in PLUGINS else ""
    return f"::: {member.path}\n{options}"


def with_links(text, exported):
    """Makes a link of each export's name that stands alone as code."""
    names = "|".join(each.name for each in exported)
    return re.sub(rf"(?<!\[)`@?({names})`", r"[\g<0>][perdure.\1]", text)
