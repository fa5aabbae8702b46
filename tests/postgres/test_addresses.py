"""URLs: what they name, and that their passwords are never shown."""

import logging
import socket
import traceback
from pathlib import Path

import pytest

from perdure_storage.connect import shown, store_for
from perdure_storage.errors import StorageError
from support.postgres import Cluster, query
from support.stores import new_run, opened, process

PASSWORD = "hunter2"


async def refusal_of(url):
    with pytest.raises(StorageError) as refusal:
        await store_for(url).open(["refund"])
    assert "hunter" not in "".join(traceback.format_exception(refusal.value))
    return str(refusal.value)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://ann:hunter2@db:5433/shop", "postgresql://ann@db:5433/shop"),
        ("postgres://ann:hun:ter%402@db/shop?schema=agents", "postgresql://ann@db/shop?schema=agents"),
        ("postgresql://db/shop?password=hunter2&sslpassword=hunter2", "postgresql://db/shop"),
        ("POSTGRESQL://:hunter2@[::1]:1,db:2/shop\n", "postgresql://[::1]:1,db:2/shop"),
        ("postgresql:///shop?host=/run/postgresql", "postgresql:///shop?host=/run/postgresql"),
        ("postgresql+asyncpg://ann:hunter2@db/shop", "postgresql://ann@db/shop"),
        (' "postgresql://ann:hunter2@db/shop"\r\n', "postgresql://ann@db/shop"),
        ("host=db user=ann password=hunter2 dbname=shop", "postgresql://ann@/shop?host=db"),
        (r"password = 'it\'s hunter2' dbname='my shop'", "postgresql:///my%20shop"),
        ("host=db hostaddr=::1 schema=agents", "postgresql://?host=%5B%3A%3A1%5D&schema=agents"),
        ("Host=db;Password=hunter2", "(a name that may hold a password)"),
        ("runs.db", "runs.db"),
        ("user=ann/runs.db", "user=ann/runs.db"),
        ("host=web1.db", "host=web1.db"),
    ],
)
def test_a_name_is_shown_without_its_password(url, expected):
    assert shown(url) == expected


@pytest.mark.parametrize(
    "url",
    [
        *(f"postgresql://ann:hunter{mark}hunter@127.0.0.1/shop" for mark in "@/?#[]"),
        "postgresql://ann:12/hunter2@127.0.0.1/shop",
        "postgresql://ann:hunter2",
        "postgresql://127.0.0.1/shop?password=x&hunter2",
        Path("postgresql://ann:hunter2@127.0.0.1/shop"),
    ],
)
def test_a_url_that_cannot_be_read_is_not_quoted(url):
    with pytest.raises(StorageError, match="percent-encode") as refusal:
        store_for(url)
    assert "hunter" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("host=db password=my hunter2", "single quotes"),
        ("host=db password='hunter2", "single quotes"),
        ("host=db user= password=hunter2", "single quotes"),
        ("host=db;password=hunter2", "single quotes"),
        ("host=db password=x hunter2=y", "single quotes"),
        ("dbname=postgresql://ann:hunter2@db/shop", "other text before a URL"),
        ("Server=db;User Id=ann;Password=hunter2", "another driver"),
        ("Host=db;Database=shop", "another driver"),
        ("ann:hunter2@db/shop", "mistyped URL"),
        ("jdbc:postgresql://db/shop?password=hunter2", "Remove jdbc:"),
        ("sqlite:///runs.db", "the path alone"),
        (Path("sqlite+aiosqlite:///runs.db"), "the path alone"),
        ("PGPASSWORD=hunter2 psql postgresql://db/shop", "other text before a URL"),
        ("'postgresql://ann:hunter2@db/shop", "stray quote"),
        ('"runs.db"', "quotes or whitespace"),
        ("runs.db\n", "quotes or whitespace"),
        *(
            (f"postgresql://ann:hunter2@db/shop?{name}={value}", f"asks for {name}")
            for name, value in [
                ("channel_binding", "require"),
                ("gssencmode", "require"),
                ("require_auth", "scram-sha-256"),
                ("requirepeer", "postgres"),
                ("sslcrldir", "/etc/revoked"),
                ("sslcertmode", "require"),
            ]
        ),
        ("host=db sslrootcert=system sslmode=require", "Use sslmode=verify-full"),
    ],
)
def test_what_is_pasted_wrongly_is_refused_with_advice(name, advice):
    with pytest.raises(StorageError, match=advice) as refusal:
        store_for(name)
    assert "hunter" not in str(refusal.value)


