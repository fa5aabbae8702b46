"""Find a stuck run, and fix it with the command that `explain` prints."""

from cli.shop import Note, Order, refund, world
from perdure.cli import reporting


def advised(perdure, run_id, choice=0, **blanks):
    line = perdure("explain --", run_id).commands[choice]
    for blank, value in blanks.items():
        line = line.replace(f" {blank}", f" {value}")
    return perdure(line)


def test_an_unknown_write_is_found_understood_and_resolved(anywhere, worker):
    app = worker()
    app.start(refund, Order("o-1"), run_id="fine").result()
    app.start(refund, Order("o-2", trouble="drop"), run_id="stuck").wait_idle()
    assert [row[:5] for row in anywhere("list --stuck").rows] == [
        ["stuck", "refund", "needs_attention", "unknown_outcome", "pay"]
    ]
    explained, key = anywhere("explain stuck").out, world.records()[1][1]
    assert 'May have happened    pay_back(order_id="o-2", cents=300, trouble="drop")' in explained
    assert f"effect {key}, attempt 1" in explained
    assert "resolve(" not in explained
    assert explained.count("is unknown") == 1
    resolved = advised(anywhere, "stuck", JSON="'\"found\"'").out
    assert resolved.startswith(("Resolved. Run stuck has completed.", "Resolved. Run stuck is "))
    assert anywhere.result("stuck") == "found"
    assert world.counts()["pay o-2 300"] == 1


def test_a_write_that_did_not_happen_runs_again_with_its_key(perdure, worker):
    perdure.refund("r", trouble="drop", code=6)
    worker()
    advised(perdure, "r", 1)
    assert perdure.result("r") == "did pay o-1 300"
    [first, second] = world.records()
    assert first == second


def test_a_command_from_before_a_later_attempt_is_refused(anywhere, worker):
    told = anywhere.refund("r", trouble="always drop", code=6).commands
    assert told == anywhere("explain r").commands
    happened, did_not = told
    app = worker()
    anywhere(did_not)
    app.get("r").wait_idle()
    for stale in (did_not, happened.replace("JSON", "'\"found\"'")):
        assert "is at attempt 2" in anywhere(stale, code=4).err
    assert world.counts()["pay o-1 300"] == 2
    assert ["--attempt 2" in line for line in anywhere("explain r").commands] == [True, True]


def test_a_result_of_the_wrong_type_can_be_put_right(perdure, worker):
    perdure.refund("r", trouble="drop", code=6)
    worker()
    perdure("resolve r --result 5", world.records()[0][1][:8])
    perdure("events --follow r")
    assert "Expected `str`" in perdure("explain r").out
    advised(perdure, "r", JSON="'\"five\"'")
    perdure("redrive r")
    assert (perdure.result("r"), len(world.done())) == ("five", 1)


def test_an_approval_with_no_worker_is_stored_and_says_so(anywhere, worker):
    anywhere.refund("r", "big-1", code=6)
    assert "stored, but no worker for agent 'refund' is up" in advised(anywhere, "r").err
    for line in ("list", "list --stuck"):
        assert "No worker for agent 'refund' is up" in anywhere(line).err
    assert anywhere("explain r").commands == ["worker MODULE"]
    assert world.done() == []
    worker()
    assert anywhere.result("r") == "did pay big-1 12000"
    assert anywhere("effects r --json").json[1]["approval"]["by"] == "ann"


def test_with_a_worker_nothing_is_said_of_workers(perdure, worker):
    worker().start(refund, Order("big-1"), run_id="r").wait_idle()
    said = perdure("approve r", perdure.request("r"), "--arguments", '{"cents": 7}')
    assert "worker" not in said.out + said.err
    assert perdure.result("r") == "did pay big-1 7"


def test_deny_and_revoke_and_their_opposites(perdure, worker):
    for run_id in "ab":
        perdure.refund(run_id, "big-1", code=6)
    first, second = perdure.request("a"), perdure.request("b")
    assert "cents" in perdure("approve a", first, "--arguments", '{"cents": "all"}', code=2).err
    perdure("deny a --by bob --note 'too much'", first)
    assert "already denied by bob" in perdure("approve a", first, code=4).err
    perdure("approve b", second)
    assert "`perdure revoke`" in perdure("deny b", second, code=4).err
    perdure("revoke b", second)
    assert "`perdure pending`" in perdure("approve b nonesuch", code=3).err
    worker()
    assert [perdure.result(id_) for id_ in "ab"] == ["bob denied pay_back: too much", "ann denied pay_back"]
    assert world.done() == []


def test_a_failed_run_is_redriven_after_the_fix(perdure, worker, tmp_path):
    assert perdure.refund("r", trouble="bug", code=1).commands == ["redrive r"]
    assert 'raise KeyError("iban")' in perdure("show r").out
    (tmp_path / "fixed").touch()
    worker()
    advised(perdure, "r")
    assert (perdure.result("r"), world.done()) == ("did pay o-1 300", ["pay o-1 300"])
    perdure("redrive r", code=4)


def test_a_budget_is_raised_without_losing_its_other_limits(perdure, worker):
    perdure("""run cli.shop:refund -i '{"order_id": "o-1"}' --id r --tool-calls 1 --tokens 9""", code=6)
    assert perdure("budget r").rows[1] == ["--tool-calls", "1", "1"]
    worker()
    advised(perdure, "r", N=2)
    assert perdure.result("r") == "did pay o-1 300"
    shown = perdure("budget r --json").json
    assert (shown["budget"]["tool_calls"], shown["budget"]["tokens"], shown["usage"]["tokens"]) == (2, 9, 0)


