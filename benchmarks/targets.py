"""What Perdure aims for. The sections record their results here, and the table comes last."""

from dataclasses import dataclass

from tables import note, row, shown, table, times


@dataclass
class Target:
    workload: str
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    result: float | None = None

    def cells(self):
        bound, goal = (self.at_least, "or more") if self.at_least else (self.at_most, "at most")
        target = f"{bound:g} ms {goal}" if self.unit == "ms" else f"{bound:g}x {goal}"
        if self.result is None:
            return self.workload, "", target, "not measured"
        met = self.result >= bound if self.at_least else self.result <= bound
        result = f"{shown(self.result)} ms" if self.unit == "ms" else f"{times(self.result)} {self.unit}"
        return self.workload, result, target, "met" if met else "**missed**"


TARGETS = {
    "write": Target("200 runs, a write in each step", "Burr's speed", at_least=1.1),
    "count": Target("200 runs, empty steps", "Burr's speed", at_least=3),
    "resume": Target("Resume after a kill at 2,000 steps", "LangGraph's speed", at_least=1),
    "approve": Target("From an approval to the next step", "LangGraph's speed", at_least=1.3),
    "request": Target("A request and its reply, through another process", "the time in one", at_most=3),
    "stream": Target("Streamed text, through another process", "the time in one", at_most=3),
    "state_cpu": Target("1,000 steps that each add 1 KB to the state", "the CPU of encoding", at_most=5),
    "calls_queued": Target("Ten times the calls queued for a `Limit`", "the CPU", at_most=15),
    "stall_export": Target("The loop's longest stall: `export` of 10,000 steps", "ms", at_most=50),
    "stall_effects": Target("The same: `effects` of 10,000 steps", "ms", at_most=50),
    "stall_pending": Target("The same: `pending` of 20,000", "ms", at_most=50),
    "stall_map": Target("The same: a `map` of 5,000", "ms", at_most=50),
    "stall_state": Target("The same: stepping a 1 MB state", "ms", at_most=30),
}


def record(name, result):
    TARGETS[name].result = result


def report():
    if any(target.result is not None for target in TARGETS.values()):
        note("## Targets")
        table("Workload", "Result", "Target", "")
        for target in TARGETS.values():
            row(*target.cells())
