"""Every example's agents, crashed before and after each of their commits.

The longer runs are crashed at a few points only, unless PERDURE_EVERY_CRASH_POINT is set.
"""

import importlib.util
import itertools
import json
import os
import sys

import pytest

from perdure.ai import Task
from perdure.testing import approve, crash_test, deny, send
from support.programs import EXAMPLES

CASES = {}


def case(function):
    """A case is named after its example, and gets that module and a maker of empty folders."""
    CASES[function.__name__] = function
    return function


def load(name):
    spec = importlib.util.spec_from_file_location(f"example_{name}", EXAMPLES / f"{name}.py")
    if spec.name not in sys.modules:
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    return sys.modules[spec.name]


def few(count):
    return None if os.environ.get("PERDURE_EVERY_CRASH_POINT") else count


def empty_file(folder):
    (file := folder / "world.txt").touch()
    return file


@case
def first_agent(example, folder):
    yield crash_test(example.refund, example.Refund("order-17"), example.Shop)


@case
def supervisor_restart(example, folder):
    yield crash_test(example.refund, example.Refund("order-17"), example.Office)


@case
def process_kill(example, folder):
    yield crash_test(example.refund, example.Refund("order-17"), lambda: example.Bank(folder() / "bank.txt"))


@case
def sync_script(example, folder):
    yield crash_test(example.release, example.Release("2.4.0"), script=[approve(arguments={"percent": 10})])


@case
def batch(example, folder):
    yield crash_test(
        example.batch,
        example.Batch(2),
        lambda: empty_file(folder()),
        agents=[example.document],
        max_points=few(8),
    )


@case
def expense(example, folder):
    def office():
        example.prepare(made := folder())
        return made

    def lower_the_limit(run, office):
        (office / "policy.json").write_text(json.dumps({"hotel": 18000}))

    async def paid_the_new_limit(run, office):
        assert await run.result() == 18000

    claim, script = example.Claim("hotel.txt"), [lower_the_limit, approve(), approve()]
    yield crash_test(
        example.expense, claim, office, script=script, check=paid_the_new_limit, max_points=few(8)
    )


@case
def service(example, folder):
    yield crash_test(
        example.support,
        example.Ticket("it"),
        lambda: empty_file(folder()),
        script=[approve()],
        max_points=few(2),
    )


@case
def saga(example, folder):
    yield crash_test(
        *(example.trip, example.Trip("Lisbon"), example.Suppliers),
        script=[lambda run, suppliers: run.rollback()],
        expect="failed",
        check=lambda run, suppliers: suppliers.cancelled == ["hotel in Lisbon", "flight in Lisbon"],
    )


@case
def fork_debugging(example, folder):
    async def fork(run, office):
        state = example.Quote("customer-3", "", product="desk lamp")
        forked = await run.fork((await run.checkpoints())[1].id, state=state)
        assert await forked.result() == "one desk lamp for 3500 cents (ticket 1)"

    yield crash_test(
        example.quote,
        example.Quote("customer-3", "A desk lamp?"),
        example.Office,
        script=[fork],
        max_points=few(8),
    )


@case
def deploy(example, folder):
    yield crash_test(
        example.payout_v1, example.PayoutV1("printer", 120), example.Bank, script=[deny()], expect="failed"
    )
    yield crash_test(example.payout_v2, example.PayoutV2("printer", 120), example.Bank, script=[approve()])


@case
def support_chat(example, folder):
    script = [send("message", "Refund o-17."), approve(), send("message", "Email only."), send("end")]
    yield crash_test(
        example.support, example.Visitor(user="17"), example.Shop, script=script, max_points=few(3)
    )


@case
def coding_agent(example, folder):
    yield crash_test(
        example.coder, Task(), lambda: example.copy_project(folder()), goal=example.GOAL, max_points=few(1)
    )


@case
def pydantic_agent(example, folder):
    yield crash_test(example.support, {"prompt": "Refund o-17"}, folder, max_points=few(4))


QUICK = {"first_agent", "process_kill", "service", "pydantic_agent"}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK)) for n in CASES]
)
async def test_an_example_needs_nobody_after_a_crash_anywhere(name, tmp_path):
    numbers = itertools.count()

    def folder():
        (made := tmp_path / str(next(numbers))).mkdir()
        return made

    for test in CASES[name](load(name), folder):
        report = await test
        assert report.points
        assert report.parked == []


def test_every_example_that_defines_an_agent_has_a_case():
    killed_for_real = {"openai_agent", "research"}  # In the adapters' tests, and by the example itself.
    defining = {file.stem for file in EXAMPLES.glob("*.py") if "Agent(" in file.read_text()}
    assert defining - killed_for_real == CASES.keys()
