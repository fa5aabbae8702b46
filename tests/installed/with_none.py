"""With no extra, the packages are whole, the demo runs, and whatever needs an extra names it."""

import importlib
import importlib.metadata
import os
import sys
from pathlib import Path

from kit import command, succeeds

for name in ("perdure", "perdure_actors", "perdure_storage"):
    folder = Path(importlib.import_module(name).__file__).resolve().parent
    assert folder.is_relative_to(Path(sys.prefix).resolve()), f"{name} came from {folder}"
    assert (folder / "py.typed").exists(), f"{name} ships no py.typed"
importlib.import_module("perdure.testing")

for name in ("storage", "runtime", "actors"):  # The checkout's folders are named so.
    Path(f"{name}.py").write_text(f"raise SystemExit('Perdure imported the {name}.py of the application')")
succeeds(command("demo", PYTHONPATH=os.getcwd()))


def refusal(process):
    assert process.returncode != 0, process.stdout
    return process.stderr


def import_error(module):
    try:
        importlib.import_module(module)
    except ImportError as error:
        return str(error)
    return f"{module} was imported"


Path("app.py").write_text("import perdure\n@perdure.workflow\nasync def hello() -> str: return 'hello'\n")
succeeds(command("run", "app:hello", "--db", "runs.db"))
key = succeeds(command("keygen")).strip()
errors = [
    ("ai", import_error("perdure.ai")),
    ("encryption", refusal(command("list", "--db", "runs.db", PERDURE_KEYS=key))),
    ("langgraph", import_error("perdure.adapters.langgraph")),
    ("mcp", import_error("perdure.mcp")),
    ("openai-agents", import_error("perdure.adapters.openai_agents")),
    ("otel", import_error("perdure.otel")),
    ("otel", refusal(command("worker", "app", "--db", "runs.db", "--otel"))),
    ("postgres", refusal(command("list", "--db", os.environ["PERDURE_TEST_POSTGRES"]))),
    ("providers", import_error("perdure.adapters.providers")),
    ("sql", import_error("perdure.sql")),
    ("web", import_error("perdure.web")),
    ("web", refusal(command("ui", "--db", "runs.db", "--port", "0"))),
]
for extra, error in errors:
    assert f"extra `{extra}`" in error, error
    assert "Traceback" not in error, error
declared = set(importlib.metadata.metadata("perdure").get_all("Provides-Extra")) - {"bench", "dev", "docs"}
assert declared == {extra for extra, _ in errors}
