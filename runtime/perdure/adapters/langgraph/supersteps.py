"""`durable`: a graph as a workflow, with one visit and one checkpoint for each superstep."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import Any, Unpack, cast

from langgraph.errors import GraphRecursionError

from perdure.adapters.langgraph import checking, internals, nodes, values
from perdure.adapters.langgraph.checkpoints import Graph, Saver, Stored, complete_channels
from perdure.adapters.langgraph.tools import Guard
from perdure.agents.moves import Done, Move
from perdure.agents.workflow import STEP, Bound, Workflow, _Options
from perdure.errors import InvalidValue
from perdure.values.codec import codec_for

internals.run_nodes_with(nodes.run_node)


def durable(graph: Graph, *, name: str | None = None, **options: Unpack[_Options]) -> Workflow[..., Any]:
    """The graph as a workflow, whose result is its final state. It takes the options of `Agent`.

    Its arguments are the graph's input, and optionally `context=` and `configurable=`. `name` defaults to
    the graph's. The graph itself is not changed.
    """
    checking.require_safe(graph)
    if (name := graph.get_name() if name is None else name) == "LangGraph":
        raise ValueError('Runs are stored under a name, and this graph has none. Give one: name="support".')
    return _GraphWorkflow(graph, name, **options)


class _FinalState:
    """Stands in for the result's `Codec`, so that a caller gets messages and not their plain data."""

    _plain = codec_for(Any)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain, name)

    def exact(self, value: object, what: str) -> tuple[bytes, object]:
        return self._plain.exact(values.encode(value, what), what)[0], value

    def decode(self, stored: bytes, what: str) -> Any:
        return values.decode(self._plain.decode(stored, what))


def _without_random_ids(ending: Any) -> Any:
    if checkpoint := ending["state"].get("checkpoint"):
        ending = ending | {"state": ending["state"] | {"checkpoint": checkpoint | {"id": None}}}
    return values.without_message_ids(ending)


class _GraphWorkflow(Workflow[..., Any]):
    def __init__(self, graph: Graph, name: str, **options: Unpack[_Options]) -> None:
        async def invoke(
            input: Any, context: Any = None, configurable: Any = None, checkpoint: Any = None
        ) -> Any:
            return await graph.ainvoke(input, {"configurable": configurable or {}}, context=context)

        invoke.__name__ = name
        super().__init__(invoke, name, {}, **options)
        self._code.result = cast(Any, _FinalState())
        self._code.for_replay = _without_random_ids
        self._limit = (graph.config or {}).get("recursion_limit", internals.RECURSION_LIMIT)
        self._graph = graph.copy({"channels": complete_channels(graph, self._limit), "checkpointer": None})

    def bind(
        self, /, input: Any, *, context: Any = None, configurable: Mapping[str, Any] | None = None
    ) -> Bound[Any]:
        if input is None:
            raise InvalidValue("A graph's input cannot be None. A run resumes by itself.")
        given = {"input": input, "context": context, "configurable": configurable and dict(configurable)}
        return super().bind(**{name: values.encode(value, f"The {name}") for name, value in given.items()})

    async def _run(self, ctx: Any) -> Move:
        state, stored = ctx.state, ctx.state["checkpoint"]
        if stored and stored["step"] >= self._limit:  # LangGraph counts from where it was resumed.
            raise GraphRecursionError(
                f"The graph has not ended in {self._limit} supersteps. To allow more, give durable() the"
                " graph.with_config(recursion_limit=...)."
            )
        task = asyncio.current_task()
        assert task
        invocation = _paused.pop(task, None)
        if not (invocation and stored and invocation.checkpoint_id == stored["id"]):
            invocation = _Invocation(self._graph, ctx.run_id, state)
            task.add_done_callback(lambda ended: _paused.pop(ended, None))
        if (following := await invocation.advance()) is None:
            # The state keeps its checkpoint, since a fork from the run's end runs this superstep again.
            return Done(invocation.output)
        _paused[task] = invocation
        ctx.state = state | {"input": None, "checkpoint": following}
        return STEP


class _Invocation:
    """A graph that is running from a run's checkpoint, and that stands still between supersteps."""

    def __init__(self, graph: Graph, run_id: str, state: Mapping[str, Any]) -> None:
        stored = state["checkpoint"]
        self._saver = Saver(graph, stored)
        # Superstep 0 takes the input, and gives messages ids.
        self._step: int = stored["step"] if stored else -1
        self.checkpoint_id: str | None = None
        self.output: Any = None
        own = {"thread_id": run_id, **(values.decode(state["configurable"]) or {})}
        self._stream: AsyncIterator[Any] = graph.astream(
            None if stored else values.decode(state["input"]),
            {"configurable": own | internals.using(self._saver), "callbacks": [Guard()]},
            context=values.decode(state["context"]),
            stream_mode=["values", "checkpoints"],
            output_keys=graph.output_channels,
            durability="sync",
        )

    async def advance(self) -> Stored | None:
        """Run one superstep. Returns the checkpoint that follows it, or None if the graph has ended."""
        async for mode, chunk in self._stream:
            if mode == "values":
                self.output = chunk
            elif chunk["next"] and chunk["metadata"]["step"] > self._step:  # No next node has begun yet.
                stored = self._saver.latest()
                self._step, self.checkpoint_id = stored["step"], stored["id"]
                return stored
        return None


_paused: dict[asyncio.Task[Any], _Invocation] = {}
"""A run's visits share a task while they follow each other at once. Going on costs less than resuming."""
