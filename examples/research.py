"""A research lead with three sub-agents under one budget. It is steered in mid-flight, killed, and finishes.

The models are scripted unless you name a real one: python research.py --model openai:gpt-6.1-sol
"""

import argparse
import asyncio
import multiprocessing
import re
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pydantic_ai.models import infer_model

from perdure import Budget, Call, Chunk, Effect, Runtime, tool
from perdure.ai import ModelAgent, ScriptedModel, SubAgent, Task

OFFERS = {
    "Alder": "41 euros, from Portugal",
    "Birch": "44 euros, from Finland",
    "Cedar": "35 euros, from Canada",
}


@dataclass
class Web:
    """Stands in for the suppliers' sites, and keeps a log of the pages that it has served."""

    log: Path
    stalled: str | None = None

    async def page(self, supplier: str) -> str:
        if supplier == self.stalled:
            await asyncio.Event().wait()
        offer = f"Price of {supplier}: {OFFERS[supplier]}.\n"
        with self.log.open("a") as log:
            print(supplier, file=log)
        terms = "Terms and conditions apply.\n" * 36_000 * (supplier == "Alder")  # 2 MB in all.
        return terms + offer + terms


@tool(effect="read")
async def fetch(call: Call[Web], supplier: str) -> str:
    """The page of the supplier Alder, Birch or Cedar. It has a line that starts with "Price"."""
    return await call.deps.page(supplier)


def open_page(prompt: str) -> dict[str, dict[str, str]]:
    return {"fetch": {"supplier": next(name for name in OFFERS if name in prompt)}}


def read_page(prompt: str) -> str | dict[str, dict[str, str]]:
    if found := re.search(r"Price of (.*)", prompt):
        return found[1]
    return {"read_artifact": {"id": "a1", "find": "Price"}}


def report(prompt: str) -> str:
    if "EU suppliers only" in prompt:
        return "Of the EU suppliers, Alder is the cheaper, at 41 euros."
    return "Cedar is the cheapest, at 35 euros."


def lead_with(model: str | None) -> ModelAgent:
    researcher = ModelAgent(
        "researcher",
        model or ScriptedModel(open_page, read_page, read_page),
        instructions="Find one supplier's price and country. Answer in one line.",
        tools=[fetch],
    )
    delegation = [{"researcher": {"prompt": f"What does {name} charge?"}} for name in OFFERS]
    return ModelAgent(
        "lead",
        model or ScriptedModel(delegation, report),
        instructions="Ask one researcher about each supplier, all at once. Then report in one line.",
        tools=[SubAgent(researcher, "Research one supplier.", budget=Budget(tokens=50_000))],
    )


def first_worker(database: Path, model: str | None, web: Web) -> None:
    async def work() -> None:
        async with Runtime(database, agents=[lead_with(model)], deps=web):
            await asyncio.Event().wait()

    asyncio.run(work())


def show(chunk: Chunk) -> None:
    who = chunk.run_id.partition("-")[0]
    if chunk.kind == "tool_call":
        print(f"  {who} calls {chunk.data['name']} {chunk.data['arguments']}")
    elif chunk.kind == "tool_result":
        print(f"  {who} gets {chunk.data['content'][:70]!r}")


async def finished_calls(runtime: Runtime) -> dict[str, Effect]:
    runs = [await runtime.get(summary.id) for summary in await runtime.list()]
    return {e.id: e for run in runs for e in await run.effects() if e.status == "succeeded"}


async def until_half_way(
    database: Path, model: str | None, log: Path
) -> tuple[str | None, dict[str, Effect]]:
    """Start the run, steer it, and kill its worker. Returns the stream's cursor and the recorded calls."""
    async with Runtime(database) as client:
        task = Task("Which of Alder, Birch and Cedar is the cheapest supplier?")
        run = await client.start("lead", task, run_id="lead", budget=Budget(tokens=200_000))
        worker = multiprocessing.get_context("spawn").Process(
            target=first_worker, args=[database, model, Web(log, stalled="Cedar")]
        )
        worker.start()
        cursor, answers = None, 0
        try:
            async with asyncio.timeout(300):
                async for chunk in run.chunks(follow=True, turns=True, descendants=True):
                    show(chunk)
                    cursor = chunk.cursor
                    answers += chunk.kind == "tool_result" and chunk.run_id == run.id
                    if answers == 2:
                        print("The user adds: EU suppliers only.")
                        await run.steer("EU suppliers only.")
                        break
        finally:
            worker.kill()
            worker.join()
        return cursor, await finished_calls(client)


async def main(model: str | None) -> None:
    print(f"Model: {model or 'scripted (pass --model for a real one)'}")
    try:
        _ = model and infer_model(model)
    except Exception as error:
        raise SystemExit(str(error)) from None
    with tempfile.TemporaryDirectory() as folder:
        database, log = Path(folder, "runs.db"), Path(folder, "served.txt")
        log.touch()
        cursor, before = await until_half_way(database, model, log)
        print("The worker has been killed. Another takes over, and the stream resumes from its cursor.")
        async with Runtime(database, agents=[lead_with(model)], deps=Web(log)) as runtime:
            run = await runtime.get("lead")
            async for chunk in run.chunks(cursor, follow=True, turns=True, descendants=True):
                show(chunk)
            print("Report:", await run.result())
            after, usage = await finished_calls(runtime), await run.usage()
        again = sum(after[id_].attempts != effect.attempts for id_, effect in before.items())
        print(f"Of the {len(before)} calls recorded before the kill, {again} were made again.")
        print("Pages fetched:", dict(sorted(Counter(log.read_text().split()).items())))
        print(f"The lead and its researchers spent {usage.tokens:,} of 200,000 tokens.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a pydantic-ai model name")
    asyncio.run(main(parser.parse_args().model))
