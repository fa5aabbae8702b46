"""The work, as a function of a job's number alone. So the audit knows what is due without asking Perdure.

Jobs are released in pairs. The two of a pair have the same agent, and compete for a business key and a queue.
"""

import functools
import random
from dataclasses import dataclass
from typing import NamedTuple

AGENTS = ("steps", "workflow", "family", "queued", "langgraph", "openai-agents", "pydantic-ai")
ERRANDS = ("interrupt", "fork", "roll back", "erase", "cancel and fork", "roll back and resume")
"""What the operator does to the first job of a pair. Their number and that of the agents have no common
factor, so each meets each."""

FITTING_ERRANDS = {
    "family": ("fork", "erase"),  # The others abandon children that have written, which rightly parks a run.
    "queued": ("erase",),  # The others give up the run's place part of the way through, or take a second.
}

COMPENSATED = ("send", "send_limited", "pay")
LIMIT = 2
"""How many calls of `send_limited` may be in flight."""

SECRET = "confidential"
"""It is in every job's input, and must never be readable in the database."""


class Write(NamedTuple):
    tool: str
    what: str


@dataclass(frozen=True)
class Job:
    number: int
    agent: str
    errand: str | None
    turns: tuple[tuple[Write, ...], ...]
    """The writes of one turn are made together."""
    denied: bool
    """Whether the operator refuses its `pay`."""

    @property
    def run_id(self):
        return f"job-{self.number}"

    @property
    def customer(self):
        return f"customer-{self.number}-tag"

    @property
    def tags(self):
        return {"job": str(self.number), "customer": self.customer, "pair": str(self.number // 2)}

    @property
    def prompt(self):
        return f"{SECRET} {self.number}"

    @functools.cached_property
    def due(self):
        return [w for turn in self.turns for w in turn if not (w.tool == "pay" and self.denied)]


@functools.cache
def job(number):
    pair, second = divmod(number, 2)
    agent, errand = AGENTS[pair % len(AGENTS)], ERRANDS[pair % len(ERRANDS)]
    if second or errand not in FITTING_ERRANDS.get(agent, ERRANDS):
        errand = None
    dice = random.Random(number)
    # Some ask for a key that was used long ago, by a run that may have been pruned or erased.
    order = pair % len(AGENTS) if second and dice.random() < 0.3 else pair
    crowded = number % 5 == 1  # Its first turn alone asks for more than the limit allows.
    tools = [*["send_limited" if crowded else "send"] * 2, "send_limited", dice.choice(["pay", "send_blind"])]
    writes = [Write(tool, f"{number}.{n}") for n, tool in enumerate(tools)] + [
        Write("refund", f"order {order}")
    ]
    if not crowded:
        dice.shuffle(writes)
    return Job(number, agent, errand, (tuple(writes[:3]), tuple(writes[3:])), denied=dice.random() < 0.25)


def job_of_prompt(prompt):
    return job(int(prompt.removeprefix(SECRET)))


def job_of_write(what):
    """None for a write that is not one job's own: a refund, a tick or a notice."""
    number, _, _ = what.partition(".")
    return job(int(number)) if number.isdigit() else None
