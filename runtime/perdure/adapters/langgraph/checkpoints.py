"""A LangGraph checkpoint as plain data, and a copy of a graph whose checkpoints are complete."""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec
from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel, DeltaChannel, LastValue, UntrackedValue
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint
from langgraph.pregel import Pregel

from perdure.adapters.langgraph import internals, values
from perdure.agents.registry import IncompatibleCode
from perdure.errors import InvalidValue

Graph = Pregel[Any, Any, Any, Any]
Stored = dict[str, Any]


class _Latest(LastValue[Any]):
    def update(self, values: Sequence[Any]) -> bool:
        return super().update(values[-1:])


def complete_channels(graph: Graph, limit: int) -> dict[str, Any]:
    """The graph's channels, changed so that a checkpoint holds all that the next superstep needs."""
    channels: dict[str, Any] = {}
    for name, channel in graph.channels.items():
        if isinstance(channel, UntrackedValue):  # The middleware that limits calls keeps its counts in one.
            channel = (LastValue if channel.guard else _Latest)(channel.typ, name)
        elif isinstance(channel, DeltaChannel):
            channel = channel.copy()
            channel.snapshot_frequency = 1
        elif not isinstance(channel, BaseChannel):
            channel = internals.stopping_at(channel, limit)
        channels[name] = channel
    return channels


class Saver(BaseCheckpointSaver[int]):
    """Hands a graph the checkpoint to start from, and takes those that follow."""

    def __init__(self, graph: Graph, stored: Stored | None) -> None:
        super().__init__()
        self.task = asyncio.current_task()
        self._graph, self._stored = graph, stored
        self._latest: tuple[Any, int] | None = None

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple:
        stored = self._stored or {"step": -2, "values": {}, "versions": {}, "seen": {}}
        # Given a list to start from, a transcript keeps its messages in the checkpoint.
        lists: Any = {
            k: [] for k, each in self._graph.channels.items() if isinstance(each, TranscriptChannel)
        }
        checkpoint = empty_checkpoint()
        checkpoint["id"] = stored.get("id", checkpoint["id"])
        checkpoint["channel_values"] = lists | self._values(stored["values"])
        checkpoint["channel_versions"] = dict(stored["versions"])
        checkpoint["versions_seen"] = {node: dict(seen) for node, seen in stored["seen"].items()}
        return CheckpointTuple(config, checkpoint, {"step": stored["step"]}, None, [])

    async def aput(self, config: RunnableConfig, checkpoint: Any, metadata: Any, _: Any) -> RunnableConfig:
        self._latest = checkpoint, metadata["step"]
        return config

    async def aput_writes(self, *_: Any, **__: Any) -> None:
        """A superstep that does not end is entered again, and its nodes' outcomes are in the journal."""

    def latest(self) -> Stored:
        """The last checkpoint that the graph has made."""
        assert self._latest
        checkpoint, step = self._latest
        now = checkpoint["channel_values"]
        before, kept = self._stored["values"] if self._stored else {}, {}
        for name, channel in self._graph.channels.items():
            is_delta = isinstance(channel, DeltaChannel)
            if name in now:
                kept[name] = values.encode(
                    now[name].value if is_delta else now[name], f"The graph's {name!r}"
                )
            elif is_delta and name in before:  # It has a value only in the superstep that changes it.
                kept[name] = before[name]
        kept[internals.SENDS] = [_shortened(send, kept) for send in kept.get(internals.SENDS, ())]
        seen = {
            node: each for node, each in checkpoint["versions_seen"].items() if node != internals.INTERRUPTS
        }
        versions = checkpoint["channel_versions"]
        self._stored = {
            "step": step,
            "id": checkpoint["id"],
            "versions": versions,
            "seen": seen,
            "values": kept,
        }
        return self._stored

    def _values(self, kept: dict[str, Any]) -> dict[str, Any]:
        sends = kept.get(internals.SENDS, ())
        # LangGraph would drop the work of a node that it does not know, and end as if it were done.
        due = [name.removeprefix("branch:to:") for name in kept if name.startswith("branch:to:")]
        for node in (*due, *(send["node"] for send in sends)):
            if node not in self._graph.nodes:
                raise IncompatibleCode(
                    "step_missing",
                    f"The graph has no node {node!r}, which this run is about to run. Keep the node until"
                    " such runs have finished.",
                )
        try:
            decoded: dict[str, Any] = values.decode(
                kept | {internals.SENDS: [_whole(s, kept) for s in sends]}
            )
        except InvalidValue as error:
            raise IncompatibleCode("state_mismatch", str(error)) from None
        return decoded


def _shortened(send: Stored, kept: dict[str, Any]) -> Stored:
    """A `Send` often carries the state, and a new copy of that in each checkpoint would be quadratic."""
    if not isinstance(arg := send["arg"], dict):
        return send
    same = [k for k, v in arg.items() if isinstance(v, list | dict) and v and _equal(v, kept.get(k))]
    return send | {"arg": arg | dict.fromkeys(same), "from_state": same} if same else send


def _whole(send: Stored, kept: dict[str, Any]) -> Stored:
    send = dict(send)
    same = send.pop("from_state", ())
    return send | {"arg": send["arg"] | {name: kept[name] for name in same}} if same else send


def _equal(one: object, other: object) -> bool:
    return one == other and msgspec.json.encode(one) == msgspec.json.encode(other)  # 1 == True
