import re

import pytest

from perdure import Runtime
from support.programs import EXAMPLES, output_of, run_python


@pytest.mark.slow
async def test_three_workers_of_which_one_is_killed(database, tmp_path):
    process = run_python(EXAMPLES / "helpdesk.py", database, env={"HELPDESK_FOLDER": str(tmp_path)})
    assert re.sub(r"was call \d+", "was call N", output_of(process)).splitlines() == [
        "bolt-2: Waiting for a place in the queue tickets.",
        "bolt-1 came after 30 tickets of acme, and was call N",
        "chat: @finance of bolt: bolt-1: Waiting for a person to approve refund.",
        "sam of support may not approve it",
        "fay of finance approved it, and the worker was killed before the bank had answered",
        "bolt-1: refunded o-17",
        "bolt-2: refunded o-17",
        "refunds at the bank: 1",
        "acme used 3000 tokens",
        "bolt used 300 tokens",
        "healthy: True",
    ]
    assert len(list(tmp_path.glob("chat-*"))) == 1
    async with Runtime(database) as runtime:
        first, second = await runtime.get("bolt-1"), await runtime.get("bolt-2")
        assert "run.recovered" in [event.kind async for event in first.events()]
        assert [bool(effect.reused_from) for effect in await second.effects()] == [False, True]
        assert [each.id for each in await runtime.schedules()] == ["digest-acme", "digest-bolt"]
