"""The same agents in each system. Each module has a `System`.

In `perdure`, `burr`, `langgraph` and `dbos`, it has these methods:

open()                      connect to runs.db in the current folder
run(kind, run_id, steps)    run to the end: "count", "write", "chat", "state" or "refund"
resume(kind, run_id)        finish a run that a dead process left
park(run_id)                run up to a wait for approval
approve(run_id)             approve, and return once the next step has run

`bare` has only the first two. In the others, `open(url)` takes the provider's address, and there is one more:

chat(run_id)                in `chat_*`: open a chat, and return a function that streams a message's answer
run(run_id, text)           in `graph_*`: run to the end, and return the graph's state
"""
