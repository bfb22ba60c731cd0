import pytest

from gpu_runner.contracts import JUDGE_VERSION
from search import review
from search.errors import Conflict
from search.models import Runner
from search.review import State, staleness
from tests.search.review.runners import FailingRunner, online
from tests.support.runner import L40S, ScriptedRunner
from tests.support.runs import run_jobs

UPGRADES = {
    "torch changed from 2.13.0 to 2.14.0": {"torch": "2.14.0"},
    "the driver changed from none to 590.1": {"driver": "590.1"},
    f"the judge changed from {JUDGE_VERSION} to 99": {"judge": 99},
}


@pytest.mark.parametrize("change", UPGRADES)
def test_an_upgrade_makes_approvals_stale_and_one_action_renews_them(approved, ada, change):
    review.try_shapes(approved, [{"dim": "64"}], user=ada)
    run_jobs()
    review.approve_shapes(approved, user=ada, reason="Passed.")
    runner = online(ScriptedRunner(**UPGRADES[change]))
    standing = review.standing_of(approved)
    assert (standing.state, standing.changes) == (State.APPROVED, [change])
    assert approved in [each.branch for each in review.queue()]

    assert len(review.check_all_again(user=ada)) == 2
    assert review.check_all_again(user=ada) == []
    run_jobs(runner)
    assert [job.kernels[0].params for job in runner.jobs] == [{"AHEAD": 256}] * 2
    standing = review.standing_of(approved)
    assert (standing.stale, len(standing.approved_shapes), len(standing.history)) == (False, 2, 2)


def test_a_new_judge_in_this_release_counts_before_any_runner_reports_it(approved, monkeypatch):
    monkeypatch.setattr(staleness, "JUDGE_VERSION", 99)
    assert review.standing_of(approved).stale


def test_a_kernel_that_fails_on_the_new_software_is_no_longer_approved(approved, ada):
    runner = online(FailingRunner(torch="2.14.0"))
    review.check_again(approved, user=ada)
    run_jobs(runner)
    assert review.standing_of(approved).state is State.FAILED
    assert review.approved() == []
    with pytest.raises(Conflict, match="off at index 3"):
        review.approve(approved, user=ada, reason="It used to pass.")


def test_a_check_that_gives_no_verdict_leaves_it_stale_and_says_why(approved, ada):
    runner = online(ScriptedRunner(torch="2.14.0", admission_status="too_large"))
    review.check_again(approved, user=ada)
    run_jobs(runner)
    standing = review.standing_of(approved)
    assert standing.stale
    assert "too_large" in standing.job.error


def test_other_devices_and_retired_runners_do_not_count(approved, ada):
    online(ScriptedRunner(torch="1.0"), "retired")
    Runner.objects.update(stopped=True)
    online(ScriptedRunner())
    online(ScriptedRunner(device=L40S, torch="3.0"), "gpu")
    with pytest.raises(Conflict, match="no stale approval"):
        review.check_again(approved, user=ada)


def test_a_mixed_fleet_is_current_once_each_software_has_confirmed_it(approved, ada):
    online(ScriptedRunner(), "old")
    new = online(ScriptedRunner(torch="2.14.0"), "new")
    review.check_again(approved, user=ada)
    run_jobs(new)
    assert not review.standing_of(approved).stale


def test_measuring_again_follows_an_upgraded_runner(branch, ada):
    runner = online(ScriptedRunner(torch="2.14.0"))
    review.measure_again(branch, user=ada)
    assert run_jobs(runner) == 1
    assert review.approve(branch, user=ada, reason="Fine.").result.environment["torch"] == "2.14.0"
