"""Attachments, large results, and messages that a provider refuses."""

import asyncio
import base64
import json
import random
import sqlite3
from contextlib import closing
from typing import Any

import pytest
from pydantic_ai import BinaryContent

from ai.kit import agent_with, results, task
from perdure import Attachment, InvalidValue, NotFound, Retention, RunEnded, tool
from perdure.ai import ScriptedModel, Task
from perdure.testing import crash_test
from support.provider import Refuses, Says, model_at
from support.runs import Latch, idle, running, runtime_of

PNG = random.Random(1).randbytes(60_000)
IMAGE = Attachment(PNG, "image/png", name="kettle.png")
PAGE = "é filler " * 50_000 + "The needle is 42." + " filler" * 50_000


@tool(effect="read")
async def fetch() -> str:
    return PAGE


def stored_bytes(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT coalesce(sum(length(body)), 0) FROM blobs").fetchone()[0]


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
async def test_attachments_reach_the_provider_from_a_task_a_result_and_a_message(provider, protocol):
    files = [b"%PDF-task", b"\xff result", b"\xfe message"]

    @tool
    async def snap() -> Attachment:
        return Attachment(files[1], "image/png")

    provider.script = [Says("", [("snap", {})]), Says("Seen."), Says("Seen again.")]
    agent = agent_with(model_at(provider.url, protocol), tools=[snap], chat=True)
    async with running(
        agent, state=Task("See", attachments=[Attachment(files[0], "application/pdf")])
    ) as run:
        assert await run.request("message", [Attachment(files[2], "image/jpeg")]) == "Seen again."
        assert await results(run) == ["[Attached: image/png]"]
    sent = json.dumps(provider.requests[-1])
    assert [sent.count(base64.b64encode(each).decode()) for each in files] == [1, 1, 1]
    assert all(media_type in sent for media_type in ("application/pdf", "image/png", "image/jpeg"))


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        (Any, {"shots": [IMAGE]}),
        (Any, BinaryContent(PNG, media_type="image/png")),
        (BinaryContent, BinaryContent(PNG, media_type="image/png")),
        (Any, [{"type": "image", "data": base64.b64encode(PNG).decode(), "mimeType": "image/png"}]),
    ],
    ids=["untyped", "untyped BinaryContent", "BinaryContent", "MCP"],
)
async def test_each_form_of_result_is_recognised(declared, value):
    @tool
    async def snap() -> declared:
        return value

    async with task(agent_with(model := ScriptedModel({"snap": {}}, "Seen."), tools=[snap])) as run:
        await run.result()
        [attached] = (await run.messages())[2].attachments
        assert await run.artifact_content(attached) == PNG
    assert "[image/png, 60000 bytes]" in model.prompts[-1] and len(model.prompts[-1]) < 500


@pytest.mark.parametrize("way", ["task", "message"])
async def test_an_attachment_is_stored_once_and_a_fork_has_it_too(tmp_path, way):
    model, path = ScriptedModel(*["Yes."] * 5), tmp_path / "runs.db"
    async with running(
        agent_with(model, chat=True), path, Task(attachments=[IMAGE] * (way == "task"))
    ) as run:
        await run.request("message", ["See", IMAGE] if way == "message" else "See")
        for _ in range(2):
            await run.request("message", "Still there?")
        assert len(PNG) < stored_bytes(path) < 1.4 * len(PNG)
        fork = await run.fork((await run.checkpoints())[-1].id)
        await run.cancel()
        await run.wait_idle()
        await fork.request("message", "And now?")
    assert model.prompts[-1].count("[image/png, 60000 bytes]") == 1


async def test_a_subclasss_own_attachments_keep_their_meaning():
    class Mail(Task, kw_only=True):
        attachments: list[str]

    async with running(agent_with(["Ok."], state_type=Mail), state=Mail("Go", attachments=["a.txt"])) as run:
        await run.result()
        assert (await run.snapshot()).state.attachments == ["a.txt"]
        assert (await run.messages())[0].attachments == []


@pytest.mark.parametrize("arguments", [("photo.png", "image/png"), (PNG, "png")], ids=["a path", "no type"])
def test_a_wrong_attachment_is_refused(arguments):
    with pytest.raises(InvalidValue, match="An attachment's"):
        Attachment(*arguments)


async def test_a_large_result_is_read_in_parts_and_pruned_as_a_payload(tmp_path):
    def read(**arguments):
        return {"read_artifact": {"id": "a1"} | arguments}

    reads = [
        read(find="needle"),
        read(offset=len(PAGE) - 6),
        read(find="hay"),
        read(offset=-1),
        read(id="a2"),
    ]
    model, path = ScriptedModel(read(), {"fetch": {}}, reads, "42"), tmp_path / "runs.db"
    agent = agent_with(model, tools=[fetch], context_tokens=4000)
    async with runtime_of(agent, database=path) as runtime:
        run = await runtime.start(agent, Task("Find it", attachments=[Attachment(b"\xff", "image/png")]))
        await run.result(20)
        early, start, found, end, absent, negative, unknown = await results(run)
        assert "There is no tool 'read_artifact'" in early
        assert f"{len(PAGE):,} characters" in start and "artifact a1" in start and "é filler" in start
        assert "The needle is 42." in found and end.endswith(":]\nfiller")
        assert "does not occur" in absent and "offset must be" in negative and "No result" in unknown
        assert max(len(prompt.encode()) for prompt in model.prompts) < 12_000
        assert await run.artifact_content("a1") == PAGE.encode()
        await run.wait_idle()
        await runtime.prune(Retention(payloads=0))
        with pytest.raises(NotFound, match="pruned"):
            await run.artifact_content("a1")
    assert stored_bytes(path) == 0


