import re
import runpy

import pytest

from support.programs import EXAMPLES, run_example


@pytest.mark.slow
def test_coding_agent():
    before = (EXAMPLES / "invoices/invoices.py").read_text()
    output = run_example("coding_agent")
    assert output.startswith("Model: scripted")
    claim = "assistant: Fixed: the last person now pays the remainder.\n"
    assert claim + "runtime: You are not done. These checks do not pass: the tests pass.\n" in output
    assert re.findall(r"^Plan: .* \[(\w+)\]", output, re.MULTILINE) == ["completed", "completed"]
    assert re.findall(r"^Hypothesis: .* \[(.*)\]", output, re.MULTILINE) == [
        "refuted, see o2",
        "supported, see o3",
    ]
    assert "Observation o1: failing ['test_no_cent_is_lost'], log in a1" in output
    assert "Observation o2: failing ['test_shares_differ_by_a_cent_at_most'], log in a2" in output
    assert "Observation o4: failing [], log in a4" in output
    assert "+    return [share + (i < rest) for i in range(people)]" in output
    assert output.endswith("The run is completed, after 8 of 30 steps.\n")
    assert (EXAMPLES / "invoices/invoices.py").read_text() == before


def test_support_chat():
    monday, friday = run_example("support_chat").split("On Friday")
    assert monday.startswith("Model: scripted")
    assert "finance approves refund {'order_id': 'o-17', 'cents': 8900}\nsupport: I am sorry" in monday
    assert "<Attachment 'kettle.png', image/png" in monday
    assert monday.count("(look_up_order)") == monday.count("(refund)") == monday.count("I am sorry") == 1
    assert "support: Welcome back. We will write to you by email" in friday
    assert friday.endswith("Refunds paid: [('o-17', 8900)]\n")


@pytest.mark.slow
def test_research():
    before, after = run_example("research").split("The worker has been killed")
    assert before.startswith("Model: scripted")
    assert "calls read_artifact" in before and "of 2016041:]" in before
    assert "Report: Of the EU suppliers, Alder is the cheaper, at 41 euros." in after
    assert "Birch: 44 euros" in before and "Birch: 44 euros" not in after
    assert re.search(r"Of the \d+ calls recorded before the kill, 0 were made again", after)
    assert "Pages fetched: {'Alder': 1, 'Birch': 1, 'Cedar': 1}" in after


@pytest.mark.parametrize("name", ["coding_agent", "support_chat", "research"])
async def test_the_model_that_is_named_is_the_one_asked(name, capsys):
    with pytest.raises(SystemExit, match="Unknown model: no-such-model"):
        await runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]("no-such-model")
    assert capsys.readouterr().out.startswith("Model: no-such-model")


@pytest.mark.slow
def test_langgraph_refund():
    assert run_example("langgraph_refund").splitlines() == [
        "The worker ended with SIGKILL.",
        "Result: That is done: receipt for o-17.",
        "Refunds paid: 1",
    ]