def test_questions_take_plain_text_and_refuse_the_wrong_type(perdure, worker):
    run = worker().start("interview", Note(), run_id="r")
    run.wait_idle()
    advised(perdure, "r", VALUE="007")
    run.wait_idle()
    perdure("answer r", perdure.request("r"), "many", code=2)
    perdure("answer r", perdure.request("r"), '"many"', code=2)
    assert "`perdure answer`" in perdure("approve r", perdure.request("r"), code=2).err
    perdure("answer r", perdure.request("r"), "3")
    assert perdure.result("r") == ["007", 3]


def test_the_signal_that_is_awaited_is_named(perdure, worker):
    assert perdure("run cli.shop:parcel --id r", code=6).commands == ["send r delivered JSON"]
    worker()
    perdure("send r delivered -", stdin=b'{"door": 2}')
    assert perdure.result("r") == {"door": 2}
    assert "has ended" in perdure("send r delivered {}", code=4).err


def test_a_signal_is_recorded_under_a_name_and_its_rejection_is_told(perdure, worker, monkeypatch):
    monkeypatch.setattr(reporting, "SETTLE_SECONDS", 60)
    run = worker().start("parcel", Note(), run_id="r")
    run.wait_idle()
    assert "Expected `object`, got `int`" in perdure("send r delivered 5").err
    assert perdure("send r delivered {} --by bob").err == ""
    assert [event.data["by"] for event in run.events() if event.kind == "signal.received"] == ["ann", "bob"]


def test_a_parent_leads_to_the_child_that_holds_it_up(perdure):
    said = perdure("""run cli.shop:returns -i '{"text": "o-1 big-2"}' --id all""", code=6)
    [(child, request, *_)] = perdure("pending all").rows
    assert said.commands == [f"approve {child} {request}", f"deny {child} {request}"]
    perdure("pause", child)
    assert perdure("explain all").commands == [*said.commands, f"explain {child}", "list --parent=all"]
    perdure("approve all", request)
    assert perdure("explain all").commands == [f"explain {child}", "list --parent=all"]
    advised(perdure, child)
    assert perdure("run cli.shop:returns --id all").json == ["did pay o-1 300", "did pay big-2 12000"]


def test_pause_resume_interrupt_and_cancel(perdure, worker):
    run = worker().start("parcel", Note(), run_id="r")
    run.wait_idle()
    assert perdure("resume r").out.startswith("Not paused.")
    assert perdure("pause r").out == "Paused. Run r is paused.\n"
    assert perdure("resume r").out.startswith("Resumed.")
    perdure("interrupt r")
    assert run.wait_idle().status == "paused"
    perdure("cancel r --reason 'wrong address'")
    assert run.wait_idle().reason.message == "wrong address"
    for verb in ("pause", "resume"):
        assert "has ended" in perdure(verb, "r", code=4).err


def test_steer_sends_its_text_once(perdure, worker):
    run = worker().start("parcel", Note(), run_id="r")
    run.wait_idle()
    for _ in range(2):
        assert perdure("steer r 'EU only' --message-id m1 --by ann").out.startswith("Sent.")
    run.wait_idle()
    [sent] = [event.data for event in run.events() if event.kind == "signal.received"]
    assert (sent["name"], sent["payload"], sent["by"]) == ("perdure.steer", "EU only", "ann")


def test_cancelling_tells_of_an_unknown_write_that_it_leaves_behind(perdure):
    perdure.refund("doubt", trouble="drop", code=6)
    perdure.refund("clean", "big-1", code=6)
    assert perdure("cancel clean").err == ""
    said = perdure("cancel doubt")
    assert "is unknown" in said.err
    assert said.commands == perdure("explain doubt").commands
    for flag in ("--stuck", "--in-doubt"):
        assert [row[0] for row in perdure("list", flag).rows] == ["doubt"]
    assert perdure(said.commands[1]) == ("Resolved. Run doubt has been cancelled.\n", "")
    assert perdure("list --stuck").rows == []


def test_a_completed_run_is_not_called_cancelled(perdure):
    perdure.refund("r")
    assert "has completed, so it cannot be cancelled" in perdure("cancel r", code=4).err


def test_fork_reuses_a_write_and_rollback_undoes_it(perdure, worker):
    perdure.refund("r")
    worker()
    priced = perdure("checkpoints r").rows[1][0]
    assert perdure("fork r --id copy", priced).out.startswith("Forked as copy.")
    assert (perdure.result("copy"), world.done()) == ("did pay o-1 300", ["pay o-1 300"])
    assert [row[0] for row in perdure("list --forked-from r").rows] == ["copy"]
    assert perdure("rollback r").out.startswith("Rolled back.")
    assert world.done() == ["pay o-1 300", "undo o-1"]


def test_a_rollback_names_the_writes_that_it_could_not_undo(perdure, worker):
    app = worker()
    for run_id in ("all", "part"):
        app.start("mailer", Note(), run_id=run_id).result()
    ann, bob = (f'Not undone: write_to(name="{name}")' for name in ("ann", "bob"))
    assert perdure("rollback all").err.splitlines() == [ann, bob]
    assert perdure("rollback part --to", perdure("checkpoints part").rows[1][0]).err.splitlines() == [bob]
    assert world.counts()["undo o-1"] == 2


def test_a_suggested_command_works_whatever_the_id_and_the_path(perdure, monkeypatch):
    monkeypatch.setenv("PERDURE_DB", "my runs.db")
    perdure.refund("-it's $HOME", "big-1", code=6)
    monkeypatch.delenv("PERDURE_DB")
    [approve, _] = perdure("explain --db 'my runs.db' --", "-it's $HOME").commands
    assert perdure(approve).out == "Approved.\n"
