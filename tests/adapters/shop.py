"""What the contract suite asks each adapter to build.

An adapter joins the suite with one file in `drivers/`, which has:

    PROTOCOLS = [...]     Those of "chat", "responses" and "messages" to try. Most cases use the first.
    SHAPES = [...]        Those of "single", "sub_agent" and "handoff" that the framework has.
    def build(shop)       A Perdure agent that runs the framework on `shop`.
    def state(prompt)     Its state, for a user's message.
    def answer(result)    The model's last text, from the run's result.

`PROTOCOLS` and `SHAPES` are literals, since they are read without importing the driver.
"""

import asyncio
import importlib
from dataclasses import dataclass, field

from perdure import NotApplied, current_call
from support.world import World, die


@dataclass
class Shop:
    """With the shape "single", one agent has `tools`. In the others, an agent named "clerk" has them, and the
    first agent has only `ask_clerk(input: str)`, which runs the clerk on that message and returns its
    answer, or `transfer_to_clerk()`, which hands it the conversation.
    """

    driver: str
    protocol: str
    url: str
    """The provider's base URL. Any key will do."""
    world_path: str
    shape: str = "single"
    stream: bool = False
    """If set, the driver must have the provider stream. Otherwise it may."""
    instructions: str = "You work for a shop."
    gated: bool = False
    reconciled: bool = False
    guarded: bool = False
    """An order is refunded once in all, and only finance may approve that."""
    mishaps: dict[str, str] = field(default_factory=dict)
    """By write: "refuse" or "hang" before it is applied, or "lose" its answer or "die" afterwards."""

    @property
    def model(self):
        return "claude-haiku-4-5" if self.protocol == "messages" else "gpt-4o"

    @property
    def tools(self):
        """Plain async functions, with annotations and docstrings."""

        async def lookup(order_id: str) -> str:
            """Find an order."""
            return self.world.apply(f"lookup {order_id}")

        async def refund(order_id: str, cents: int) -> str:
            """Pay money back."""
            return await self._write(f"refund {order_id} {cents}")

        async def email(to: str) -> str:
            """Tell a customer."""
            return await self._write(f"email {to}")

        return [lookup, refund, email]

    @property
    def options(self):
        """For the adapter's `tools=`."""
        options = {"lookup": {"effect": "read"}, "refund": {"compensate": self._take_back}}
        if self.gated:
            options["refund"]["approval"] = lambda cents: cents > 5000
        if self.guarded:
            options["refund"] |= {"approval": True, "approvers": "finance", "once": lambda order_id: order_id}
        if self.reconciled:
            options["refund"] |= {"reconcile": self._find, "settle": 0}
            options["email"] = {"reconcile": self._find, "settle": 0}
        return options

    @property
    def world(self):
        return World(self.world_path)

    @property
    def adapter(self):
        return importlib.import_module(f"adapters.drivers.{self.driver}")

    async def _write(self, what):
        mishap = self.mishaps.get(what)
        if mishap == "refuse":
            raise NotApplied("the bank is closed")
        if mishap == "hang":
            await asyncio.Event().wait()
        receipt = self.world.apply(what, current_call().idempotency_key)
        if mishap == "lose":
            raise ConnectionResetError("the answer was lost")
        if mishap == "die":
            die()
        return receipt

    async def _find(self, call, **arguments):
        if receipt := self.world.find(call.idempotency_key):
            return receipt
        raise NotApplied

    async def _take_back(self, call, result, order_id, cents):
        return self.world.apply(f"take back {order_id} {cents}")
