"""Asking the person at the terminal to decide a request, while the runtime keeps running."""

import asyncio
import contextlib
import os
import sys
import threading
from collections.abc import Sequence

from perdure import Conflict, HumanRequest, InvalidValue, RequestClosed, Run
from perdure.cli import answers, inputs, output, wording

LOOK_SECONDS = 0.25


class Keyboard:
    """Lines from the terminal. They are read on a daemon thread, which no exit has to wait for."""

    def __init__(self) -> None:
        self.present = sys.stdin.isatty() and sys.stderr.isatty()
        self._lines: asyncio.Queue[bytes] | None = None

    def forget(self) -> None:
        """Drop what was typed ahead, so that nothing is approved before it is shown."""
        if sys.platform != "win32":
            import termios

            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        while self._lines and not self._lines.empty():
            self._lines.get_nowait()

    async def ask(self, prompt: str) -> str:
        if self._lines is None:
            self._lines = asyncio.Queue()
            threading.Thread(
                target=_read, args=(asyncio.get_running_loop(), self._lines), daemon=True
            ).start()
        print(prompt, end="", file=sys.stderr, flush=True)
        if not (line := await self._lines.get()):
            raise EOFError
        return line.decode(sys.stdin.encoding, errors="replace").strip()


def _read(loop: asyncio.AbstractEventLoop, lines: asyncio.Queue[bytes]) -> None:
    with contextlib.suppress(RuntimeError, OSError):  # The loop or the terminal has closed.
        while line := os.read(sys.stdin.fileno(), 65536):
            loop.call_soon_threadsafe(lines.put_nowait, line)
        loop.call_soon_threadsafe(lines.put_nowait, b"")


async def decide(
    keyboard: Keyboard, run: Run, request: HumanRequest, by: str | None, roles: Sequence[str]
) -> None:
    """Return once the request is closed, here or elsewhere, or the person has left it for later."""
    dialogue = asyncio.create_task(_dialogue(keyboard, run, request, by, roles))
    try:
        while not (await asyncio.wait([dialogue], timeout=LOOK_SECONDS))[0]:
            if request not in await run.pending() and not (await asyncio.wait([dialogue], timeout=0.1))[0]:
                output.remark("")
                return output.remark("The request is no longer open.", "yellow")
        return dialogue.result()
    except EOFError:
        keyboard.present = False
        return output.remark("")
    except (Conflict, RequestClosed) as late:
        return output.remark(wording.reworded(str(late)), "yellow")
    finally:
        dialogue.cancel()


async def _dialogue(
    keyboard: Keyboard, run: Run, request: HumanRequest, by: str | None, roles: Sequence[str]
) -> None:
    keyboard.forget()
    output.remark(f"Run {request.run_id} asks: {wording.addressed(request)}", "bold yellow")
    while True:
        try:
            if request.kind == "question":
                if typed := await keyboard.ask("Answer (Ctrl-D for later): "):
                    return await run.answer(
                        request.id, answers.understood(typed, request.schema), by=by, roles=roles
                    )
                continue
            match (await keyboard.ask("Approve? [y]es, [n]o, [e]dit, [l]ater: ")).lower():
                case "y" | "yes":
                    return await run.approve(request.id, by=by, roles=roles)
                case "n" | "no":
                    return await run.deny(request.id, by=by, roles=roles)
                case "e" | "edit":
                    if typed := await keyboard.ask("The arguments to change, as JSON: "):
                        return await run.approve(
                            request.id, by=by, roles=roles, arguments=inputs.record(typed, "The edit")
                        )
                case "l" | "later":
                    raise EOFError
        except InvalidValue as error:
            output.complain(wording.complaint(error))
