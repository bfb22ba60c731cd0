from datetime import timedelta

import pytest
from django.utils import timezone

from search import engine
from search.engine import calls, hosts, sweeping
from search.engine.stopping import reason_to_stop
from search.errors import Conflict, Refused
from search.models import BranchState, Budget, Run, RunSettings, RunState
from tests.support.runner import ScriptedRunner
from tests.support.runs import admitted_run, answer_prompts, drive, finished_run, launch, make_calls, run_jobs

pytestmark = pytest.mark.django_db


def test_prompts_that_are_out_count_against_the_token_cap():
    run = admitted_run(ideas=8, branches=4, max_tokens=50_000, max_reply_tokens=8000)
    answer_prompts()
    run.refresh_from_db()

    reserved = [each.reserved_tokens for each in engine.open_prompts(run)]
    assert 1 < len(reserved) < 32
    assert run.tokens + sum(reserved) <= 50_000 < run.tokens + sum(reserved) + max(reserved)


def test_a_run_that_spends_its_tokens_still_confirms_its_best():
    run = finished_run(rounds=50, max_tokens=25_000)

    assert (run.state, run.best.confirmed) == (RunState.FINISHED, True)
    assert "token budget" in run.reason and 15_000 < run.tokens <= 25_000


def test_a_run_stops_within_its_dollars(endpoint):
    run = finished_run(
        proposer="openai", code_models=["gpt-4o"], rounds=50, max_usd=0.06, max_reply_tokens=500
    )

    assert "dollar budget" in run.reason and 0.03 < run.cost_usd <= 0.06


def test_dollars_cannot_be_capped_for_a_model_with_no_price(endpoint):
    with pytest.raises(Refused, match="no known price") as refusal:
        launch(proposer="openai", max_usd=1)

    assert refusal.value.field == "max_usd"


@pytest.mark.parametrize("cap_s", [3, 7, 12])
def test_a_run_stops_within_its_gpu_time_with_a_confirmed_kernel(cap_s):
    run = finished_run(rounds=50, max_gpu_s=cap_s, runner=ScriptedRunner(elapsed_s=0.7))

    assert "GPU time" in run.reason and run.gpu_s <= cap_s and run.best


def test_a_run_confirms_what_it_has_when_its_wall_time_runs_short():
    run = admitted_run(rounds=50, max_wall_s=1000)
    answer_prompts()
    answer_prompts()
    run_jobs()
    Run.objects.update(running_since=timezone.now() - timedelta(seconds=995))
    engine.sweep()
    run = drive(run)

    assert (run.round_number, run.reason) == (1, "The wall time budget is spent.") and run.best


def test_a_run_ends_at_its_wall_time_whatever_is_out():
    run = admitted_run(max_wall_s=1000)
    Run.objects.update(running_since=timezone.now() - timedelta(seconds=1001))

    assert engine.advance(run.pk).state == RunState.FINISHED
    assert not engine.open_prompts().exists()


def test_the_clock_stands_while_a_run_is_paused():
    run = engine.pause(admitted_run())

    assert run.wall_s == Run.objects.get(pk=run.pk).wall_s > 0


@pytest.mark.parametrize("take_over", [engine.resume, lambda run: sweeping.adopt()], ids=["resume", "serve"])
def test_the_clock_stands_while_the_process_that_ran_a_run_is_dead(endpoint, take_over):
    run = admitted_run(proposer="openai", max_wall_s=1000)
    died_at = timezone.now() - timedelta(days=1)
    Run.objects.update(host="dead", running_since=died_at - timedelta(seconds=100))
    run.events.update(created_at=died_at)
    with hosts.hosting():
        take_over(run)
    run = drive(run)

    assert run.reason == "Searched 2 rounds." and 100 <= run.wall_s < 200


def test_a_run_goes_on_under_a_higher_cap_and_keeps_its_other_caps():
    run = finished_run(rounds=1, max_gpu_s=500)
    with pytest.raises(Conflict, match="all its rounds"):
        engine.resume(run)

    run = drive(engine.resume(run, Budget(rounds=2)))

    assert (run.state, run.round_number, run.settings.max_gpu_s) == (RunState.FINISHED, 2, 500)


