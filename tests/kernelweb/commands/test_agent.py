import pytest

from kernelweb.commands import UsageError
from search import engine
from search.errors import Conflict
from search.models import Exchange, RunState
from tests.support import runs
from tests.support.commands import kernelweb
from tests.support.kernels import kernel
from tests.support.known_run import known_run
from tests.support.model import scripted_reply

pytestmark = pytest.mark.django_db


def reply_path(prompt_path):
    return prompt_path.with_name(prompt_path.name.replace(".prompt.", ".reply."))


def only_prompt(folder):
    kernelweb("agent", "export", folder)
    (path,) = folder.glob("*.prompt.md")
    return path


def test_a_whole_search_is_answered_through_one_folder(tmp_path):
    run = runs.admitted_run()
    while runs.run_jobs() or engine.open_prompts().exists():
        kernelweb("agent", "export", tmp_path)
        for path in tmp_path.glob("*.prompt.md"):
            # As Notepad saves it.
            reply_path(path).write_text(scripted_reply(path.read_text()), "utf-16", newline="\r\n")
        assert kernelweb("agent", "import", tmp_path, "--model", "mine").status == 0
    run.refresh_from_db()
    assert (run.state, run.round_number, run.tokens_estimated) == (RunState.FINISHED, 2, True)
    assert set(run.exchanges.values_list("model", "state")) == {("mine", "used")}
    assert len(list(tmp_path.iterdir())) == 2 * run.exchanges.count()


def test_a_prompts_file_holds_the_prompt_and_nothing_else(tmp_path):
    exchange = runs.admitted_run().exchanges.get()
    assert only_prompt(tmp_path).read_text() == f"{exchange.system.rstrip()}\n\n{exchange.prompt.rstrip()}\n"


def test_an_empty_reply_leaves_its_prompt_open_and_a_useless_one_opens_a_retry(tmp_path):
    runs.admitted_run()
    reply = reply_path(only_prompt(tmp_path))
    for text, status, states in (("\n", "invalid", ["open"]), ("No.", "unusable", ["failed", "open"])):
        reply.write_text(text)
        called = kernelweb("agent", "import", tmp_path, "--json")
        assert (called.status, called.lines[0]["status"]) == (1, status)
        assert list(Exchange.objects.order_by("pk").values_list("state", flat=True)) == states


def test_a_reply_for_another_data_folder_or_to_an_answered_prompt_is_refused(tmp_path):
    run = runs.admitted_run()
    prompt = only_prompt(tmp_path)
    reply, text = reply_path(prompt), scripted_reply(prompt.read_text())
    reply.write_text(text)
    reply.with_name(reply.name.replace(run.uid.hex[:6], "zzzzzz")).write_text(text)
    ours, foreign = kernelweb("agent", "import", tmp_path, "--json").lines
    assert (ours["status"], foreign["status"]) == ("ok", "invalid")
    reply.write_text("Second thoughts.")
    assert "not open" in kernelweb("agent", "import", tmp_path).out
    assert run.exchanges.order_by("pk").first().reply == text


def test_a_folder_with_no_replies_says_how_to_name_them(tmp_path):
    with pytest.raises(UsageError, match=r"NAME\.reply\.md"):
        kernelweb("agent", "import", tmp_path / "missing")


def test_a_prompt_is_claimed_released_and_answered(tmp_path):
    runs.admitted_run()
    (stale,) = kernelweb("agent", "claim", "--json", "--by", "first").lines
    assert kernelweb("agent", "claim").status == 1
    assert "first" in kernelweb("agent", "list").out
    kernelweb("agent", "release", stale["id"])
    (reply := tmp_path / "reply.md").write_text(scripted_reply(kernelweb("agent", "claim").out))
    with pytest.raises(Conflict):
        kernelweb("agent", "answer", stale["id"], reply, "--attempt", stale["attempt"])
    counts = ("--tokens-in", 50, "--tokens-out", 5)
    (answered,) = kernelweb("agent", "answer", stale["id"], reply, *counts, "--json").lines
    assert (answered["state"], answered["tokens_in"], answered["tokens_estimated"]) == ("used", 50, False)


@pytest.mark.parametrize(("status", "exit_status"), [("ok", 0), ("wrong", 1)])
def test_a_submitted_kernel_is_pending_until_a_runner_has_judged_it(tmp_path, status, exit_status):
    (path := tmp_path / "my kernel.cpp").write_text(kernel(0.5, status))
    (pending,) = kernelweb("agent", "submit", known_run().pk, path, "--json").lines
    assert pending["status"] == "pending" and "runner" in pending["message"]
    runs.run_jobs()
    called = kernelweb("agent", "verdict", pending["id"], "--json")
    assert (called.status, called.lines[0]["status"]) == (exit_status, status)
    assert called.lines[0]["verdict"]["status"] == status
