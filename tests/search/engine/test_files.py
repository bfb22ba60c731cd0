import pytest

from gpu_runner.batch import do_jobs
from search import engine
from search.errors import Refused
from search.models import BenchmarkResult, Job, Origin, Run, RunState
from tests.support.kernels import fenced, kernel
from tests.support.model import scripted_reply
from tests.support.runner import L40S, ScriptedRunner
from tests.support.runs import answer_prompts, launch

pytestmark = pytest.mark.django_db
IN_FILES = {"transport": "files", "target": "cuda"}


@pytest.fixture
def trip(tmp_path):
    def make(runner=None, **options):
        runner = runner or ScriptedRunner(L40S)
        engine.export_jobs(tmp_path / "jobs")
        (tmp_path / "results").mkdir(exist_ok=True)
        outcomes = do_jobs(tmp_path / "jobs", tmp_path / "results", lambda target: runner, **options)
        statuses = [status for _, (status, _) in outcomes]
        if "ok" in statuses:
            engine.import_results(tmp_path / "results")
        return statuses

    return make


def write_everything(reply=lambda prompt: scripted_reply(prompt, failing=False)):
    while answer_prompts(reply):
        pass


def test_one_trip_carries_a_round_of_every_run_with_its_confirmations_and_profiles(trip):
    runs = [launch(rounds=3, **IN_FILES), launch(rounds=3, strategy="sequential", **IN_FILES)]
    jobs_a_trip = []
    while Run.objects.exclude(state=RunState.FINISHED).exists():
        write_everything()
        jobs_a_trip.append(len(trip()))

    assert jobs_a_trip == [1, 2, 2, 2]  # one admission for both, then a trip a round
    assert all(Run.objects.get(pk=run.pk).best.result.verdict.profile for run in runs)


def test_the_next_fastest_leads_when_the_fastest_fails_its_confirmation(trip):
    kernels = [kernel(1, confirm="wrong"), kernel(2), kernel(3)]
    run = launch(rounds=1, ideas=1, branches=3, seeds=1, repairs=0, **IN_FILES)
    trip()
    write_everything(
        lambda prompt: scripted_reply(prompt) if "new idea" in prompt else fenced(kernels.pop(0))
    )
    trip()

    run.refresh_from_db()
    assert (run.state, run.best.time_ms) == (RunState.FINISHED, 2)


def test_repairs_travel_with_the_next_round(trip):
    def first_fails(prompt):
        fails = "design d1x0" in prompt and "attempt 1 of" in prompt
        return fenced(kernel(status="wrong")) if fails else scripted_reply(prompt, failing=False)

    run = launch(**IN_FILES)
    for _ in range(3):
        write_everything(first_fails)
        trip()

    assert Run.objects.get().state == RunState.FINISHED
    assert run.branches.get(origin=Origin.REPAIR).status == "ok"


def test_work_in_files_does_not_expire_and_a_lost_trip_is_made_again(trip, tmp_path, settings):
    settings.LEASE_S = 0
    launch(**IN_FILES)
    [lost] = engine.export_jobs(tmp_path / "lost")
    engine.sweep()

    assert trip() == ["ok"]
    assert Job.objects.get().attempt == lost.attempt and Run.objects.get().admission


def test_jobs_that_are_not_for_the_host_or_past_its_time_limit_stay_out(trip):
    launch(**IN_FILES)
    trip()
    write_everything()

    assert trip(ScriptedRunner(L40S, torch="9.9")) == trip(time_limit_s=-1) == ["skipped"]
    assert trip() == ["ok"]


def test_a_later_run_needs_no_trip_for_a_known_admission(trip):
    launch(**IN_FILES)
    trip()

    assert launch(**IN_FILES).state == RunState.RUNNING


def test_importing_twice_stores_nothing_twice_and_a_bad_file_keeps_no_other_out(trip, tmp_path):
    launch(rounds=1, **IN_FILES)
    trip()
    write_everything()
    (tmp_path / "results" / "0.result.json").write_text('{"job_id": ')
    trip()
    stored = BenchmarkResult.objects.count()
    again = engine.import_results(tmp_path / "results")

    assert [each.known for each in again] == [False, True, True] and again[0].problem
    assert BenchmarkResult.objects.count() == stored > 0


def test_a_folder_with_no_results_is_refused(tmp_path):
    with pytest.raises(Refused, match="gpu-runner batch"):
        engine.import_results(tmp_path / "missing")


def test_a_submitted_kernel_is_screened_and_confirmed_in_one_trip(trip):
    run = launch(**IN_FILES)
    trip()
    branch = engine.submit_kernel(run, kernel())
    trip()

    assert Run.objects.get().best == branch
