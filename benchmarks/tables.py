"""Prints Markdown tables a row at a time, so that a failure loses none that was measured."""

NAMES = {"perdure": "Perdure", "burr": "Burr", "langgraph": "LangGraph", "dbos": "DBOS"}


def shown(number):
    """To three digits, or as a whole number."""
    return f"{number:,.0f}" if abs(number) >= 99.95 else f"{round(number, 3) + 0:.3g}"


def times(ratio):
    return f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.1f}x" if ratio >= 2 else f"{ratio:.2f}x"


def row(*cells):
    print("| " + " | ".join(c if isinstance(c, str) else shown(c) for c in cells) + " |", flush=True)


def table(title, *columns):
    print()
    row(title, *columns)
    row("---", *["---:"] * len(columns))


def note(text):
    print(f"\n{text}", flush=True)


def peers_table(title):
    table(title, *NAMES.values(), "Repeats")


def peers_row(title, results, cell):
    """`cell` takes a system's name. A system that was not measured is left blank."""
    repeats = [str(results[system]["repeats"]) for system in NAMES if system in results]
    cells = (cell(system) if system in results else "" for system in NAMES)
    row(title, *cells, repeats[0] if len(set(repeats)) == 1 else ", ".join(repeats))


def versus(title, results, figure, *, more_is_better=False):
    """The best is bold, and each peer's figure is followed by how many times better Perdure's is."""
    figures = {system: results[system][figure] for system in NAMES if system in results}
    mine, best = figures["perdure"], (max if more_is_better else min)(figures.values())

    def cell(system):
        theirs = figures[system]
        text = f"**{shown(theirs)}**" if theirs == best and len(figures) > 1 else shown(theirs)
        if system == "perdure":
            return text
        return f"{text} ({times(mine / theirs if more_is_better else theirs / mine)})"

    peers_row(title, results, cell)
