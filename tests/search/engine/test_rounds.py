import json

import pytest

from gpu_runner.contracts import Comparison
from search import engine
from search.engine.delivery import message_for
from search.models import BranchState, BranchStatus, Origin, RunState
from tests.support.kernels import fenced, kernel
from tests.support.model import scripted_reply
from tests.support.runner import L40S, ScriptedRunner
from tests.support.runs import admitted_run, answer_prompts, drive, finished_run, launch, open_jobs, run_jobs

pytestmark = pytest.mark.django_db


def writing(*kernels):
    """A model that has the usual ideas, and writes these kernels in turn."""
    left = list(kernels)
    return lambda prompt: scripted_reply(prompt) if "new idea" in prompt else fenced(left.pop(0))


def outcomes(run):
    return {branch.key: branch.status for branch in run.branches.all()}


def test_a_run_ends_with_its_fastest_confirmed_kernel():
    run = finished_run()

    assert (run.state, run.reason) == (RunState.FINISHED, "Searched 2 rounds.")
    assert run.best.confirmed and run.best.result.verdict.profile.available
    assert run.best.time_ms == min(run.branches.exclude(time_ms=None).values_list("time_ms", flat=True))
    assert run.tokens == sum(each.tokens_in + each.tokens_out for each in run.exchanges.all())


def test_a_later_round_knows_the_earlier_ideas_and_builds_on_confirmed_seeds():
    run = finished_run()

    second = run.rounds.get(number=2)
    seeds = list(second.seeds.all())
    prompt = second.exchanges.get(kind="ideas").prompt
    assert seeds and all(seed.confirmed and seed.kernel.source.strip() in prompt for seed in seeds)
    assert all(idea.text in prompt for idea in run.ideas.filter(round__number=1))
    assert "scripted profile" in prompt and "No idea has been tried yet in: memory" in prompt
    assert {idea.parent for idea in second.ideas.all()} <= set(seeds)


def test_all_of_a_rounds_kernels_are_asked_for_at_once():
    run = admitted_run(ideas=8, branches=4)
    answer_prompts()

    assert engine.open_prompts(run).count() == 32


def test_a_kernel_that_fails_its_confirmation_neither_leads_nor_seeds():
    lucky, honest = kernel(0.1, confirm="wrong"), kernel(1.0)
    run = finished_run(ideas=1, repairs=0, reply=writing(lucky, honest, kernel(3), kernel(4)))

    assert run.branches.get(number=1).status == BranchStatus.WRONG
    assert run.best.kernel.source == honest
    assert list(run.rounds.get(number=2).seeds.all()) == [run.best]


@pytest.mark.parametrize(
    ("time_ms", "outcome", "wins"),
    [(0.5, "slower", False), (1.5, "faster", True), (0.9, "same", True), (1.1, "same", False)],
)
def test_timing_side_by_side_with_the_best_outweighs_times_taken_apart(time_ms, outcome, wins):
    run = admitted_run()
    first = engine.submit_kernel(run, kernel(1))
    run_jobs()
    second = engine.submit_kernel(run, kernel(time_ms))
    job = message_for(open_jobs().get())
    result = ScriptedRunner().run(job)
    result.verdicts[0].comparisons.append(
        Comparison(against="incumbent", outcome=outcome, ratio=1, low=1, high=1)
    )
    engine.accept_result(result)
    run.refresh_from_db()

    assert job.incumbent.source == first.kernel.source
    assert run.best == (second if wins else first)


def test_a_failed_kernel_is_repaired_from_its_verdict_a_bounded_number_of_times():
    broken = [kernel(status="compile_error", tag=tag) for tag in range(3)]
    run = finished_run(rounds=1, ideas=1, branches=1, repairs=2, reply=writing(*broken))

    assert list(outcomes(run)) == ["r1/i0/b0", "r1/i0/b0/fix", "r1/i0/b0/fix/fix"]
    repair = run.branches.get(repairs=1)
    assert (repair.origin, repair.parent.number) == (Origin.REPAIR, 1)
    assert "compile_error at line 7" in repair.exchange.prompt and broken[0].strip() in repair.exchange.prompt
    assert (run.state, run.best) == (RunState.FINISHED, None)


def test_the_next_round_learns_why_a_kernel_failed_although_its_sibling_passed():
    kernels = [kernel(status="compile_error"), kernel(3), kernel(2), kernel(1)]
    run = finished_run(ideas=1, branches=2, repairs=0, reply=writing(*kernels))

    outcome = run.exchanges.get(key="r2/ideas").prompt.partition("→ ")[2].splitlines()[0]
    assert "at best (kernel 2); 1 compile_error" in outcome and "compile_error at line 7" in outcome


def test_a_runner_error_is_not_held_against_a_kernel():
    run = finished_run(ideas=1, branches=1, reply=writing(kernel(status="runner_error"), kernel(1)))

    assert not run.branches.filter(origin=Origin.REPAIR).exists()
    assert "→ Not judged." in run.exchanges.get(key="r2/ideas").prompt


def test_a_run_whose_runner_judges_nothing_stops_paying_for_replies():
    run = finished_run(rounds=5, reply=writing(*(kernel(status="runner_error", tag=tag) for tag in range(4))))

    assert (run.state, run.round_number) == (RunState.FAILED, 1)
    assert "could judge none" in run.reason


