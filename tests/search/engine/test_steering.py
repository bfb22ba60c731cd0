import pytest

from search import engine
from search.errors import Conflict, Refused
from search.library import builtin_sources
from search.models import BranchState, BranchStatus, Budget, Job, Origin, Provenance, Run, RunState
from tests.support.kernels import kernel
from tests.support.runner import ScriptedRunner
from tests.support.runs import admitted_run, answer_prompts, drive, finished_run, launch, open_jobs, run_jobs

pytestmark = pytest.mark.django_db


def test_a_paused_run_stores_what_comes_back_and_starts_nothing():
    run = admitted_run(ideas=4)
    answer_prompts()
    answer_prompts()
    engine.pause(run)

    assert (run_jobs(), run_jobs()) == (2, 0)
    assert run.branches.exclude(status="").count() == 2
    assert drive(engine.resume(run)).state == RunState.FINISHED


def test_cancelling_ends_all_that_is_open():
    run = admitted_run()
    answer_prompts()
    engine.submit_kernel(run, kernel())

    assert engine.cancel(run).state == RunState.CANCELLED
    assert {branch.state for branch in run.branches.all()} == {BranchState.CANCELLED}
    assert not open_jobs().exists() and not engine.open_prompts().exists()


def test_an_ended_run_cannot_be_paused_or_cancelled():
    run = finished_run(rounds=1)
    for action in (engine.pause, engine.cancel):
        with pytest.raises(Conflict, match="has finished"):
            action(run)


def test_a_clone_is_a_new_search_with_the_same_settings():
    run = admitted_run(ideas=3)
    clone = engine.clone(run, rounds=7)

    assert (clone.cloned_from, clone.settings) == (run, run.settings.changed(rounds=7))
    for bad in ({"rounds": 0}, {"colour": "red"}, {"strategy": "luck"}):
        with pytest.raises(Refused) as refusal:
            engine.clone(run, **bad)
        assert refusal.value.field in bad


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"overrides": {"no_such_size": "1"}}, "overrides"),
        ({"overrides": {"dim": "1 +"}}, "overrides"),
        ({"ideas": 32, "branches": 16}, "branches"),
        ({"proposer": "oracle"}, "proposer"),
        ({"proposer": "openai"}, "proposer"),
        ({"proposer": "bank", "use_bank": False}, "use_bank"),
        ({"start_kernel": "é" * 200_000}, "start_kernel"),
    ],
)
def test_a_bad_launch_is_refused_by_field_and_leaves_nothing(settings, field):
    with pytest.raises(Refused) as refusal:
        launch(**settings)

    assert refusal.value.field == field and not Run.objects.exists()


def test_an_idea_added_after_the_end_is_implemented_and_the_run_ends_again():
    run = finished_run(rounds=1)
    idea = engine.add_idea(run, "Prefetch the next row.", parent=run.best)
    prompts = [each.prompt for each in engine.open_prompts(run)]

    assert (idea.origin, idea.category) == (Origin.PERSON, "asynchrony")
    assert len(prompts) == 2 and all(idea.text in p and run.best.kernel.source.strip() in p for p in prompts)
    run = drive(run)
    assert (run.state, run.round_number) == (RunState.FINISHED, 1)
    assert {branch.state for branch in idea.branches.all()} == {BranchState.DONE}


def test_steering_a_cancelled_run_does_not_restart_its_search():
    run = engine.cancel(admitted_run(rounds=9))
    engine.submit_kernel(run, kernel())
    run = drive(run)

    assert (run.state, run.branch_count, run.best.number) == (RunState.CANCELLED, 1, 1)


def test_an_edited_kernel_is_confirmed_and_can_take_the_lead():
    run = finished_run(rounds=1)
    edited = engine.submit_kernel(run, kernel(0.3).replace("\n", "\r\n"), parent=run.best)

    assert (edited.parent, edited.idea) == (run.best, run.best.idea)
    assert drive(run).best == edited
    assert engine.submit_kernel(run, kernel(0.3)) == edited


def test_a_submitted_kernel_with_no_plan_gets_a_verdict_and_no_repair():
    run = finished_run(rounds=1)
    branch = engine.submit_kernel(run, "int x;")
    drive(run)
    branch.refresh_from_db()

    assert branch.status == BranchStatus.INVALID and not branch.children.exists()


def test_an_attached_bank_kernel_is_shown_to_the_model_and_judged_if_it_fits():
    run = finished_run(rounds=1)
    idea = engine.add_idea(run, "Treat it as a product.", bank_kernel="matmul/row_updates.cpp")

    assert all(idea.bank_kernel.source.strip() in each.prompt for each in engine.open_prompts(run))
    assert not idea.branches.filter(origin=Origin.BANK).exists()
    engine.attach_bank_kernel(idea, "softmax/vector_exp.cpp")
    drive(run)
    assert idea.branches.get(origin=Origin.BANK).status == BranchStatus.OK


def test_a_refused_action_leaves_an_ended_run_as_it_was():
    run = finished_run(proposer="bank", rounds=1)
    other = finished_run(rounds=1)
    for action in (
        lambda: engine.add_idea(run, " "),
        lambda: engine.add_idea(run, "x" * 6001),
        lambda: engine.add_idea(run, "An idea.", category="magic"),
        lambda: engine.add_idea(run, "An idea.", parent=other.best),
        lambda: engine.add_idea(run, "An idea.", bank_kernel="matmul/row_updates.cpp"),
        lambda: engine.add_idea(run, "An idea.", bank_kernel="../../etc"),
        lambda: engine.submit_kernel(run, ""),
        lambda: engine.submit_kernel(run, "a\0b"),
        lambda: engine.search_on(run.best, rounds=5000),
    ):
        with pytest.raises(Refused):
            action()

    assert Run.objects.get(pk=run.pk).last_event == run.last_event


