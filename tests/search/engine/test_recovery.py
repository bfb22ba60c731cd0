from datetime import timedelta

import pytest
from django.utils import timezone

from gpu_runner.messages import Heartbeat, Report
from search import broker, engine
from search.engine import calls, hosts, replies, runners, sweeping
from search.engine.delivery import message_for
from search.engine.edit import editing
from search.engine.results import Dropped
from search.models import BenchmarkResult, BranchStatus, Exchange, Job, Run, Runner, RunState
from search.proposers.base import Reply
from tests.support.kernels import kernel
from tests.support.model import ideas_reply
from tests.support.runner import ScriptedRunner
from tests.support.runs import admitted_run, answer_prompts, drive, launch, open_jobs, run_jobs

pytestmark = pytest.mark.django_db
RUNNER = ScriptedRunner()
LONG_AGO = timezone.now() - timedelta(hours=1)


@pytest.fixture
def job():
    engine.submit_kernel(admitted_run(), kernel())
    return open_jobs().get()


@pytest.fixture
def sent(monkeypatch, settings, django_capture_on_commit_callbacks):
    """Sweeps, as a host or with a shared broker, and returns what that sent."""
    messages = []
    monkeypatch.setattr(broker, "send_job", lambda job, key: messages.append(job))
    monkeypatch.setattr(broker, "send_calls", messages.extend)

    def sweep():
        messages.clear()
        with django_capture_on_commit_callbacks(execute=True):
            engine.sweep()
        return list(messages)

    return sweep


def beat(job=None, **fields):
    held = {"job_id": str(job.uid), "attempt": str(job.attempt)} if job else {}
    runners.receive(
        Heartbeat(runner="gpu-1", environment=RUNNER.environment, **held, **fields).model_dump_json()
    )


def fall_silent(job):
    beat(job)
    Job.objects.filter(pk=job.pk).update(lease_until=LONG_AGO)
    engine.sweep()


def test_a_result_that_comes_twice_is_stored_once(job):
    report = Report(runner="gpu-1", result=RUNNER.run(message_for(job))).model_dump_json()
    runners.receive(report)
    runners.receive(report)

    assert BenchmarkResult.objects.count() == 1 and Run.objects.get().gpu_s == RUNNER.elapsed_s


def with_verdict(result, **changes):
    return {"verdicts": [result.verdicts[0].model_copy(update=changes)]}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda result: {"job_id": "made-up"},
        lambda result: {"attempt": "00000000-0000-0000-0000-000000000000"},
        lambda result: {"environment": None},
        lambda result: {"environment": ScriptedRunner(torch="1.0").environment},
        lambda result: {"verdicts": []},
        lambda result: {"verdicts": result.verdicts * 2},
        lambda result: with_verdict(result, kernel_id="999"),
        lambda result: with_verdict(result, kernel_hash="f" * 64),
        lambda result: with_verdict(result, time_ms=None),
    ],
)
def test_a_result_that_does_not_answer_a_job_that_is_out_is_dropped(job, spoil):
    result = RUNNER.run(message_for(job))
    with pytest.raises(Dropped):
        engine.accept_result(result.model_copy(update=spoil(result)))

    assert not BenchmarkResult.objects.exists() and open_jobs().get() == job


@pytest.mark.parametrize("text", ["", "[]", '{"kind": "report"}', '{"kind": "heartbeat", "version": 2}'])
def test_a_malformed_message_is_dropped_and_logged(text, caplog):
    runners.receive(text)

    assert "malformed" in caplog.text


def test_a_verdict_is_stored_whatever_characters_it_holds(job):
    result = RUNNER.run(message_for(job))
    engine.accept_result(result.model_copy(update=with_verdict(result, message="a\0b \\u0000 \ud800")))

    assert BenchmarkResult.objects.get().verdict.message == "ab \\u0000 ?"


def test_a_job_whose_runner_falls_silent_gets_a_new_attempt_and_the_old_one_is_void(job):
    late = RUNNER.run(message_for(job))
    fall_silent(job)

    with pytest.raises(Dropped):
        engine.accept_result(late)
    assert run_jobs() == 1 and Run.objects.get().best


