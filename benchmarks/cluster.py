"""A private PostgreSQL cluster on loopback, with fsync on."""

import contextlib
import os
import subprocess
from pathlib import Path

import disk
import psycopg

SCRIPT = Path(__file__).resolve().parents[1] / ".ci" / "postgres"
MISSING = "PostgreSQL is skipped: there is no server in /usr/lib/postgresql. Install Debian's `postgresql`."


def installed():
    return any(Path("/usr/lib/postgresql").glob("*/bin/initdb"))


class Cluster:
    def __init__(self, url, db):
        self.url, self.db = url, db

    def setting(self, name):
        return self.db.execute(f"SHOW {name}").fetchone()[0]

    @contextlib.contextmanager
    def database(self):
        """The URL of a new database, which is dropped afterwards."""
        self.db.execute("CREATE DATABASE bench")
        try:
            yield f"{self.url.rpartition('/')[0]}/bench"
        finally:
            self.db.execute("DROP DATABASE bench WITH (FORCE)")


@contextlib.contextmanager
def started():
    """The shell that starts it removes it when its input ends, and so even if this process is killed."""
    script = (
        "trap '' INT; source \"$0\" >&2"
        ' && echo "$PERDURE_TEST_POSTGRES $_postgres_folder" && read -r; stop_postgres'
    )
    # The server may run as another user, who cannot write in this one's temporary folder.
    environment = os.environ | {"POSTGRES_FSYNC": "on", "TMPDIR": "/tmp"}
    pipe = subprocess.PIPE
    with subprocess.Popen(
        ["bash", "-c", script, SCRIPT], stdin=pipe, stdout=pipe, text=True, env=environment
    ) as shell:
        if not (line := shell.stdout.readline()):
            raise RuntimeError(f"{SCRIPT} could not start a cluster. Its messages are above.")
        url, folder = line.split()
        disk.folders.append(folder)
        with psycopg.connect(url, autocommit=True) as db:
            db.execute("ALTER SYSTEM SET max_wal_size = '128MB'")  # The default lets its log grow to 1 GB.
            db.execute("SELECT pg_reload_conf()")
            cluster = Cluster(url, db)
            assert (cluster.setting("fsync"), cluster.setting("synchronous_commit")) == ("on", "on")
            yield cluster
