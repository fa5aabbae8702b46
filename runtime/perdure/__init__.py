"""Perdure keeps AI-agent runs alive through crashes, inside your own async process.

This is all that an application imports, besides `perdure.testing` and the extras: `perdure.adapters`,
`perdure.ai`, `perdure.mcp`, `perdure.otel`, `perdure.sql` and `perdure.web`.
"""

from perdure.agents.agent import Agent
from perdure.agents.call import Call
from perdure.agents.moves import Done, Fail, Move
from perdure.agents.policies import Limit, Retry
from perdure.agents.running import current_call
from perdure.agents.tool import Tool, tool
from perdure.agents.workflow import Bound, Workflow, workflow
from perdure.core.operations import Reason
from perdure.core.status import Status
from perdure.errors import (
    ApprovalDenied,
    ApprovalExpired,
    Conflict,
    InvalidValue,
    NotAllowed,
    NotApplied,
    NotFound,
    PerdureError,
    RequestClosed,
    RunCancelled,
    RunEnded,
    RunFailed,
    StorageError,
    ToolFailed,
)
from perdure.history.explain import Explanation
from perdure.run import Run
from perdure.runtime import Runtime
from perdure.schedule import Schedule
from perdure.steps.children import Child
from perdure.steps.context import Context, current_context
from perdure.stored.checkpoints import Change, Checkpoint
from perdure.sync import SyncRun, SyncRuntime
from perdure.upkeep.prune import Retention
from perdure.values.attachments import Attachment
from perdure.views import Chunk, Effect, Event, HumanRequest, Notice, RunSummary, Snapshot
from perdure.working.artifacts import Artifact
from perdure.working.budget import Budget
from perdure.working.conversation import Message, ToolCall
from perdure.working.goal import Goal
from perdure.working.memory import Memory
from perdure.working.observations import Observation
from perdure.working.plan import Plan, PlanItem
from perdure.working.projection import Projection
from perdure.working.scratchpad import Scratchpad
from perdure_actors import Backoff, Clock, Restart
from perdure_storage.records import Usage

__all__ = [
    "Agent",
    "ApprovalDenied",
    "ApprovalExpired",
    "Artifact",
    "Attachment",
    "Backoff",
    "Bound",
    "Budget",
    "Call",
    "Change",
    "Checkpoint",
    "Child",
    "Chunk",
    "Clock",
    "Conflict",
    "Context",
    "Done",
    "Effect",
    "Event",
    "Explanation",
    "Fail",
    "Goal",
    "HumanRequest",
    "InvalidValue",
    "Limit",
    "Memory",
    "Message",
    "Move",
    "NotAllowed",
    "NotApplied",
    "NotFound",
    "Notice",
    "Observation",
    "PerdureError",
    "Plan",
    "PlanItem",
    "Projection",
    "Reason",
    "RequestClosed",
    "Restart",
    "Retention",
    "Retry",
    "Run",
    "RunCancelled",
    "RunEnded",
    "RunFailed",
    "RunSummary",
    "Runtime",
    "Schedule",
    "Scratchpad",
    "Snapshot",
    "Status",
    "StorageError",
    "SyncRun",
    "SyncRuntime",
    "Tool",
    "ToolCall",
    "ToolFailed",
    "Usage",
    "Workflow",
    "current_call",
    "current_context",
    "tool",
    "workflow",
]
