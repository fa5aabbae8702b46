"""PostgreSQL for tests: a schema on the shared server, or a whole cluster to stop and start."""

import asyncio
import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

VARIABLE = "PERDURE_TEST_POSTGRES"


def server_url():
    """The URL of the tests' server. Skips the test if there is none."""
    if not os.environ.get(VARIABLE):
        pytest.skip(f"needs PostgreSQL: set {VARIABLE} to a URL, or `source .ci/postgres`")
    return os.environ[VARIABLE]


def with_schema(server, schema):
    return f"{server}{'&' if '?' in server else '?'}schema={schema}"


@contextlib.contextmanager
def fresh_database():
    """The URL of a schema that nobody has used, which is dropped afterwards."""
    server, schema = server_url(), f"test_{uuid.uuid4().hex}"
    try:
        yield with_schema(server, schema)
    finally:
        query(server, f"DROP SCHEMA IF EXISTS {schema} CASCADE")


async def connect(url):
    """A plain connection that sees the tables of the schema that `url` names."""
    import asyncpg

    from perdure_storage.postgres.schema import MIGRATIONS

    parts = urlsplit(url)
    parameters = dict(parse_qsl(parts.query))
    settings = {"search_path": parameters.pop("schema", "perdure"), "lock_timeout": "30s"}
    settings["perdure.format"] = str(len(MIGRATIONS))
    return await asyncpg.connect(
        parts._replace(query=urlencode(parameters)).geturl(), server_settings=settings
    )


def query(url, sql, *parameters):
    """The rows of one statement, with `$1` placeholders. Blocks, with or without an event loop running."""

    async def fetch():
        connection = await connect(url)
        try:
            return [tuple(row) for row in await connection.fetch(sql, *parameters)]
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, fetch()).result()


def end_session(url, owner):
    """Do to an owner what a failover or an operator would, and wait until its lock is gone."""
    holder = "FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 AND mode = 'ExclusiveLock'"
    holder += " AND classid::int8 << 32 | objid::int8 = $1"
    assert query(url, f"SELECT pg_terminate_backend(pid) {holder}", owner) == [(True,)]
    while query(url, f"SELECT {holder}", owner):
        pass


class Cluster:
    """A server of one test's own, on loopback. With a password, it asks for it."""

    def __init__(self, password=None):
        server_url()
        found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
        if not any(found):
            pytest.skip("needs PostgreSQL's initdb and pg_ctl on this machine")
        self._programs = Path(next(filter(None, found))).resolve().parent
        self._user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        self._password = password
        self.port = _free_port()
        self.url = f"postgresql://perdure{f':{password}' if password else ''}@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="perdure-postgres."))
        (self._folder / "password").write_text(self._password or "unused")
        if self._user:
            shutil.chown(self._folder, self._user)
            shutil.chown(self._folder / "password", self._user)
        auth = "scram-sha-256" if self._password else "trust"
        self._run("initdb", "-U", "perdure", "-A", auth, "--pwfile=password", "-EUTF8", "--no-locale", "-N")
        self.start()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(subprocess.CalledProcessError):
            self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "--log=log", "--options", options)

    def crash(self):
        """Stop with no checkpoint and no goodbye, so that the next start is a recovery."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata=data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)


@contextlib.contextmanager
def pooler(cluster, **settings):
    """The URL of a PgBouncer in front of `cluster`, with these settings."""
    if not (program := shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")):
        pytest.skip("needs pgbouncer on this machine")
    port = _free_port()
    settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_type": "any"}
    settings |= {"log_connections": 0, "log_disconnections": 0}
    with tempfile.NamedTemporaryFile("w", suffix=".ini") as file:
        print(f"[databases]\npostgres = host=127.0.0.1 port={cluster.port} user=perdure", file=file)
        print("[pgbouncer]", *(f"{k} = {v}" for k, v in settings.items()), sep="\n", file=file, flush=True)
        os.chmod(file.name, 0o644)
        user = "postgres" if os.geteuid() == 0 else None
        with subprocess.Popen([program, file.name], user=user, stderr=subprocess.PIPE, text=True) as child:
            try:
                assert any("process up" in line for line in child.stderr)
                yield f"postgresql://perdure@127.0.0.1:{port}/postgres"
            finally:
                child.kill()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]
