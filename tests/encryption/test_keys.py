"""Giving keys, lacking them, and never showing them."""

import base64
import json
import logging

import pytest

from perdure import InvalidValue, Runtime, StorageError, SyncRuntime
from support import marked
from support.marked import Customer, found, word
from support.programs import output_of, run_python
from support.runs import idle, runtime_of

KEY, OTHER = (base64.urlsafe_b64encode(bytes([n]) * 32).decode() for n in (1, 2))  # The same in each worker.


@pytest.mark.parametrize(
    "keys", [[KEY[:-5]], [KEY, f"{OTHER}AAAA"], [KEY.encode()], KEY.encode(), {KEY}, f"{KEY},", "", [None], 7]
)
def test_a_malformed_key_is_refused_and_not_quoted(keys):
    with pytest.raises(InvalidValue, match="keys=") as refused:
        Runtime(":memory:", keys=keys)
    assert KEY[:8] not in repr(refused.value)
    assert OTHER[:8] not in repr(refused.value)


async def test_a_process_without_the_current_key_cannot_open(database):
    async with runtime_of(marked.asking, database=database, keys=[KEY, OTHER]):
        pass
    for keys, why in ([], "has no key"), ([OTHER], "lacks its current key"):
        for agents in [], [marked.asking]:
            with pytest.raises(StorageError, match=why):
                await runtime_of(*agents, database=database, keys=keys).__aenter__()
    async with runtime_of(database=database, keys=[OTHER, KEY]) as runtime:  # The order changes nothing.
        await runtime.memory.put("scope", "name", "value")
    async with runtime_of(database=database, keys=[KEY]) as runtime:
        assert (await runtime.memory.get("scope", "name")).value == "value"
        assert (await runtime.health()).ok


async def test_reading_with_keys_does_not_turn_encryption_on(database):
    async with runtime_of(database=database) as plain:
        await plain.memory.put("scope", "name", "value")
        async with runtime_of(database=database, keys=[KEY]) as keyed:
            assert [problem.code for problem in (await keyed.doctor()).problems] == ["encryption"]
            assert [problem.code for problem in (await keyed.health()).problems] == ["unencrypted"]
            await plain.memory.put("scope", "name", "still allowed")
            await keyed.memory.put("scope", "name", "encrypted")
        with pytest.raises(StorageError, match="has no key"):
            await plain.memory.put("scope", "name", "plain again")


async def test_a_rekey_needs_a_key():
    async with runtime_of() as runtime:
        with pytest.raises(StorageError, match="perdure keygen"):
            await runtime.rekey()


async def test_keys_are_in_no_log_repr_or_file(database, caplog):
    caplog.set_level(logging.DEBUG)
    async with runtime_of(marked.asking, database=database, keys=[KEY], log_payloads=True) as runtime:
        await idle(await runtime.start(marked.asking, Customer("ann")))
    async with runtime_of(database=database, keys=[OTHER, KEY]) as runtime:
        await runtime.rekey()
        store = runtime._engine.store
        shown = repr([vars(runtime), vars(store), vars(store._keyring), await store.encryption()])
    with pytest.raises(StorageError) as refused:
        await runtime_of(database=database, keys=[KEY]).__aenter__()
    assert caplog.text
    seen = f"{caplog.text} {shown} {refused.value!r}".encode() + marked.raw(database)
    for key in KEY, OTHER:
        material = base64.urlsafe_b64decode(key)
        for form in key[:43].encode(), material, material.hex().encode(), repr(material)[2:-1].encode():
            assert form not in seen


def test_the_command_line_takes_keys_only_from_the_environment(path):
    def perdure(*arguments, keys=""):
        return run_python("-m", "perdure", *arguments, env={"PERDURE_KEYS": keys, "PERDURE_DB": str(path)})

    with SyncRuntime(path, agents=[marked.asking]) as runtime:
        runtime.start(marked.asking, Customer("ann"), run_id="run").wait_idle()
    key = output_of(perdure("keygen")).strip()
    assert json.loads(output_of(perdure("rekey", "--json", keys=key)))["values"] > 0
    assert found(path, "ann") == set()
    assert word("ann", "openquestion") in output_of(perdure("pending", "--json", keys=key))
    refused = perdure("pending", keys=key[:-3])
    assert refused.returncode
    assert "Key 1 of PERDURE_KEYS" in refused.stderr
    assert key[:8] not in refused.stdout + refused.stderr
    with SyncRuntime(path, keys=[OTHER, key]) as runtime:
        assert runtime.rekey().values > 0
