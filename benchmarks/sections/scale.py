"""Perdure alone, as runs grow large and many."""

import targets
from harness import in_turn, job, ours, prepared, size
from tables import note, row, shown, table, times


def processes():
    table("Milliseconds, on SQLite", "In one process", "Through another", "Ratio", "Repeats")
    for title, workload, count in (
        ("From a request to its reply", "request", size(20, 3)),
        ("From a tool's `emit` to the reader", "stream", size(50, 5)),
    ):
        found = ours(workload, count, repeats=3)
        targets.record(workload, ratio := found["there_ms"] / found["here_ms"])
        row(title, found["here_ms"], found["there_ms"], times(ratio), found["repeats"])
    found = ours("approve_remotely")
    delay = f"{shown(found['ms'])}, at worst {shown(found['worst_ms'])}"
    row("From an approval to the next step", "", delay, "", found["repeats"])


def sizes():
    table("CPU and peak extra memory, with no fsync", "Size", "At that size", "At ten times that", "Repeats")
    for title, workload, count, repeats in (
        ("Calls in one visit, one after another", "calls_in_turn", 500, 1),
        ("Calls in one visit, all at once", "calls_at_once", 500, 1),
        ("Calls in one visit, queued for a `Limit`", "calls_queued", 500, 3),
        ("Signals waiting for one run", "signals", 300, 1),
        ("Children of one `map`", "children", 300, 1),
        ("Records in the state, over 20 steps", "large_state", 10_000, 1),
    ):
        count = size(count, 3)
        found = in_turn({n: job("perdure", workload, n, repeats=repeats) for n in (count, 10 * count)})
        small, large = found.values()
        cells = (f"{shown(each['cpu_seconds'])} s, {shown(each['peak_mb'])} MB" for each in (small, large))
        row(title, count, *cells, small["repeats"])
        if workload in targets.TARGETS:
            targets.record(workload, large["cpu_seconds"] / small["cpu_seconds"])
    found = ours("state_cpu", steps := size(1000, 20), repeats=3)
    targets.record("state_cpu", ratio := found["cpu_seconds"] / found["encoding_seconds"])
    table("CPU seconds", "Perdure", "Encoding each state once", "Ratio", "Repeats")
    title = f"{steps:,} steps that each add 1 KB to a list in the state"
    row(title, found["cpu_seconds"], found["encoding_seconds"], times(ratio), found["repeats"])


def waiting():
    columns = "Extra memory", "Idle CPU, of a core", "Start-up", "A list page", "An approval"
    table("Runs that wait for approval (one run)", *columns)

    def idle(found):
        return f"{found['extra_mb']:.1f} MB", f"{found['idle_cpu_percent']:.1f}%"

    for runs in size([1000, 200_000], [400]):
        found = ours("waiting", runs, size(3, 1))
        delays = (f"{shown(found[figure])} ms" for figure in ("open_ms", "page_ms", "approve_ms"))
        row(f"Perdure, {runs:,}", *idle(found), *delays)
    peer = in_turn({"dbos": job("dbos", "parked", parked := size(500, 5), size(3, 1))})["dbos"]
    row(f"DBOS, {parked:,}", *idle(peer), "", "", "")
    note(f"Perdure's runs are copies of 200 real ones. Its {runs:,} take {found['file_mb']:.0f} MB of disk.")


def host():
    table("The host", "Perdure", "Repeats")
    found = ours("lag", size(100, 2), repeats=3)
    lag = f"{shown(found['median_ms'])} ms at the median, {shown(found['p99_ms'])} ms at p99"
    row("How late its 1 ms timer fires, while 200 runs step as fast as they can", lag, found["repeats"])
    found = ours("active", runs := size(10_000, 100))
    row(f"Extra memory with {runs:,} runs each inside a step", f"{shown(found['extra_mb'])} MB", 1)
    found = ours("churn", runs := size(20_000, 2000))
    memory = f"{found['early_mb']:.1f} MB, {found['late_mb']:.1f} MB"
    row(f"Memory after {runs // 10:,} and after {runs:,} finished runs", memory, 1)


def stalls():
    table("The longest stall of the host's loop", "Milliseconds", "In CPU time", "Seconds in all", "Repeats")

    def measure(title, workload, count, **options):
        found = ours(workload, count, repeats=3, **options)
        row(title, found["ms"], found["cpu_ms"], found["seconds"], found["repeats"])
        targets.record(workload, found["ms"])

    steps, requests, children, kilobytes = size((10_000, 20_000, 5000, 1000), (20, 200, 10, 10))
    with prepared(job("perdure", "make_long_run", steps)) as folder:
        measure(f"`export` of {steps:,} steps with a write in each", "stall_export", steps, copy_of=folder)
        measure("`effects` of that run", "stall_effects", steps, copy_of=folder)
    with prepared(job("perdure", "make_waiting_runs", requests)) as folder:
        measure(f"`pending` of {requests:,} requests", "stall_pending", requests, copy_of=folder)
    measure(f"A `map` of {children:,} children", "stall_map", children)
    measure(f"Stepping a state of {kilobytes / 1000:g} MB, in small records", "stall_state", kilobytes)
