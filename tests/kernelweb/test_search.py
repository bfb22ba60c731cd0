"""`kernelweb search`, `resume` and `jobs`, in this process, with real workers and a scripted runner."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from django.db import connection

from gpu_runner.batch import do_jobs
from gpu_runner.runner import RunnerError
from kernelweb import cli
from kernelweb.commands import resume, search
from search.library import builtin_sources
from search.models import Exchange, Run, RunState
from tests.support.endpoint import FakeEndpoint, error
from tests.support.kernels import kernel
from tests.support.model import scripted_reply
from tests.support.runner import L40S, ScriptedRunner
from tests.support.runs import answer_prompts

pytestmark = pytest.mark.django_db(transaction=True)
SMALL = ["--rounds", 1, "--ideas", 1, "--no-bank"]


@pytest.fixture
def kernelweb(monkeypatch, capsys, settings):
    def run(*words, as_json=True):
        status = cli.main([*map(str, words), *(["--json"] if as_json else [])])
        out = capsys.readouterr().out
        return status, [json.loads(line) for line in out.splitlines()] if as_json else out

    settings.SWEEP_S = 0.05
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "tests.settings")
    monkeypatch.setattr(signal, "signal", lambda *details: None)
    for command in (search, resume):
        monkeypatch.setattr(command, "Runner", lambda target: ScriptedRunner())
    return run


@pytest.fixture
def endpoint(monkeypatch):
    with FakeEndpoint() as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        yield server


def test_every_line_has_a_status_and_the_last_has_the_best_verdict(kernelweb, tmp_path):
    status, lines = kernelweb(
        "search", "softmax", "--target", "cpu", "--rounds", 2, "--out", tmp_path / "best.cpp"
    )
    last, run = lines[-1], Run.objects.get()

    assert status == 0 and all(line["status"] and line["message"] for line in lines)
    assert (last["status"], last["best"]["stage"]) == ("finished", "confirm")
    assert last["branches"] == len({line["branch"] for line in lines if line.get("event") == "verdict"}) >= 4
    assert (tmp_path / "best.cpp").read_text() == run.best.kernel.source


def test_the_terminal_shows_ideas_verdicts_and_that_no_model_is_involved(kernelweb, tmp_path):
    own, operator = tmp_path / "my kernel.cpp", tmp_path / "softmax.py"
    own.write_text(kernel(0.5), encoding="utf-16")
    operator.write_text(builtin_sources()["softmax"] + "# my own\n", newline="\r\n")
    _, out = kernelweb("search", operator, "--target", "cpu", "--kernel", own, "--rounds", 1, as_json=False)

    for text in ("Round 1", "idea 2 (", "confirmed at 0.5 ms, 4.00×", "softmax (own): finished", "no model"):
        assert text in out


def test_a_bad_key_pauses_a_search_and_resume_finishes_it(kernelweb, endpoint):
    endpoint.queue.append(error(401, "Incorrect key."))
    status, lines = kernelweb("search", "softmax", "--target", "cpu", "--proposer", "openai", *SMALL)
    assert (status, lines[-1]["status"]) == (1, "paused") and "refused the key" in lines[-1]["message"]

    status, lines = kernelweb("resume")
    assert (status, lines[-1]["status"]) == (0, "finished") and lines[-1]["best"]
    assert {request["model"] for request in endpoint.requests} == {"fake-model"}

    assert kernelweb("resume", lines[-1]["run"], "--rounds", 2)[1][-1]["branches"] > lines[-1]["branches"]
    assert kernelweb("resume")[1] == [
        {"status": "finished", "message": "No run was interrupted.", "branches": 0, "best": None}
    ]


def test_a_pause_keeps_the_replies_that_were_under_way(kernelweb, endpoint):
    both_asked = threading.Barrier(2)

    def answer(prompt):
        if "This is attempt" in prompt:
            if both_asked.wait(60):
                return error(402, "Add funds.")
            time.sleep(2)
        return scripted_reply(prompt)

    endpoint.answer = answer
    status, lines = kernelweb("search", "softmax", "--target", "cpu", "--model", "any", *SMALL)

    assert (status, lines[-1]["status"], lines[-1]["tokens"]) == (1, RunState.PAUSED, 2400)
    assert Exchange.objects.filter(kind="code").exclude(reply="").count() == 1


def test_a_call_that_is_given_up_at_the_wall_time_cap_still_counts(kernelweb, endpoint):
    released = threading.Event()

    def answer(prompt):
        Run.objects.update(banked_wall_s=1000)
        connection.close()
        return released.wait(60) and ""

    endpoint.answer = answer
    _, lines = kernelweb(
        "search", "softmax", "--target", "cpu", "--model", "any", "--max-seconds", 999, *SMALL
    )
    released.set()

    assert lines[-1]["status"] == "finished" and lines[-1]["tokens"] > 1000 and lines[-1]["tokens_estimated"]


def test_a_model_that_could_not_be_listed_at_launch_is_found_on_resume(kernelweb, endpoint):
    endpoint.models, endpoint.queue = [], [error(401, "Incorrect key.")]
    kernelweb("search", "softmax", "--target", "cpu", "--proposer", "openai", *SMALL)

    endpoint.models = ["one", "other"]
    assert "--model" in kernelweb("resume")[1][-1]["message"]

    endpoint.models = ["one"]
    assert kernelweb("resume")[0] == 0 and endpoint.requests[-1]["model"] == "one"


def test_a_search_can_be_left_waiting_for_an_agent(kernelweb):
    status, lines = kernelweb(
        "search", "softmax", "--target", "cpu", "--proposer", "agent", "--no-wait", *SMALL
    )
    assert (status, lines[-1]["message"]) == (0, "1 prompt waits for an agent or a person.")

    while answer_prompts():
        lines = kernelweb("resume", "--no-wait")[1]
    assert lines[-1]["status"] == "finished"


def test_files_carry_a_search_with_no_server_running(kernelweb, endpoint, tmp_path):
    kernelweb("search", "softmax", "--transport", "files", "--model", "any", "--repairs", 0, *SMALL)
    for _ in ("admission", "round"):
        assert kernelweb("jobs", "export", tmp_path)[1][-1]["jobs"] == 1
        list(do_jobs(tmp_path, tmp_path, lambda target: ScriptedRunner(L40S)))
        status, lines = kernelweb("jobs", "import", tmp_path)

    assert (status, lines[-1]["status"], lines[-1]["best"]["device"]) == (0, "finished", L40S.name)


def test_an_import_after_which_a_run_pauses_does_not_exit_with_0(kernelweb, endpoint, tmp_path):
    endpoint.queue.append(error(401, "Incorrect key."))
    kernelweb("search", "softmax", "--transport", "files", "--model", "any", *SMALL)
    kernelweb("jobs", "export", tmp_path)
    list(do_jobs(tmp_path, tmp_path, lambda target: ScriptedRunner(L40S)))
    status, lines = kernelweb("jobs", "import", tmp_path)

    assert (status, lines[-1]["status"]) == (1, "paused")


def test_resuming_after_an_upgrade_says_what_differs_and_what_to_do(kernelweb, monkeypatch):
    kernelweb("search", "softmax", "--target", "cpu", "--proposer", "agent", "--no-wait", *SMALL)
    while answer_prompts():
        pass
    monkeypatch.setattr(resume, "Runner", lambda target: ScriptedRunner(judge=999))
    status, lines = kernelweb("resume", "--no-wait")

    assert status == 1 and "judge version 999" in lines[-1]["message"] and "clone" in lines[-1]["message"]

    clone = kernelweb("run", "clone", lines[-1]["run"])[1][-1]["id"]
    assert kernelweb("run", "cancel", lines[-1]["run"])[1][-1]["state"] == "cancelled"
    status, lines = kernelweb("resume", "--no-wait")
    assert (status, lines[-1]["run"]) == (0, clone) and "prompt waits" in lines[-1]["message"]


def test_a_run_that_was_paused_by_command_goes_on_only_when_it_is_named(kernelweb):
    run = kernelweb("search", "softmax", "--target", "cpu", "--proposer", "agent", "--no-wait", *SMALL)[1][-1]
    assert kernelweb("run", "pause", run["run"])[1][-1]["state"] == "paused"
    assert kernelweb("resume", "--no-wait")[1][-1]["message"] == "No run was interrupted."
    assert kernelweb("resume", run["run"], "--no-wait")[1][-1]["status"] == "running"


def test_a_model_for_ideas_alone_is_used(kernelweb, endpoint):
    assert kernelweb("search", "softmax", "--target", "cpu", "--idea-model", "thinker", *SMALL)[0] == 0
    assert [request["model"] for request in endpoint.requests] == ["thinker", "fake-model", "fake-model"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["search", "softmax", "--rounds", "many"], "--rounds"),
        (["search"], "OPERATOR"),
        (["run", "stop"], "stop"),
    ],
)
def test_a_wrong_flag_is_answered_in_json_too(kernelweb, words, cause):
    status, (line,) = kernelweb(*words)
    assert (status, line["status"]) == (2, "invalid") and cause in line["message"]


def test_a_target_that_cannot_work_fails_before_a_run_is_made(kernelweb, monkeypatch):
    def no_gpu(target):
        raise RunnerError("there is no GPU")

    monkeypatch.setattr(search, "Runner", no_gpu)
    status, [line] = kernelweb("search", "softmax", "--target", "cuda")

    assert status == 1 and "there is no GPU" in line["message"] and not Run.objects.exists()


def test_an_estimate_launches_nothing(kernelweb, endpoint):
    status, [line] = kernelweb("search", "softmax", "--model", "gpt-4o", "--estimate")

    assert status == 0 and line["cost_usd"] > 0 and not Run.objects.exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["search", "no_such"], "built-in ones are"),
        (["search", "missing.py"], "cannot read"),
        (["search", "softmax", "--set", "nope=1"], "nope"),
        (["search", "softmax", "--set", "dim"], "NAME=LITERAL"),
        (["search", "softmax", "--rounds", 0], "rounds"),
        (["search", "softmax", "--max-usd", "nan"], "max_usd"),
        (["search", "softmax", "--proposer", "openai"], "OPENAI_BASE_URL"),
        (["resume", 999], "999"),
        (["resume", "--rounds", 5], "name the runs"),
    ],
)
def test_a_wrong_call_exits_with_2_and_names_the_cause(kernelweb, words, cause):
    status, [line] = kernelweb(*words)

    assert status == 2 and cause in line["message"] and not Run.objects.exists()


def test_a_mistyped_runner_limit_is_a_wrong_call(kernelweb, monkeypatch):
    monkeypatch.setenv("GPU_RUNNER_MEMORY_GIB", "8G")
    status, [line] = kernelweb("search", "softmax")

    assert status == 2 and "GPU_RUNNER_MEMORY_GIB must be a number" in line["message"]


def test_a_reader_that_leaves_early_causes_no_traceback(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "kernelweb", "resume", "--json", "--data", tmp_path]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True, timeout=120)
    os.close(writing)

    assert (done.returncode, done.stderr) == (1, "")
