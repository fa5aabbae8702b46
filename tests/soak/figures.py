"""A soak's figures, as a Markdown table with a column for each store."""

RESULTS = {
    "Kills": "kills",
    "Duplicates": "duplicates",
    "Lost": "lost",
    "Other faults": "problems",
    "Seconds": "seconds",
    "Writes": "writes",
}

FEATURES = {
    "Kills during a tool call or a request to a model": "kills in a call",
    "Kills during a write": "kills in a write",
    "Kills of the worker that has the frameworks": "kills of the frameworks",
    "Runs recovered from a dead worker": "run.recovered",
    "Writes found by `reconcile`": "effect.reconciled",
    "Writes resolved by the operator": "resolves",
    "Jobs done by a step agent": "jobs on steps",
    "Jobs done by a workflow": "jobs on workflow",
    "Jobs done by a workflow's children": "jobs on family",
    "Jobs done through a queue": "jobs on queued",
    "Jobs done by LangGraph": "jobs on langgraph",
    "Jobs done by the OpenAI Agents SDK": "jobs on openai-agents",
    "Jobs done by pydantic-ai": "jobs on pydantic-ai",
    "Permits granted by the shared limit or a queue": "permit.granted",
    "Calls that filled the shared limit": "calls that filled the limit",
    "Writes made for a business key": "order writes",
    "Calls given an earlier result for their business key": "effect.deduplicated",
    "Ticks of the schedule": "tick writes",
    "Notices": "notice writes",
    "Approvals": "approvals",
    "Denials": "denials",
    "Interrupts": "run.interrupted",
    "Forks of a run": "forks",
    "Rollbacks": "rollbacks",
    "Writes undone": "compensations",
    "Erasures": "erasures",
    "Runs pruned": "pruned runs",
    "Key rotations": "rotations",
    "Forks of a worker's process": "process forks",
}
"""A soak in which one of these never happened has proved too little, and fails."""

SQLITE_FEATURES = {
    "Readings of the database's files by a worker": "readings",
    "Removals of the owners' folder": "cleanings",
}

BY_CHANCE = {
    "Kills during a rekey": "kills in a rekey",
    "Redrives of a run that was killed too often": "redrives",
}


def unexercised(counts, sqlite):
    features = FEATURES | (SQLITE_FEATURES if sqlite else {})
    return [f"Never exercised: {label}." for label, name in features.items() if not counts[name]]


def table(counts_by_store):
    lines = [["", *counts_by_store], ["---", *["---:"] * len(counts_by_store)]]
    for label, name in (RESULTS | FEATURES | BY_CHANCE | SQLITE_FEATURES).items():
        lines.append([label, *(f"{counts[name]:,}" for counts in counts_by_store.values())])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
