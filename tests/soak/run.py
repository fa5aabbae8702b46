"""Kill workers with SIGKILL, again and again, while they use Perdure's features together.

It fails on a duplicate write, a lost one, any other fault, or a feature that was never exercised.
docs/verification.md describes it.
"""

import argparse
import importlib
import os
import shutil
import sys
import tempfile
import time
import uuid
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
os.environ |= {
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "LANGSMITH_TRACING": "false",
}

from soak import figures, programs, service
from soak.setting import Setting, forking
from soak.storm import Storm
from support import postgres

STORES = {"sqlite": "SQLite", "postgresql": "PostgreSQL"}
FAULTS_SHOWN = 20


def soak(store, options, results):
    """Puts the counts in `results`. On a fault it says what went wrong, keeps the evidence, and exits."""
    folder, began = Path(tempfile.mkdtemp(prefix=f"perdure-soak-{store}-")), time.monotonic()
    server, schema = os.environ.get(postgres.VARIABLE), f"soak_{uuid.uuid4().hex}"
    if store == "sqlite":
        database = folder / "runs.db"
    else:  # A prune holds up other writers, on a busy machine for longer than they wait by default.
        database = f"{postgres.with_schema(server, schema)}&lock_timeout=60s"
    setting = Setting(database, folder, options.workers + 1)
    setting.note_logged_errors()
    audit = Storm(setting, STORES[store]).run(options.kills, options.jobs or options.kills // 10 + 1)
    counts = audit.counts
    counts.update(duplicates=len(audit.duplicates), lost=len(audit.losses), problems=len(audit.problems))
    counts.update(seconds=round(time.monotonic() - began))
    results.put((store, counts))
    if faults := audit.faults or figures.unexercised(counts, sqlite=store == "sqlite"):
        where = "" if store == "sqlite" else f", and the runs in the schema {schema}"
        lines = [*faults[:FAULTS_SHOWN], f"The journal and the keys are kept in {folder}{where}."]
        sys.exit("\n".join(f"{STORES[store]}: {line}" for line in lines))
    shutil.rmtree(folder)
    if store == "postgresql":
        postgres.query(server, f"DROP SCHEMA {schema} CASCADE")


def count(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=count, default=1000, help="on each store (default: %(default)s)")
    parser.add_argument("--store", choices=STORES, help="by default both, at the same time")
    parser.add_argument("--jobs", type=count, help="of five writes each; by default one for ten kills")
    parser.add_argument(
        "--workers", type=count, default=3, help="besides the frameworks' one (default: %(default)s)"
    )
    options = parser.parse_args(argv)
    stores = [options.store] if options.store else list(STORES)
    if "postgresql" in stores and not os.environ.get(postgres.VARIABLE):
        advice = f"set {postgres.VARIABLE} to a server's URL, or `source .ci/postgres`"
        if options.store:
            parser.error(f"for PostgreSQL, {advice}")
        print(f"Only SQLite is soaked. For PostgreSQL too, {advice}.", file=sys.stderr)
        stores.remove("postgresql")

    if "postgresql" in stores:
        importlib.import_module("perdure_storage.postgres.store")  # Or each worker would.
    service.warm_up(programs.AGENTS)
    results = forking.SimpleQueue()
    soaks = [forking.Process(target=soak, args=[store, options, results]) for store in stores]
    for process in soaks:
        process.start()
    for process in soaks:
        process.join()
    counts = dict(results.get() for _ in soaks if not results.empty())
    print(figures.table({STORES[store]: counts[store] for store in stores if store in counts}))
    return int(any(process.exitcode for process in soaks))


if __name__ == "__main__":
    sys.exit(main())
