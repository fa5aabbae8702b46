"""A coding agent fixes a failing test in a small real project. Its word that it is done is not enough.

The model is scripted unless you name a real one: python coding_agent.py --model openai:gpt-6.1-sol
The files, the edits and the test runs are real either way, so a real model's code runs on your machine.
"""

import argparse
import asyncio
import difflib
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from perdure import Budget, Call, Context, Goal, NotApplied, Runtime, tool
from perdure.ai import ModelAgent, ScriptedModel, Task

PROJECT = Path(__file__).parent / "invoices"
SOURCE = "invoices.py"


def copy_project(folder: Path) -> Path:
    """The copy that the agent works on, which is the runtime's `deps`."""
    return shutil.copytree(PROJECT, folder / "invoices", ignore=shutil.ignore_patterns("__pycache__"))


@tool(effect="read")
def read_project(call: Call[Path]) -> dict[str, str]:
    """Every file of the project, by name."""
    return {file.name: file.read_text() for file in sorted(call.deps.glob("*.py"))}


@tool(effect="idempotent")
def write_source(call: Call[Path], name: str, text: str) -> None:
    """Replace the whole text of a source file."""
    if name != SOURCE:
        raise NotApplied(f"Only {SOURCE} may be changed.")
    (call.deps / name).write_text(text)


@tool(effect="read")
def unittest(call: Call[Path]) -> tuple[bool, str]:
    command = [sys.executable, "-B", "-m", "unittest"]
    done = subprocess.run(command, cwd=call.deps, capture_output=True, text=True, timeout=60)
    return done.returncode == 0, done.stderr


async def run_tests(ctx: Context[Task]) -> dict[str, object]:
    """Run the project's tests."""
    passed, log = await ctx.call(unittest)
    facts = {
        "passed": passed,
        "failing": re.findall(r"^(?:FAIL|ERROR): (\w+)", log, re.MULTILINE),
        "errors": re.findall(r"^\w*Error: .*", log, re.MULTILINE),
        "log": ctx.artifacts.put(log, name="tests.log").id,
    }
    return {"observation": ctx.observe("test_run", facts, source="unittest").id, **facts}


async def tests_pass(ctx: Context[Task], answer: str) -> bool:
    if not (await run_tests(ctx))["passed"]:
        return False
    before, after = (PROJECT / SOURCE).read_text(), (await ctx.call(read_project))[SOURCE]
    patch = difflib.unified_diff(before.splitlines(True), after.splitlines(True), SOURCE, SOURCE)
    ctx.artifacts.put("".join(patch), type="text/x-diff", name="fix.patch")
    return True


def coder_with(model: ScriptedModel | str) -> ModelAgent:
    agent = ModelAgent(
        "coder",
        model,
        instructions="You fix bugs. Make a plan, write down your hypotheses, and test them.",
        tools=[read_project, write_source],
        planning=True,
    )
    agent.action(run_tests)
    agent.success("the tests pass")(tests_pass)
    return agent


def rewrite(*body: str) -> dict[str, dict[str, str]]:
    """A scripted edit, which gives `split` a new body."""
    head = (PROJECT / SOURCE).read_text().partition("    share =")[0]
    return {"write_source": {"name": SOURCE, "text": head + "".join(f"    {line}\n" for line in body)}}


PLAN = [
    {"id": "find", "description": "Find out why the test fails"},
    {"id": "fix", "description": "Fix it", "depends_on": ["find"]},
]
SCRIPT = ScriptedModel(
    [{"set_plan": {"items": PLAN}}, {"run_tests": {}}, {"read_project": {}}],
    [
        {"hypothesize": {"text": "The last person should pay the remainder"}},
        {"update_plan": {"id": "find", "status": "completed"}},
        rewrite("share, rest = divmod(cents, people)", "return [share] * (people - 1) + [share + rest]"),
    ],
    "Fixed: the last person now pays the remainder.",
    [
        {"assess": {"id": "h1", "status": "refuted", "evidence": ["o2"]}},
        {"hypothesize": {"text": "The remainder must be spread, a cent each"}},
        rewrite("share, rest = divmod(cents, people)", "return [share + (i < rest) for i in range(people)]"),
        {"run_tests": {}},
    ],
    [
        {"assess": {"id": "h2", "status": "supported", "evidence": ["o3"]}},
        {"update_plan": {"id": "fix", "status": "completed"}},
    ],
    "Fixed: the remainder is spread, a cent each.",
)
coder = coder_with(SCRIPT)
GOAL = Goal("Make the failing test pass", constraints=["Do not change the tests"])
BUDGET = Budget(steps=30, tokens=200_000)


async def main(model: str | None) -> None:
    print(f"Model: {model or 'scripted (pass --model for a real one)'}")
    agent = coder_with(model) if model else coder
    with tempfile.TemporaryDirectory() as folder:
        async with Runtime(
            Path(folder, "runs.db"), agents=[agent], deps=copy_project(Path(folder))
        ) as runtime:
            run = await runtime.start(agent, Task(), goal=GOAL, budget=BUDGET)
            ended = await run.wait_idle()
            for message in await run.messages():
                if message.role != "tool":
                    said = message.content or "calls " + ", ".join(call.name for call in message.tool_calls)
                    print(f"{message.name or message.role}: {said}")
            print()
            for item in await run.plan():
                print(f"Plan: {item.description} [{item.status}]")
            for guess in (await run.scratchpad()).hypotheses:
                print(f"Hypothesis: {guess.text} [{guess.status}, see {', '.join(guess.evidence)}]")
            for seen in await run.observations():
                print(f"Observation {seen.id}: failing {seen.data['failing']}, log in {seen.data['log']}")
            for artifact in await run.artifacts():
                if artifact.name == "fix.patch":
                    print(f"\n{(await run.artifact_content(artifact)).decode()}")
            print(f"The run is {ended.status}, after {ended.usage.steps} of {BUDGET.steps} steps.")
            if ended.status != "completed" and ended.reason:
                sys.exit(ended.reason.message)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a pydantic-ai model name")
    asyncio.run(main(parser.parse_args().model))