def test_a_pinned_kernel_seeds_however_slow_it_is():
    run = admitted_run(seeds=1)
    slow = engine.submit_kernel(run, kernel(50))
    run_jobs()
    engine.pin(slow)

    assert list(drive(run).rounds.get(number=2).seeds.all()) == [slow]


def test_a_kernel_that_is_pinned_after_the_run_seeds_the_next_round():
    run = finished_run(rounds=1, seeds=1)
    slow = run.branches.filter(status="ok", confirmed=False).first()
    engine.pin(slow)

    assert list(drive(engine.resume(run, Budget(rounds=2))).rounds.get(number=2).seeds.all()) == [slow]


def test_pruning_the_only_confirmed_kernel_has_the_next_best_confirmed():
    run = finished_run(rounds=1)
    assert run.branches.filter(confirmed=True).count() == 1
    runner_up = run.branches.filter(status="ok", confirmed=False).order_by("time_ms").first()

    run = drive(engine.prune(run.best))

    assert (run.state, run.best) == (RunState.FINISHED, runner_up)


def test_only_a_kernel_that_passed_can_be_pinned():
    run = admitted_run()
    wrong = engine.submit_kernel(run, kernel(status="wrong"))
    run_jobs()

    with pytest.raises(Conflict):
        engine.pin(wrong)


def test_pruning_stops_the_work_below_a_node():
    run = admitted_run()
    answer_prompts()
    idea = run.ideas.first()
    engine.prune(idea)

    assert {branch.state for branch in idea.branches.all()} == {BranchState.CANCELLED}
    assert engine.open_prompts(run).count() == 2
    assert "dropped it" in drive(run).exchanges.get(key="r2/ideas").prompt


def test_a_pruned_line_is_not_headlined_until_it_is_restored():
    run = finished_run()
    best, ancestor = run.best, run.best.idea.parent

    assert engine.prune(ancestor).best not in (best, ancestor)
    assert engine.prune(ancestor, False).best == best


def test_searching_on_from_a_node_follows_its_line():
    run = finished_run(rounds=1)
    slowest = run.branches.filter(status="ok").order_by("time_ms").last()
    run = drive(engine.search_on(slowest, rounds=2))

    assert (run.state, run.round_number) == (RunState.FINISHED, 3)
    assert list(run.rounds.get(number=2).seeds.all()) == [slowest]
    assert all(seed == slowest or seed.round.number == 2 for seed in run.rounds.get(number=3).seeds.all())


def test_a_run_from_elsewhere_cannot_be_steered_or_measured():
    run = finished_run(rounds=1)
    Run.objects.update(provenance=Provenance.IMPORTED)

    for action in (lambda: engine.add_idea(run, "An idea."), lambda: engine.measure(run.best)):
        with pytest.raises(Conflict, match="elsewhere"):
            action()


def test_measuring_again_renews_the_branchs_verdict_with_its_tuning_frozen():
    run, runner = finished_run(proposer="bank", rounds=1), ScriptedRunner()
    before = run.best.result
    job = engine.measure(run.best)
    run_jobs(runner)
    run.best.refresh_from_db()

    assert runner.jobs[0].kernels[0].params == before.params and runner.jobs[0].admission
    assert run.best.result == job.results.get() != before


def test_measuring_other_sizes_or_software_leaves_the_branchs_verdict_alone():
    run = finished_run(rounds=1)
    resized = engine.measure(run.best, overrides={"dim": "32"})
    run_jobs()
    upgraded = engine.measure(run.best, fresh_admission=True)
    run_jobs(ScriptedRunner(torch="3.0"))

    admissions = [Job.objects.get(pk=job.pk).results.get().admission for job in (resized, upgraded)]
    assert admissions[0].overrides["dim"] == "32" and admissions[1].report.environment.torch == "3.0"
    assert Run.objects.get(pk=run.pk).best.result == run.best.result


def test_an_edit_of_an_operator_makes_a_new_version():
    source = builtin_sources()["softmax"]
    first = engine.add_operator("mine", source)

    assert engine.add_operator("mine", "\ufeff" + source.replace("\n", "\r\n")) == first
    assert (
        engine.add_operator("mine", source + "# changed\n").version
        == 2
        == engine.find_operator("mine").version
    )


@pytest.mark.parametrize(
    ("name", "source"), [("a", "def ("), ("a", "x = 1"), ("a/b", None), ("", None), ("matmul", None)]
)
def test_what_is_not_an_operator_is_refused(name, source):
    with pytest.raises(Refused):
        engine.add_operator(name, source or builtin_sources()["softmax"])


def test_an_imported_operator_is_not_executed_until_someone_adds_it():
    imported = engine.import_operator("theirs", builtin_sources()["softmax"] + "# theirs\n")
    with pytest.raises(Refused, match="not executed"):
        launch(imported)

    assert not Job.objects.exists()
    assert launch(engine.add_operator("theirs", imported.source)).operator == imported


def test_an_imported_operator_with_a_builtins_name_can_be_permitted_without_replacing_it():
    imported = engine.import_operator("softmax", builtin_sources()["softmax"] + "# an older release\n")

    assert engine.add_operator("softmax", imported.source).permitted
    assert engine.find_operator("softmax").builtin
