"""One measurement of one system, in a process of its own and in the current folder. Linux only.

    python workloads.py SYSTEM WORKLOAD [ARGUMENT ...]

SYSTEM is a module of `systems`, and WORKLOAD a function in `loads`. The last line printed is JSON.
"""

import asyncio
import importlib
import json
import os
import sys
import traceback

MODULES = {
    "steps": "count write chat state resume make_killed_run die_at approve parked crash refund_and_die",
    "models": "chats tool_loop",
    "remote": "request stream serve",
    "linear": "calls_in_turn calls_at_once calls_queued signals children large_state state_cpu",
    "waiting": "waiting make_waiting_runs beside_waiting approve_remotely approve_all",
    "host": "lag active churn",
    "stalls": "stall_export stall_effects stall_pending stall_map stall_state make_long_run",
    "options": "plain encrypted traced",
    "erasure": "erasure",
    "inspector": "inspect",
    "service": "shared_limit idle_workers serve_tenants",
    "workers": "together work",
}
"""The workloads in each module of `loads`. Only one is imported, since the others would add to its memory."""


def find(workload):
    for module, workloads in MODULES.items():
        if workload in workloads.split():
            return getattr(importlib.import_module(f"loads.{module}"), workload)
    sys.exit(f"There is no workload {workload!r}. Choose from: {' '.join(MODULES.values())}")


def main():
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    name, workload, *words = sys.argv[1:]
    system, measure = importlib.import_module(f"systems.{name}").System(), find(workload)
    arguments = [int(word) if word.isdigit() else word for word in words]
    try:
        figures = asyncio.new_event_loop().run_until_complete(measure(system, *arguments))
        print(json.dumps(figures), flush=True)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # The peers' threads and waiting runs would hold up a normal exit.


if __name__ == "__main__":
    main()
