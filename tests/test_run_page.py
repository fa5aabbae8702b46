"""The runner of the manual's pages passes a page that is true, and fails one that is not."""

import pytest

from support.programs import ROOT, output_of, run_python


@pytest.fixture
def follow(tmp_path):
    def follow(text):
        (tmp_path / "page.md").write_text(text)
        return run_python(ROOT / "tests/support/run_page.py", tmp_path / "page.md")

    return follow


def test_blocks_are_joined_and_may_await_and_a_failure_names_its_line(follow):
    process = follow(
        "```python\nimport asyncio\n```\n"
        "```text\nnot python\n```\n"
        "- In a list:\n  ```python\n  print(await asyncio.sleep(0, 'slept'))\n  1 / 0\n  ```\n"
    )
    assert (process.returncode, process.stdout) == (1, "slept\n")
    assert 'page.md", line 10' in process.stderr
    assert "ZeroDivisionError" in process.stderr


def test_files_commands_and_python_share_a_folder_and_an_environment(follow):
    process = follow(
        "<!--\n```python\n# app/a.py\nprint('one')\n```\n-->\n"
        "```python\n# app/a.py, continued\nprint('two')\n```\n"
        "```sh\nexport OUT=$(echo out).txt\npython app/a.py \\\n  > $OUT\n```\n"
        "```python\nimport os\nprint(open(os.environ['OUT']).read().split())\n```\n"
    )
    assert output_of(process).endswith("['one', 'two']\n")


def test_a_later_command_gets_the_real_id(follow):
    shown, real = "a" * 32, "b" * 32
    process = follow(f"```console\n$ echo {real} | tee id\n{shown}\n$ grep -c ^{shown[:8]} id\n1\n```\n")
    assert f"grep -c ^{real[:8]} id" in output_of(process)


def test_times_and_ages_may_differ(follow):
    real, shown = "now, 1.8s ago, in 3h, 2030-01-02 03:04:05", "4m ago, 2s ago, in 9m, 2026-12-25 10:00:00"
    assert output_of(follow(f"```console\n$ echo {real}\n{shown}\n```\n")).endswith(f"\n{real}\n")


def test_a_kill_a_stated_status_and_a_server_pass(follow):
    process = follow(
        "```console\n$ echo dying; kill -9 $$\ndying\nKilled\n$ exit 6  # It exits with 6.\n"
        "$ trap 'exit 0' INT; echo up; while :; do sleep 0.01; done  # Ctrl-C stops it.\nup\n```\n"
    )
    assert output_of(process).endswith("up\n")


def test_a_block_that_is_marked_is_not_run(follow):
    assert output_of(follow("<!-- not run: it fails -->\n```sh\nfalse\n```\n")) == ""


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("sh\nfalse | cat", "exited with 1, not 0"),
        ("sh\ntrue  # exits with 6", "exited with 0, not 6"),
        ("console\n$ true\nKilled", "exited with 0, not 137"),
        ("console\n$ echo 2 payments\n1 payments", "The page shows:\n1 payments"),
        ("console\n$ echo one; echo more\none", "The page shows:\none"),
        ("console\necho one", "starts with `$ `"),
        ("sh\necho postgresql://db.invalid/shop", "names another machine"),
        ("bash\ntrue", "must be python, sh, console"),
    ],
)
def test_a_block_that_is_untrue_fails(follow, block, complaint):
    process = follow(f"```{block}\n```\n")
    assert process.returncode == 1
    assert complaint in process.stderr


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("A=1 perdure lst", "no command `lst`"),
        ("true | perdure list --stuk", "--stuk"),
        ('pip install ".[web,nope]"', "no extra `nope`"),
        ("make tests", "no `tests`"),
        ("make test ARG=-x", "no `ARG`"),
        ('make test ARGS="tests/nope"', "tests/nope, which is not in the repository"),
        ("echo 'open", "not valid bash"),
    ],
)
def test_a_command_that_is_not_run_is_still_checked(follow, command, complaint):
    process = follow(f"<!-- not run: a test -->\n```sh\n{command}\n```\n")
    assert process.returncode == 1
    assert complaint in process.stderr