def test_a_job_that_kills_its_runners_ends_as_runner_error_and_takes_no_other_kernel_along():
    run = admitted_run(rounds=1, ideas=4, repairs=0)
    answer_prompts()
    answer_prompts()
    run_jobs()
    shared = open_jobs().filter(kind="screen").order_by("id").first()
    killer, deaths = shared.kernels.first().branch, 0
    assert shared.kernels.count() > 1
    while deadly := open_jobs().filter(kernels__branch=killer).first():
        fall_silent(deadly)
        deaths += 1
    run = drive(run)

    assert (deaths, run.state) == (3, RunState.FINISHED)
    assert list(run.branches.filter(status=BranchStatus.RUNNER_ERROR)) == [killer]


def test_a_runner_that_is_stopped_gives_its_job_back_without_using_an_attempt(job):
    beat(job)
    beat(job, stopping=True)
    job.refresh_from_db()

    assert (job.state, job.attempts, Runner.objects.get().online) == ("out", 1, False)


def test_a_job_waits_in_its_queue_for_any_time_but_is_sent_again_once_a_runner_finds_that_empty(
    job, sent, settings
):
    settings.EMBEDDED = False
    assert [message.id for message in sent()] == [str(job.uid)]
    Job.objects.update(sent_at=LONG_AGO)
    beat()
    assert sent() == []

    beat(idle=True)

    assert [message.attempt for message in sent()] == [str(job.attempt)]


def test_work_that_the_broker_refused_is_sent_at_the_next_sweep(job, sent, settings, monkeypatch):
    def refuse(job, key):
        raise ConnectionRefusedError

    settings.EMBEDDED = False
    with monkeypatch.context() as patch:
        patch.setattr(broker, "send_job", refuse)
        sent()

    assert len(sent()) == 1


def test_a_call_is_made_once_however_often_its_message_comes(endpoint):
    exchange = admitted_run(proposer="openai").exchanges.get()
    calls.call_model(exchange.pk)
    calls.call_model(exchange.pk)

    assert len(endpoint.requests) == 1


def test_a_call_whose_worker_dies_is_sent_again_three_times_at_most(endpoint, sent, settings):
    settings.EMBEDDED = False
    exchange = admitted_run(proposer="openai").exchanges.get()
    resent = []
    for _ in range(3):
        Exchange.objects.filter(pk=exchange.pk).update(state="claimed", lease_until=LONG_AGO)
        resent.append(exchange.pk in sent())

    assert resent == [True, True, False]
    assert "fell silent" in Exchange.objects.get(pk=exchange.pk).error


def test_a_reply_that_was_stored_but_not_parsed_is_used_and_not_paid_for_again(endpoint):
    run = admitted_run(proposer="openai")
    with editing(run.pk) as edit:
        replies.store(edit, run.exchanges.get(), Reply(ideas_reply(2, 1)))
    engine.sweep()

    assert run.ideas.count() == 2 and not endpoint.requests


def test_a_host_takes_over_only_the_work_of_dead_hosts(job, sent, monkeypatch):
    with hosts.hosting():
        sweeping.adopt()
        assert len(sent()) == 1
        beat(job)
        with monkeypatch.context() as patch:
            patch.setattr(hosts, "_current", "a-second-process")
            sweeping.adopt()
            assert sent() == []

    with hosts.hosting():
        sweeping.adopt()
        assert [message.attempt for message in sent()] == [str(job.attempt)]


def test_a_new_search_takes_over_the_admission_that_a_killed_one_asked_for(sent):
    with hosts.hosting():
        killed = launch()
    with hosts.hosting():
        run = launch()
        sweeping.adopt(set())

        assert [message.id for message in sent()] == [str(run.admission_job.uid)]
        assert Run.objects.get(pk=killed.pk).host != hosts.current()


def test_a_fault_in_one_run_pauses_it_and_spares_the_others():
    broken, sound = admitted_run(), admitted_run()
    Run.objects.filter(pk=broken.pk).update(settings_data=broken.settings_data | {"proposer": "removed"})
    engine.sweep()

    assert [Run.objects.get(pk=run.pk).state for run in (broken, sound)] == [
        RunState.PAUSED,
        RunState.RUNNING,
    ]