async def test_a_file_that_has_an_odd_name_already_is_not_passed_over(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with opened("runs.db") as store:
        await store.create(new_run("a"))
    Path("runs.db").rename("runs.db ")
    async with opened("runs.db ") as store:
        assert await store.load("a")

    Path("runs.db ").rename(name := "host=db password=hunter2")
    with pytest.raises(StorageError, match="Rename the file"):
        store_for(name)


@pytest.mark.parametrize(
    "name",
    [
        "host=127.0.0.1 port={port} user=perdure password='hunter 2' dbname=postgres schema=pasted",
        "'postgresql+psycopg://perdure@127.0.0.1:{port}/postgres?schema=pasted'",
        "postgresql://perdure@localhost:{port}/postgres?schema=pasted&hostaddr=127.0.0.1",
        "postgresql://perdure@127.0.0.1:{port}/postgres?schema=pasted&channel_binding=prefer&gssencmode=disable"
        "&keepalives=1&keepalives_idle=30&sslsni=1&sslcompression=0&load_balance_hosts=disable&requiressl=0"
        "&client_encoding=LATIN1&fallback_application_name=shop&options=-c%20work_mem%3D8MB"
        "&target_session_attrs=read-write",
    ],
)
async def test_what_libpq_or_sqlalchemy_would_take_reaches_the_server(cluster, name):
    run_id = f"\N{SNOWMAN} {len(name)}"
    async with opened(name.format(port=cluster.port)) as store:
        await store.create(new_run(run_id))
    assert (run_id,) in query(cluster.url, "SELECT id FROM pasted.runs")


@pytest.mark.parametrize("asking", ["sslmode=require", "ssl=true", "ssl=require", "requiressl=1"])
async def test_asking_for_tls_never_gives_a_plain_session(cluster, asking):
    assert "rejected SSL" in await refusal_of(f"{cluster.url}?{asking}")


@pytest.mark.parametrize("name", ["", "Agents", "pg_temp", "a%22%3Bdrop", "1st", "x" * 64])
def test_a_schema_must_have_a_plain_name(name):
    with pytest.raises(StorageError, match="lower-case letters"):
        store_for(f"postgresql://127.0.0.1/shop?schema={name}")


async def test_a_server_that_is_down_or_silent_is_named():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{ours.getsockname()[1]}/shop"
        url = f"postgresql://ann:{PASSWORD}@{place}?connect_timeout=1"
        assert f"Cannot connect to postgresql://ann@{place}" in await refusal_of(url)
        ours.listen()
        assert "no answer in time" in await refusal_of(url)


async def test_a_server_with_passwords_and_rights(caplog):
    caplog.set_level(logging.DEBUG)
    with Cluster(PASSWORD) as cluster:
        async with opened(cluster.url) as store:
            await store.create(new_run("a"))
            assert "hunter" not in repr(vars(store))
        assert query(cluster.url, "SELECT id FROM perdure.runs") == [("a",)]

        assert "Check the user and the password" in await refusal_of(cluster.url.replace("2@", "3@"))
        assert "Create the database first" in await refusal_of(f"{cluster.url}_missing")
        assert "sslmode" in await refusal_of(f"{cluster.url}?sslmode=perhaps")
        query(cluster.url, "CREATE DATABASE postgres_old ENCODING LATIN1 TEMPLATE template0")
        assert "UTF8" in await refusal_of(f"{cluster.url}_old")

        query(cluster.url, f"CREATE ROLE ann LOGIN PASSWORD '{PASSWORD}'")
        anns = cluster.url.replace("perdure:", "ann:")
        assert "Grant this user" in await refusal_of(f"{anns}?schema=ann")
        query(cluster.url, "CREATE SCHEMA ann AUTHORIZATION ann")
        async with opened(f"{anns}?schema=ann") as store:
            await store.create(new_run("b"))

        query(cluster.url, "GRANT USAGE ON SCHEMA perdure TO ann")
        query(cluster.url, "GRANT SELECT ON ALL TABLES IN SCHEMA perdure TO ann")
        async with opened(anns, agents=()) as reader:
            assert ((await reader.load("a")).row.id, await reader.workers()) == ("a", [])
    assert "hunter" not in caplog.text


def test_the_driver_is_needed_only_for_a_url():
    script = """
print("asyncpg" in sys.modules)
sys.modules["asyncpg"] = None
try:
    store_for("postgresql://127.0.0.1/shop")
except Exception as error:
    print(error)
"""
    with process(script) as child:
        loaded, message = child.stdout.read().splitlines()
    assert loaded == "False"
    assert "extra `postgres`" in message
