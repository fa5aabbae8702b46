"""A request to a model as a recorded call: retried, charged, and never made again once it is answered."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from perdure.adapters.kit import failures, matching
from perdure.adapters.kit.calls import RecordedTool, plain_digest
from perdure.adapters.kit.endings import Ending
from perdure.adapters.kit.metering import Reply, record_request
from perdure.adapters.kit.options import ToolOptions
from perdure.agents.policies import Retry
from perdure.agents.running import current_call
from perdure.errors import NotApplied
from perdure.steps.context import Context

Send = Callable[[Reply], Awaitable[Any]]
"""Makes one attempt, with the SDK's own retries off. It fills in the `Reply`, and returns plain data."""


class ModelRequests:
    """Requests that the ledger shows under one `name`. They are reads, unless `options` says otherwise."""

    def __init__(self, name: str, retry: Retry = failures.DEFAULT_RETRY, **options: Any) -> None:
        """`options` are those of `@tool`."""
        options = {"effect": "read", "retry": failures.for_requests(retry), **options}
        self._tool = RecordedTool(ToolOptions({name: options}), name)

    async def make(
        self,
        ctx: Context[Any, Any],
        conversation: object,
        send: Send,
        *,
        model: str,
        parameters: Mapping[str, Any] | None = None,
        instructions: object = None,
        label: str | None = None,
        handled: tuple[Ending, ...] = (),
    ) -> Any:
        """What `send` returns, or returned before. A request that fails for good raises `ToolFailed`.

        The request is known by `conversation`. So that is plain data with nothing that changes between
        entries or deploys: no instructions, tool schemas, random ids or times. Those go in `instructions`,
        which helps to tell requests with equal conversations apart. `handled` is for `Reply.require_whole`.
        """
        asked = json.dumps([model, instructions, parameters], default=lambda odd: type(odd).__name__)
        prompt = plain_digest(asked)[:12]

        async def attempt(_: object) -> Any:
            reply = Reply(current_call(), model)
            record_request(reply.call, model, parameters or {}, prompt=prompt)
            answered = False
            try:
                data = await send(reply)
                answered = True
            except (failures.ProviderUnavailable, failures.ProviderRefused, NotApplied):
                raise
            except Exception as error:
                if transient := failures.as_transient(error):
                    raise transient from error
                raise
            finally:  # What was generated is paid for, however the attempt ends.
                if answered or reply.begun:
                    reply.estimate([instructions, conversation])
                    reply.charge(reply.price())
            reply.require_whole(*handled)
            return data

        said = plain_digest(conversation)
        # A fork or a replan tells one write from another by its arguments.
        shown = {} if self._tool.effect == "read" else {"digest": said}
        key = await matching.key_for(ctx, self._tool.name, said, prompt)
        return await self._tool.call_keyed(ctx, key, shown, attempt, label=label)
