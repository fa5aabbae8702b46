import pytest

from support.programs import run_example

pytestmark = pytest.mark.slow


def test_openai_client():
    assert run_example("openai_client").splitlines() == [
        "The model is asked.",
        "The bank has paid, and the worker has been killed.",
        "The model is asked.",
        "Result: Order o-17 is refunded.",
        "Refunds paid: 1",
    ]


def test_pydantic_agent():
    ending = "Result: Order o-17 is refunded.\nRequests to the model since: 1\nRefunds paid: 1\n"
    assert run_example("pydantic_agent").endswith(ending)
