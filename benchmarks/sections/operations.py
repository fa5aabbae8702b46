"""What encryption, tracing, erasing and the inspector cost, on SQLite."""

from harness import in_turn, job, ours, size
from tables import note, row, shown, table


def options():
    columns = "Plain", "With keys", "Cost of keys", "With tracing", "For each span", "Repeats"
    table("CPU of a step with a write, with no fsync, in µs", *columns)
    for runs, steps in size([(1, 500), (100, 15)], [(2, 5)]):
        names = "plain", "encrypted", "traced"
        found = in_turn({name: job("perdure", name, runs, steps, repeats=3) for name in names})
        plain, encrypted, traced = (found[name]["step_us"] for name in names)
        span = (traced - plain) / found["traced"]["spans_per_step"]
        title = "One run" if runs == 1 else f"{runs} runs at once"
        row(title, plain, encrypted, f"{encrypted / plain - 1:+.0%}", traced, span, found["plain"]["repeats"])


def erasure():
    table("Erasing one customer's ten runs", "File", "Median of nine", "With `compact=True`, once")
    for runs in size([1000, 50_000], [400]):
        found = ours("erasure", runs)
        cells = f"{shown(found['ms'])} ms", f"{shown(found['compact_ms'] / 1e3)} s"
        row(f"Among {runs:,} runs", f"{shown(found['file_mb'])} MB", *cells)


def inspector():
    runs, steps = size((500_000, 5000), (10_000, 20))
    begin_alike = sum(str(number).startswith("1") for number in range(2, runs + 2))
    depth = runs - runs // 100
    groups = {
        "The overview": ["overview"],
        "A search for an id, a customer, a word that all runs have or one that none has": [
            f"runs?search={words}" for words in (f"run-{runs // 2}", "o12345", "c57", "order", "nothing")
        ],
        f"A search for a start that {begin_alike:,} runs have": ["runs?search=run-1"],
        "A search for two common starts that no run has together": ["runs?search=o1 o2"],
        f"A page of runs: the newest, one {depth:,} deep, or by status, agent, tag or `in_doubt`": [
            *("runs", f"runs?cursor={runs - depth}", "runs?status=failed&status=needs_attention"),
            *("runs?agent=agent-3", "runs?tag=customer=c7", "runs?in_doubt=true"),
        ],
        f"The inbox, with {runs // 10_000} parked runs": ["inbox"],
        "A filter that matches nothing and must scan: a version alone": ["runs?version=2"],
        f"A run of {steps:,} steps: its snapshot": ["run?id=long"],
        "Its timeline": ["run/timeline?id=long"],
        "Its explanation": ["run/explanation?id=long"],
    }
    found = ours("inspect", runs, steps, *(query for queries in groups.values() for query in queries))
    table(f"Among {runs:,} runs", "CPU time")
    for title, queries in groups.items():
        least, most = (f"{pick(found[query] for query in queries):.0f}" for pick in (min, max))
        row(title, f"{most} ms" if least == most else f"{least} to {most} ms")
    note("Medians of five requests in process, with a warm cache. The runs are rows made with SQL.")