async def test_the_users_own_read_artifact_is_the_one_offered():
    @tool(effect="read")
    async def read_artifact() -> str:
        return "Mine."

    agent = agent_with([{"fetch": {}}, {"read_artifact": {}}, "Ok."], tools=[fetch, read_artifact])
    async with task(agent) as run:
        await run.result()
        start, mine = await results(run)
    assert "read_artifact" not in start and mine == "Mine."


async def test_no_crash_loses_an_attachment_or_a_large_result():
    def answer(prompt):
        return str(["needle is 42" in prompt, "[image/png, 60000 bytes]" in prompt])

    async def check(run, deps):
        assert await run.result() == "[True, True]"

    agent = agent_with(
        [{"fetch": {}}, {"read_artifact": {"id": "a1", "find": "needle"}}, answer], tools=[fetch]
    )
    await crash_test(agent, Task("Go", attachments=[IMAGE]), check=check, max_points=6)


FILTERED = Refuses(400, error={"code": "content_filter"})


@pytest.mark.parametrize(
    ("protocol", "refusal"),
    [
        ("chat", FILTERED),
        ("responses", Refuses(422, error={"code": "invalid_image_format"})),
        ("anthropic", Refuses(400, error={"message": "Could not process image"})),
        ("anthropic", Refuses(413)),
    ],
)
async def test_a_chat_outlives_a_refused_message(provider, protocol, refusal):
    provider.script = [Says("Hello."), refusal, Says("Still here.")]
    async with running(agent_with(model_at(provider.url, protocol), chat=True), state=Task()) as run:
        await run.request("message", "Hi")
        for _ in range(2):
            with pytest.raises(InvalidValue, match="refused the message"):
                await run.request("message", ["Poison", IMAGE], "m2")
        assert await run.request("message", "Hello?") == "Still here."
        assert "Poison" in [message.content for message in await run.messages()]
        ends = [
            chunk.data["outcome"] async for chunk in run.chunks(turns=True) if chunk.kind == "end_of_turn"
        ]
        assert ends == ["answered", "refused", "answered"]
        assert (await run.replay()).matches
    sent = json.dumps(provider.requests[-1])
    assert "Poison" not in sent and "image/png" not in sent and "Hello?" in sent


async def test_a_chat_outlives_a_file_that_cannot_be_sent(provider):
    provider.script = [Says("Still here.")]
    async with running(agent_with(model_at(provider.url, "anthropic"), chat=True), state=Task()) as run:
        with pytest.raises(InvalidValue, match="refused the message"):
            await run.request("message", [Attachment(b"MZ", "application/x-msdownload")])
        assert await run.request("message", "Hello?") == "Still here."


async def test_when_a_result_is_refused_the_model_still_learns_that_the_write_was_made(provider, world):
    provider.script = [Says("", [("pay", {"to": "Ann"})]), FILTERED, Says("Paid.")]
    async with running(
        agent_with(model_at(provider.url, "chat"), chat=True), state=Task(), deps=world
    ) as run:
        assert await run.request("message", "Pay Ann") == "Paid."
    sent = json.dumps(provider.requests[-1])
    assert "outcome was: success" in sent and "did pay" not in sent


async def test_a_refused_result_does_not_take_a_steer_with_it(provider):
    latch = Latch()

    @tool(effect="read")
    async def fetch() -> str:
        await latch()
        return "Poison"

    provider.script = [Says("", [("fetch", {})]), FILTERED, Says("Stopped.")]
    async with running(agent_with(model_at(provider.url, "chat"), chat=True, tools=[fetch])) as run:
        asking = asyncio.create_task(run.request("message", "Look it up"))
        await latch.reached()
        await run.steer("Never mind")
        latch.open()
        assert await asking == "Stopped."
    sent = json.dumps(provider.requests[-1])
    assert "Never mind" in sent and "Poison" not in sent


async def test_a_chat_outlives_a_refused_request_for_a_summary(provider):
    provider.answer = lambda request: Says("Yes.") if "tools" in request else FILTERED
    async with running(agent_with(model_at(provider.url, "chat"), chat=True, context_tokens=600)) as run:
        for _ in range(4):
            assert await run.request("message", "word " * 150) == "Yes."
    assert "Excerpts:" in json.dumps(provider.requests[-1])


@pytest.mark.parametrize(
    ("said", "refusal"),
    [
        ("Help", Refuses(401)),
        ("Help", Refuses(400)),
        ("Help", Refuses(400, error={"code": "context_length_exceeded"})),  # So the instructions do not fit.
        (["Help", IMAGE], Refuses(400, error={"message": "Unsupported parameter: 'temperature'"})),
        (["Help", IMAGE], Refuses(400, error={"message": "Invalid schema for function 'file'"})),
    ],
)
async def test_a_fault_in_the_setup_fails_a_chat_and_drops_no_message(provider, said, refusal):
    provider.script = [refusal, Says("Hello.")]
    async with running(agent_with(model_at(provider.url, "chat", "an-image-model"), chat=True)) as run:
        with pytest.raises(RunEnded):
            await run.request("message", said)
        await run.redrive()
        await idle(run)
        assert (await run.messages(-1))[0].content == "Hello."
    assert "Help" in json.dumps(provider.requests[-1])