@pytest.mark.parametrize("cap", [{"max_tokens": 100}, {"max_tokens": 6000}, {"max_gpu_s": 2}], ids=str)
def test_a_higher_cap_finishes_the_round_that_the_lower_one_cut_short(cap):
    whole = finished_run(rounds=1, repairs=0)
    run = finished_run(rounds=1, repairs=0, **cap)
    assert "budget" in run.reason

    run = drive(engine.resume(run, Budget(**dict.fromkeys(cap, 10**6))))

    assert (run.reason, run.tokens, run.best.time_ms) == (whole.reason, whole.tokens, whole.best.time_ms)
    assert [each.state for each in run.branches.all()] == [BranchState.DONE] * 4


def test_a_reply_that_came_after_a_cancellation_is_not_paid_for_again_on_resume(endpoint):
    run = admitted_run(proposer="openai", rounds=1, repairs=0)
    make_calls()
    claimed, call = calls._claim(run.exchanges.filter(kind="code").first().pk)
    engine.cancel(run)
    calls._settle(claimed, call())
    engine.advance(run.pk)

    run = drive(engine.resume(run))

    assert (run.state, run.branch_count, len(endpoint.requests)) == (RunState.FINISHED, 4, 5)


def test_a_round_goes_on_without_its_last_branch_after_the_grace_period(endpoint):
    run = admitted_run(proposer="openai", grace_s=0, repairs=0)
    make_calls()
    *prompt, late = run.exchanges.filter(kind="code").order_by("id")
    for exchange in prompt:
        calls.call_model(exchange.pk)
    while run_jobs():
        pass

    assert run.rounds.get(number=1).state == "closed" and late.branch.state == BranchState.WRITING
    drive(run)
    assert run.branches.get(pk=late.branch_id).state == BranchState.DONE


@pytest.mark.parametrize(
    ("budget", "speedups", "floor_share", "reason"),
    [
        (Budget(rounds=3), [1, 1], None, ""),
        (Budget(rounds=2), [1, 2], None, "Searched 2 rounds."),
        (Budget(rounds=9, plateau_rounds=2), [1, 2, 2.01], None, ""),
        (Budget(rounds=9, plateau_rounds=2), [2, 2, 2.01], None, "The last 2 rounds gained under 1%."),
        (Budget(rounds=9, plateau_rounds=1), [None, None], None, ""),
        (Budget(floor_share=0.9), [1], 0.89, ""),
        (Budget(floor_share=0.9), [1], 0.93, "The best kernel has reached 93% of the hardware's floor."),
    ],
)
def test_reasons_to_stop(budget, speedups, floor_share, reason):
    assert reason_to_stop(budget, len(speedups), speedups, floor_share) == reason


def test_the_stops_on_a_plateau_and_near_the_floor_end_a_run_early():
    assert "gained under" in finished_run(rounds=50, plateau_rounds=1, strategy="best-of-n").reason
    assert finished_run(rounds=50, floor_share=0.1).round_number == 1


def test_an_estimate_grows_with_the_search_and_respects_its_caps(endpoint):
    operator = engine.find_operator("softmax")
    settings = RunSettings(proposer="openai", code_models=["gpt-4o"], rounds=2)
    small, large = (engine.estimate(operator, settings.changed(rounds=rounds)) for rounds in (2, 4))
    capped = engine.estimate(operator, settings.changed(max_usd=small.cost_usd / 2))

    assert large.cost_usd == pytest.approx(2 * small.cost_usd, rel=0.05)
    assert capped.cost_usd == pytest.approx(small.cost_usd / 2) and "dollar cap" in capped.notes[-1]
    assert engine.estimate(operator, settings.changed(code_models=["unheard-of"])).cost_usd is None
    assert engine.estimate(operator, RunSettings()).calls == 0
