"""Writes a page for each public module, which mkdocstrings fills from the source."""

import re

import griffe

PACKAGES = {"perdure": "runtime", "perdure_actors": "actors", "perdure_storage": "storage"}
WITHOUT_MEMBERS = re.compile(r"Durability|ScriptedModel|Sync\w+")
"""Their members are for a framework to call, or are those of their async namesakes."""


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
    listing = []
    for title, members in sections.items():
        path = f"api/{title.lower().replace(' ', '-')}.md"
        entries = "".join(entry(member, promised) for member in members)
        (pages / path).write_text(f"# {title}\n{entries}", encoding="utf-8")
        listing.append((title.removeprefix("perdure."), path))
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


def entry(member, promised):
    """A class shows its constructor only if users may call that."""
    options = [f"merge_init_into_class: {f'{member.path}(' in promised}"]
    if WITHOUT_MEMBERS.fullmatch(member.name):
        options += ["members: false", "inherited_members: false"]
    return f"\n::: {member.path}\n    options: {{{', '.join(options)}}}\n"


def with_links(text, exported):
    """Makes a link of each export's name that stands alone as code."""
    names = "|".join(each.name for each in exported)
    return re.sub(rf"(?<!\[)`@?({names})`", r"[\g<0>][perdure.\1]", text)
