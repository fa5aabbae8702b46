"""How a node runs inside a step, however deeply its graph is nested. Outside a run, nothing changes."""

import asyncio
import dataclasses
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import START
from langgraph.prebuilt import ToolNode
from langgraph.types import PregelExecutableTask

from perdure.adapters.langgraph import checking, internals, updates
from perdure.adapters.langgraph.checkpoints import Saver
from perdure.adapters.langgraph.passes import Escaping, Passes
from perdure.errors import InvalidValue
from perdure.steps import inline
from perdure.steps.context import Context


@dataclasses.dataclass
class _Attempts:
    """Stands in for a node's runnable, which LangGraph invokes once for each attempt."""

    runnable: Any
    passes: Passes

    async def ainvoke(self, input_: Any, config: RunnableConfig) -> Any:
        with self.passes.one():
            try:
                return await self.runnable.ainvoke(input_, internals.for_pass(config, self.passes.answers))
            except Escaping as carrier:
                error = carrier.__cause__
        assert error
        raise error


async def run_node(task: PregelExecutableTask, *args: Any, **options: Any) -> Any:
    if (ctx := inline.context()) is None:
        return await internals.run_node(task, *args, **options)
    saver = internals.checkpointer(task.config)
    _require_safe(task, saver)
    passes = Passes(ctx, name := _name(ctx, task))
    wrapped = dataclasses.replace(task, proc=_Attempts(task.proc, passes))  # type: ignore[arg-type]

    async def run() -> bool:
        await passes.until_answered(lambda: internals.run_node(wrapped, *args, **options | {"stream": False}))
        return passes.plain  # Any other node must run on each entry, to ask for its calls again.

    # A node that is alone in its superstep runs in the step's own task, and a checkpoint follows it.
    alone = isinstance(saver, Saver) and saver.task is asyncio.current_task()
    with inline.still_working(ctx):
        await (run() if alone or task.name == START else updates.run_once(ctx, name, task, run))
    return dict(task.writes).get(internals.RETURNED)


def _name(ctx: Context[Any, Any], task: PregelExecutableTask) -> str:
    """What tells this node's run from the others in the enclosing node or step. Task ids are random."""
    metadata: Any = task.config["metadata"]
    if task.path[-1] is True:  # A `@task`. LangGraph's own count of them goes on across passes.
        return f"{task.name}#{inline.number(ctx, task.name, task.id)}"
    callbacks: Any = task.config["callbacks"]
    invocation = inline.number(ctx, "graph", callbacks.parent_run_id)
    return f"{invocation}:{metadata['langgraph_step']}:{task.name}:{task.path[1]}"


def _require_safe(task: PregelExecutableTask, saver: object) -> None:
    """What `durable` refuses, for a graph that it could not see."""
    if saver is not None and not isinstance(saver, Saver):
        raise InvalidValue(
            f"Node {task.name!r} belongs to a graph with a checkpointer, whose thread would have changed if"
            " this step were entered again. Make the graph a workflow with durable(), or leave out its"
            " checkpointer and thread_id."
        )
    for step in getattr(task.proc, "steps", ()):
        if isinstance(step, ToolNode):
            checking.require_wrapped(step)
