"""What a store raises."""

FORKED = "A runtime does not survive a fork. Open one in each process, after the fork."
WRONG_LOOP = (
    "A Runtime works only on the loop that opened it, and does not survive a fork."
    " From other threads, use a SyncRuntime; in other processes, open one after the fork."
)


class PerdureError(Exception):
    """The base of Perdure's errors."""


class StorageError(PerdureError):
    """The database could not be opened, read or written. A write may still have happened."""


class Stale(PerdureError):
    """A commit was refused because the run has changed since it was loaded. Load it and decide again."""


class Exists(PerdureError):
    """A run id is taken, by a run or by a removed run's tombstone, whose `fingerprint` is empty."""

    def __init__(self, run_id: str, fingerprint: str) -> None:
        super().__init__(f"run {run_id!r} exists already")
        self.run_id = run_id
        self.fingerprint = fingerprint


class Forgotten(PerdureError):
    """A commit was refused because the memory that it deletes has been deleted already."""

    def __init__(self, operation: str) -> None:
        super().__init__("the memory is gone already")
        self.operation = operation
