"""The released code, taken from git's history, so that tests can run real processes of it.

Ask for the `released` fixture.
"""

import contextlib
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from support.programs import ROOT, output_of, run_python

COMMIT = "1b5a6e9"
_FOLDERS = ("actors", "storage", "runtime", "tests")


@dataclass
class Release:
    """A checkout of the release. Its programs import its packages, and its `release` and `support`."""

    folder: Path

    @classmethod
    def unpack(cls, folder):
        """None if there is no history, as in a shallow clone or a source archive."""
        git = ["git", "-C", ROOT]
        try:
            subprocess.run([*git, "cat-file", "-e", f"{COMMIT}^{{commit}}"], check=True, capture_output=True)
        except (FileNotFoundError, subprocess.CalledProcessError):
            return None
        archive = subprocess.check_output([*git, "archive", COMMIT])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        self = cls(folder)
        assert Path(self.run("import perdure; print(perdure.__file__)").strip()).is_relative_to(folder)
        return self

    @property
    def env(self):
        """What to add to a process's environment for it to run the release."""
        return {"PYTHONPATH": os.pathsep.join(str(self.folder / name) for name in _FOLDERS)}

    def run(self, body, *arguments):
        """What `body` prints. It may use top-level await, and finds its arguments in `argv`."""
        return output_of(run_python("-c", _script(body), *arguments, env=self.env))

    @contextlib.contextmanager
    def process(self, body, *arguments):
        """The same as a live process with text pipes, which is killed when the block ends."""
        with subprocess.Popen(
            [sys.executable, "-u", "-c", _script(body), *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **self.env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as child:
            try:
                yield child
            finally:
                child.kill()


def _script(body):
    indented = textwrap.indent(textwrap.dedent(body), "    ")
    return f"import asyncio, os, sys\nasync def main(*argv):\n{indented}\nasyncio.run(main(*sys.argv[1:]))"
