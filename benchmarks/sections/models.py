"""Agents on real SDKs, with Perdure and without it."""

import provider
from harness import compare, size
from tables import note, row, table


def chats():
    count, turns, rate = size((1000, 100, 10), (4, 2, 10))
    ours, plain = compare("chats", count, turns, rate, chat_perdure=1, chat_pydantic_ai=1).values()
    table(f"{count:,} open chats, in milliseconds", "`ModelAgent` on Perdure", "pydantic-ai's requests alone")
    for load, prefix in (f"{rate} messages a second", ""), (f"All {count:,} at once", "burst_"):
        for title, figure in (
            ("CPU for a turn", "cpu_ms"),
            ("first token, median", "first_ms"),
            ("first token, p99", "first_p99_ms"),
        ):
            row(f"{load}: {title}", ours[prefix + figure], plain[prefix + figure])
    note(
        f"One run each: {turns} turns at that rate, then a turn of every chat. The scripted provider sends"
        f" the first of {len(provider.WORDS)} words at once, and one more every"
        f" {provider.SECONDS_PER_WORD * 1e3:.0f} ms."
    )


def langgraph():
    columns = "On Perdure's adapter", "On `AsyncSqliteSaver`", "Nothing stored"
    table("The same LangGraph agent", *columns, "Repeats")
    for runs, calls in size([(1, 40), (30, 4)], [(2, 2)]):
        found = compare("tool_loop", runs, calls, graph_perdure=3, graph_langgraph=3, graph_unsaved=1)
        load = f"One run of {calls} tool calls" if runs == 1 else f"{runs} runs of {calls} tool calls at once"
        repeats = ", ".join(str(each["repeats"]) for each in found.values())
        for title, figure in ("seconds", "seconds"), ("CPU seconds", "cpu_seconds"), ("file, MB", "file_mb"):
            row(f"{load}: {title}", *(each[figure] or "" for each in found.values()), repeats)
    note("The scripted provider answers at once, unstreamed. Half the calls are 1 KB reads, and half writes.")
