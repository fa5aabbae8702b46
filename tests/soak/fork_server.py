"""A process that imports the frameworks, and forks the worker that has their agents.

They make a process several times larger, and slower to fork and to kill. The other workers do without them.
"""

import os

from soak import service, worker
from soak.setting import forking


class ForkServer:
    def __init__(self, setting):
        self._pipe, theirs = forking.Pipe()
        self.process = forking.Process(target=_serve, args=[setting, theirs])
        self.process.start()
        theirs.close()

    def start(self, *arguments):
        """Takes what `worker.start` does after the setting and the agents. There is one worker at a time."""
        return _Remote(self._ask, self._ask("start", *arguments))

    def _ask(self, *request):
        self._pipe.send(request)
        return self._pipe.recv()


class _Remote:
    """The part of a `multiprocessing.Process` that the soak uses."""

    def __init__(self, ask, pid):
        self._ask, self.pid = ask, pid

    @property
    def exitcode(self):
        return self._ask("exitcode")

    def kill(self):
        self._ask("kill")

    def join(self):
        self._ask("join")


def _serve(setting, pipe):
    from soak import frameworks

    service.warm_up(frameworks.AGENTS)
    storm, setting.parent = setting.parent, os.getpid()
    while os.getppid() == storm:
        if not pipe.poll(1):
            continue
        match pipe.recv():
            case ("start", *arguments):
                process = worker.start(setting, frameworks.AGENTS, *arguments)
                pipe.send(process.pid)
            case ("exitcode",):
                pipe.send(process.exitcode)
            case (method,):
                pipe.send(getattr(process, method)())
    os._exit(1)  # Without waiting for the worker, which goes when it finds itself an orphan.
