"""What people and other systems do to a run under test. Each cue is played once the run is idle."""

import contextlib
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any

from perdure.agents.policies import checked_roles
from perdure.errors import RequestClosed
from perdure.run import Run
from perdure_actors import Duration, seconds

Action = Callable[[Run[Any], Any], object]
"""A function of the run and the dependencies, async or not."""
Cue = Action | Duration

BY = "script"


def approve(
    *, arguments: Mapping[str, Any] | None = None, note: str | None = None, roles: Iterable[str] = ()
) -> Action:
    """A cue for `script=` that approves every waiting call. The options are those of `run.approve`."""
    roles = checked_roles(roles)

    async def approve(run: Run[Any], deps: Any) -> None:
        await _decide_all(run, "approval", run.approve, note=note, arguments=arguments, roles=roles)

    return approve


def deny(*, note: str | None = None, roles: Iterable[str] = ()) -> Action:
    """A cue for `script=` that denies every call that waits for approval."""
    roles = checked_roles(roles)

    async def deny(run: Run[Any], deps: Any) -> None:
        await _decide_all(run, "approval", run.deny, note=note, roles=roles)

    return deny


def answer(value: object, *, roles: Iterable[str] = ()) -> Action:
    """A cue for `script=` that gives this answer to every open question."""
    roles = checked_roles(roles)

    async def answer(run: Run[Any], deps: Any) -> None:
        await _decide_all(run, "question", run.answer, value, roles=roles)

    return answer


def send(name: str, payload: object = None) -> Action:
    """A cue for `script=` that sends the run a signal."""

    async def send(run: Run[Any], deps: Any) -> None:
        await run.send(name, payload)

    return send


_MAKERS: tuple[object, ...] = (approve, deny, answer, send)


async def _decide_all(
    run: Run[Any], kind: str, decide: Callable[..., Awaitable[None]], /, *given: object, **options: object
) -> None:
    if not (requests := [request for request in await run.pending() if request.kind == kind]):
        raise AssertionError(f"The script expects an open {kind}, and there is none.")
    for request in requests:
        with contextlib.suppress(RequestClosed):  # The run goes on at once, and may withdraw the others.
            await decide(request.id, *given, by=BY, **options)


def checked(script: Iterable[Cue]) -> list[Action | float]:
    cues: list[Action | float] = []
    for cue in script:
        if cue in _MAKERS:
            raise TypeError(f"A script takes {getattr(cue, '__name__', '')}(...), with its parentheses.")
        if not callable(cue) and not isinstance(cue, int | float | timedelta):
            raise TypeError(
                f"A script holds cues such as approve(), durations, or functions of (run, deps), not {cue!r}."
            )
        cues.append(cue if callable(cue) else seconds(cue))
    return cues


async def called(function: Callable[..., object], *arguments: object) -> object:
    result = function(*arguments)
    return await result if inspect.isawaitable(result) else result
