"""Several workers on one database."""

import contextlib

import cluster
from harness import in_turn, job, size
from tables import note, row, table

STORES = "SQLite", "PostgreSQL"


def service():
    with cluster.started() if cluster.installed() else contextlib.nullcontext() as server:

        def on_each_store(*workload):
            jobs = {"SQLite": job("perdure", *workload)}
            if server:
                jobs["PostgreSQL"] = job("perdure", *workload, database=server.database)
            return in_turn(jobs).values()

        table("Three workers (one run)", "Target", *STORES[: 2 if server else 1])
        shared_limits(on_each_store)
        idle_workers(on_each_store)
    if not server:
        note(cluster.MISSING)


def against(title, found, figure, form, *, at_least=None, at_most=None):
    """A row of each store's figure, which is bold if it misses the target."""
    values = [each[figure] for each in found]
    missed = [value < at_least if at_least else value > at_most for value in values]
    cells = (
        f"**{form.format(v)}**" if miss else form.format(v) for v, miss in zip(values, missed, strict=True)
    )
    row(title, form.format(at_least or at_most), *cells)


def shared_limits(on_each_store):
    backlog, seconds = size((10_000, 5), (300, 2))
    for name, title, allowed, turn in (
        ("rate", "50 calls a second: the most in any second", 50, "a second"),
        ("at_once", "10 calls at once: the most at any moment", 10, "one call's length"),
    ):
        found = on_each_store("shared_limit", name, backlog, seconds)
        against(title, found, "most", "{:.0f}", at_most=allowed)
        against("The share of that limit that was used", found, "used_percent", "{:.0f}%", at_least=90)
        title = f"A small tenant's longest wait behind {backlog:,} calls, in turns of {turn}"
        against(title, found, "turns", "{:.1f}", at_most=2)


def idle_workers(on_each_store):
    runs, schedules, seconds = size((50_000, 10_000, 3), (200, 10, 1))
    found = on_each_store("idle_workers", runs, schedules, seconds)
    row("An idle worker's memory, with nothing stored", "", *(f"{each['empty_mb']:.0f} MB" for each in found))
    row(
        "Its CPU, of a core, with its share of the server's",
        "",
        *(f"{each['empty_cpu']:.1f}%" for each in found),
    )
    title = f"Its extra memory, with {runs:,} queued runs and {schedules:,} schedules"
    against(title, found, "extra_mb", "{:z.1f} MB", at_most=20)
    against("Its extra CPU", found, "extra_cpu", "{:z.1f}%", at_most=2)


def postgres():
    if not cluster.installed():
        note(cluster.MISSING)
        return
    runs, steps = size((200, 25), (4, 5))
    contenders = {
        "Perdure, bare steps": ("perdure", "count", 3),
        "Perdure, a recorded read in each step": ("perdure", "read", 1),
        "Perdure, a write in each step": ("perdure", "write", 3),
        "DBOS, steps": ("dbos", "count", 1),
    }
    with cluster.started() as server:
        jobs = {
            (title, workers): job(
                system, "together", workers, kind, runs, steps, repeats=n, database=server.database
            )
            for title, (system, kind, n) in contenders.items()
            for workers in (1, 2)
        }
        found, release = in_turn(jobs), server.setting("server_version").split()[0]
    columns = "One worker", "Two workers", "A step's CPU in one worker", "In the server", "Repeats"
    table("Steps per second", *columns)
    for title in contenders:
        one, two = found[title, 1], found[title, 2]
        cpu = (f"{one[side]:,.0f} µs" for side in ("worker_us", "server_us"))
        row(title, one["steps_per_s"], two["steps_per_s"], *cpu, one["repeats"])
    note(f"Each worker runs {runs} runs of {steps} steps at once, on PostgreSQL {release} with fsync on.")
