"""Altered ciphertext is damage to one run, and is never decoded."""

import pytest

from perdure import PerdureError, StorageError
from perdure_storage.keys import generate, parse
from perdure_storage.records import Post
from perdure_storage.sql import payloads
from support import marked
from support.marked import sql, word
from support.runs import result, runtime_of
from support.stores import eventually, new_run, opened

KEY, NEW = generate(), generate()


def flipped(value, at):
    if isinstance(value, str):
        return flipped(bytes.fromhex(value), at).hex()
    changed = bytearray(value)
    changed[at] ^= 1
    return bytes(changed)


def put(database, column, value, key):
    where = " AND ".join(f"{name} = ${n}" for n, name in enumerate(column.key, 2))
    sql(database, f"UPDATE {column.table} SET {column.column} = $1 WHERE {where}", value, *key)


def values(database, column):
    key = ", ".join(column.key)
    found = sql(database, f"SELECT {column.column}, {key} FROM {column.table} ORDER BY {key}")
    return [row for row in found if row[0]]


async def test_each_flipped_byte_is_noticed(path):
    async with opened(path, keys=parse([KEY]), fsync=False) as store:
        await store.create(new_run("run"))
        [(body, *key)] = values(path, payloads.EVENT)
        for altered in [*(flipped(body, at) for at in range(len(body))), body[:-1], body[:20], b"", "text"]:
            put(path, payloads.EVENT, altered, key)
            assert (await store.events("run"))[0].body is payloads.DAMAGED


async def test_two_rows_cannot_be_swapped_in_any_column(database):
    async with runtime_of(*marked.AGENTS, database=database, keys=[KEY]) as runtime:
        await marked.plant(runtime, "ann")
        await marked.plant(runtime, "bob")
    async with runtime_of(database=database, keys=[NEW, KEY]) as runtime:
        for name in "ann", "bob":  # Commands that stay unread.
            sql(database, "UPDATE runs SET owner = 1 WHERE id = $1", f"{name}-asking")
            await runtime._engine.store.post(Post(f"{name}-asking", 0.0, b"{}"), lambda _: True)
        for column in payloads.SEALED:
            (first, *here), *_, (last, *there) = values(database, column)
            put(database, column, last, here)
            put(database, column, first, there)
        problems = [each.message for each in (await runtime.doctor()).problems if each.code == "encryption"]
        assert len(problems) == 2 * len(payloads.SEALED)
        assert len((await runtime.list()).items) > 10
        await runtime.pending()
        assert (await runtime.rekey()).damaged == len(problems)


@pytest.mark.logs_errors
@pytest.mark.parametrize("how", ["flipped", "swapped", "plain"])
async def test_an_altered_run_is_parked_and_the_others_go_on(database, how):
    async with runtime_of(database=database) as client:
        for name in "ann", "bob":
            await client.start("helper", {"who": name}, run_id=name)
    plain = values(database, payloads.EVENT)[0][0]
    async with runtime_of(database=database, keys=[KEY]) as client:
        await client.rekey()
    (own, *key), *_ = events = values(database, payloads.EVENT)
    other = next(body for body, run, seq in events if run != key[0] and seq == key[1])
    put(database, payloads.EVENT, {"flipped": flipped(own, -20), "swapped": other, "plain": plain}[how], key)
    async with runtime_of(marked.helper, database=database, keys=[KEY]) as runtime:
        assert await result(await runtime.get("bob")) == word("bob", "childresult")
        [parked] = await eventually(lambda: _parked(runtime))
        assert (parked.id, parked.reason.code) == ("ann", "damaged")


async def _parked(runtime):
    return (await runtime.list(status="needs_attention")).items


async def test_an_altered_memory_is_named_when_asked_for_and_fails_no_search(path):
    async with runtime_of(database=path, keys=[KEY]) as runtime:
        for name in "altered", "whole":
            await runtime.memory.put("scope", name, "green tea")
        (body, *key), _ = values(path, payloads.MEMORY)
        put(path, payloads.MEMORY, flipped(body, -1), key)
        assert [memory.name for memory in await runtime.memory.search("scope", "tea")] == ["whole"]
        with pytest.raises(PerdureError, match="'altered' in scope 'scope' is damaged"):
            await runtime.memory.get("scope", "altered")


async def test_an_altered_or_removed_setting_stops_everything(database):
    async with runtime_of(database=database, keys=[KEY]) as client:
        await client.start("helper", {"who": "ann"})
        sql(database, """UPDATE settings SET value = replace(value, '"plain":false', '"plain":true')""")
        with pytest.raises(StorageError, match=r"'encryption' .* is damaged"):
            await client.list()
        sql(database, "DELETE FROM settings")
        for _ in range(2):
            with pytest.raises(StorageError, match="has lost its setting"):
                await client.start("helper", {"who": "bob"})
