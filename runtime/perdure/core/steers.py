"""A steer is a user's message to a model at work. It withdraws the writes that have not gone out yet.

The step marks the calls that a steer withdraws, and its result if a steer must keep the run from ending
(`gives_way`). These rules run in the turn that would start the call or end the run. That commit is rejected
if an unread steer has arrived, so none is missed.
"""

from msgspec.structs import replace

from perdure.core import events as e
from perdure.core.live import Ask
from perdure.core.operations import Decision, Failure
from perdure.core.outputs import Outputs
from perdure.core.state import RunState

STEER = "perdure.steer"
WITHDRAWN = Failure("Steered", "the user said something new before it went out, so it was withdrawn")


def overtakes(run: RunState, ask: Ask) -> bool:
    """Whether a steer has come before this call was ever attempted."""
    if not (ask.gives_way and STEER in run.signals):
        return False
    op = run.journal.get(ask.intent.id)
    return op is None or (op.status == "pending" and not op.attempts)


def withdraw(run: RunState, ask: Ask) -> Outputs:
    """Record the call as failed, so that no later entry sends it. A spawn is recorded as such a call too."""
    id_, name = ask.intent.id, ask.intent.name
    if (op := run.journal.get(id_)) is None:
        yield e.Opened(id_, name, replace(ask.intent, kind="effect"))
    elif op.request:
        yield e.Decided(id_, name, op.request.id, Decision("withdrawn"))
    yield e.Failed(id_, name, WITHDRAWN)
