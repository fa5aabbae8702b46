"""What the processes of one soak share. They are forks of one parent, and the counters are shared memory."""

import logging
import multiprocessing
import os
from pathlib import Path

from perdure_storage.keys import generate
from soak.journal import Journal

PATIENCE_SECONDS = 120
ROTATIONS = 3

forking = multiprocessing.get_context("fork")  # A child of a warm parent is at work within milliseconds.


class Setting:
    def __init__(self, database, folder, workers):
        self.database, self.workers = str(database), workers
        self.framework_slot = workers - 1
        """The one worker that has the frameworks' agents. The others share the rest."""
        self.file = None if "://" in self.database else Path(database).absolute()
        self.journal = Journal(folder / "journal")
        self.keys = [generate() for _ in range(ROTATIONS + 1)]
        """Oldest first."""
        (folder / "keys").write_text(",".join(self.keys))
        self.parent = os.getpid()
        self.released = forking.RawValue("i", 0)
        """How many jobs may have been started."""
        self.calm = forking.RawValue("b", False)
        """Whether the last kill is over."""
        self.rekey_due = forking.RawValue("b", False)
        self.next_job = forking.RawArray("i", workers)
        """For each worker, the first job that it may still have to start."""
        self.unburied = forking.RawArray("i", workers)
        """Each worker's process id, until its death has been seen."""

    def note_logged_errors(self):
        """An error in the runtime's own log is a fault, even if the run goes on."""
        handler = logging.Handler(logging.ERROR)
        handler.emit = lambda record: self.journal.note("problem", logging.Formatter().format(record))
        for logger in map(logging.getLogger, ("perdure", "asyncio")):
            logger.addHandler(handler)
            logger.setLevel(logging.ERROR)

    def orphaned(self):
        return os.getppid() != self.parent