def test_unchanged_code_is_recognised_and_not_run_again():
    runner = ScriptedRunner()
    same = [kernel(1), "// now with a comment\n" + kernel(1)]
    run = finished_run(rounds=1, ideas=1, runner=runner, reply=writing(*same))

    twin = run.branches.get(number=2)
    assert (twin.status, twin.duplicate_of.number) == (BranchStatus.DUPLICATE, 1)
    assert sum(len(job.kernels) for job in runner.jobs if job.stage == "screen") == 1


def test_repeated_ideas_are_dropped():
    def reply(prompt):
        if "new idea" not in prompt:
            return scripted_reply(prompt, failing=False)
        fresh = ["Stream the stores past the cache."] if "round 2 of" in prompt else []
        return json.dumps(["Keep each row in registers.", "keep each ROW in registers", *fresh])

    run = finished_run(reply=reply)

    assert [idea.text for idea in run.ideas.order_by("id")] == [
        "Keep each row in registers.",
        "Stream the stores past the cache.",
    ]
    assert run.rounds.get(number=2).note == "Dropped 2 repeated ideas."


def test_a_model_that_gives_no_ideas_is_asked_for_kernels_directly():
    run = finished_run(rounds=1, reply=lambda prompt: fenced(kernel(1)))

    assert [each.state for each in run.exchanges.filter(kind="ideas")] == ["failed"] * 3
    assert run.branch_count == 4 and run.best


def test_a_model_that_never_writes_a_kernel_fails_the_run_after_one_round():
    run = finished_run(rounds=9, ideas=1, branches=1, reply=lambda prompt: "I would rather not.")

    assert (run.state, run.round_number) == (RunState.FAILED, 1)
    assert "No reply held a kernel" in run.reason


def test_sequential_revises_the_latest_kernel_even_if_it_is_slower():
    run = finished_run(strategy="sequential", rounds=3, reply=writing(kernel(1), kernel(5), kernel(2)))

    assert [idea.parent and idea.parent.number for idea in run.ideas.order_by("id")] == [None, 1, 2]
    assert run.best.number == 1


def test_best_of_n_gives_no_feedback():
    kernels = [kernel(1 + at, "wrong" if at == 1 else "ok") for at in range(8)]
    run = finished_run(strategy="best-of-n", reply=writing(*kernels))

    assert (run.branch_count, run.best.number) == (8, 1)
    assert {each.kind for each in run.exchanges.all()} == {"code"}
    assert not any(
        "scripted" in each.prompt.partition("# Your task")[0].partition("floor")[2]
        for each in run.exchanges.all()
    )


def test_a_model_starts_from_the_bank_and_the_users_kernel():
    own = kernel(0.01)
    run = finished_run(rounds=1, use_bank=True, start_kernel=own)

    assert {branch.origin for branch in run.rounds.get(number=0).branches.all()} == {
        Origin.BANK,
        Origin.PERSON,
    }
    assert own.strip() in run.exchanges.get(kind="ideas").prompt


def test_the_bank_is_tried_then_tuned_and_then_says_that_it_is_spent():
    run = finished_run(proposer="bank", rounds=50, ideas=8)

    assert run.state == RunState.FINISHED and "new ideas need a model" in run.reason
    assert run.rounds.get(number=1).branches.count() >= 4
    assert run.rounds.get(number=2).ideas.exclude(parent=None).exists()
    assert not run.exchanges.exists()


def test_with_nothing_in_the_bank_a_run_says_how_to_connect_a_model():
    run = finished_run("attention", proposer="bank")

    assert run.state == RunState.FAILED and "OPENAI_BASE_URL" in run.reason


def test_an_operator_that_is_refused_fails_the_run_with_the_cause():
    run = finished_run(runner=ScriptedRunner(admission_status="degenerate"))

    assert run.state == RunState.FAILED and "degenerate" in run.reason
    assert not run.exchanges.exists()


def test_runs_that_ask_the_same_question_share_one_admission():
    runs = [launch(), launch(strategy="sequential"), launch(overrides={"dim": "64"})]

    assert run_jobs() == 2
    first, second, other = (engine.advance(run.pk).admission for run in runs)
    assert first == second != other


def test_a_run_says_which_runner_it_waits_for():
    run = admitted_run(target="cuda", runner=ScriptedRunner(L40S), start_kernel=kernel())

    assert run.waiting_for == "Waiting for a cuda runner with Scripted L40S and torch 2.13.0; none is online."


def test_a_wide_run_has_few_jobs_out_so_that_others_get_their_turn():
    run = admitted_run(ideas=8, branches=4)
    answer_prompts()
    answer_prompts()

    assert open_jobs().count() == 2
    assert run.branches.filter(state=BranchState.QUEUED).count() == 30
    assert drive(run).state == RunState.FINISHED


def test_events_are_numbered_without_a_gap_and_end_in_the_trees_state():
    run = finished_run()

    events = list(run.events.order_by("number"))
    assert [event.number for event in events] == list(range(1, run.last_event + 1))
    shown = {event.data["id"]: event.data for event in events if event.kind == "branch"}
    assert {key: (data["status"], data["confirmed"]) for key, data in shown.items()} == {
        branch.pk: (branch.status, branch.confirmed) for branch in run.branches.all()
    }
    assert events[-1].data["state"] == "finished"


def test_advancing_again_changes_nothing():
    run = admitted_run()

    assert engine.advance(run.pk).last_event == run.last_event
