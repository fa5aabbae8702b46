"""The most disk that the benchmarks have used at once. Linux only."""

import contextlib
import os
import tempfile
import threading

SECONDS_BETWEEN_SAMPLES = 0.5

folders = []
peak_mb = 0.0


def files():
    """Those in the folders, and those removed from them while open, as SQLite's temporary files are."""
    for folder in folders:
        for parent, _, names in os.walk(folder):
            yield from (f"{parent}/{name}" for name in names)
    for pid in descendants(os.getpid()):
        with contextlib.suppress(OSError):
            for descriptor in os.listdir(f"/proc/{pid}/fd")[:64]:  # The rest are a chat's sockets.
                target = os.readlink(link := f"/proc/{pid}/fd/{descriptor}")
                if target.endswith(" (deleted)") and target.startswith(tuple(folders)):
                    yield link


def descendants(pid):
    with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{pid}/children") as children:
        for child in children.read().split():
            yield child
            yield from descendants(child)


def sample():
    global peak_mb
    blocks = 0
    for path in files():
        with contextlib.suppress(OSError):  # It has just been removed.
            blocks += os.stat(path).st_blocks
    peak_mb = max(peak_mb, blocks * 512 / 1e6)


@contextlib.contextmanager
def watched():
    """Puts the temporary files of this process and its children in one folder, and samples its size."""

    def keep_sampling():
        while not stopped.wait(SECONDS_BETWEEN_SAMPLES):
            sample()

    with tempfile.TemporaryDirectory(prefix="perdure-bench-") as folder:
        folders.append(folder)
        os.environ["TMPDIR"] = os.environ["SQLITE_TMPDIR"] = tempfile.tempdir = folder
        stopped = threading.Event()
        threading.Thread(target=keep_sampling).start()
        try:
            yield
        finally:
            stopped.set()
