import uuid

import pytest

from search import engine, evidence
from search.errors import Refused
from search.evidence import Arm
from search.models import Experiment, Run, RunSettings, RunState
from tests.support import runs
from tests.support.elsewhere import file_of, foreign_lines
from tests.support.kernels import fenced, kernel
from tests.support.model import ideas_reply

pytestmark = pytest.mark.django_db

SETTINGS = RunSettings(**runs.SMALL | {"max_tokens": 10**6})
ARMS = [Arm(name="tree"), Arm(name="chain", changes={"strategy": "sequential"})]


def launch(arms=ARMS, operators=("softmax",), repeats=2, settings=SETTINGS):
    operators = [engine.find_operator(name) for name in operators]
    return evidence.launch_experiment("trial", operators, arms, settings, repeats=repeats)


def test_every_arm_runs_on_every_operator_as_often_and_under_one_budget():
    members = launch(operators=("softmax", "layernorm")).members.all()
    cells = sorted((each.run.operator.name, each.arm, each.run.settings.strategy) for each in members)
    assert cells == sorted(
        (operator, *arm)
        for operator in ("softmax", "layernorm") * 2
        for arm in (("tree", "branching"), ("chain", "sequential"))
    )
    assert {(each.run.settings.max_tokens, each.run.settings.rounds) for each in members} == {(10**6, 2)}


@pytest.mark.parametrize(
    ("design", "cause"),
    [
        ({"arms": [ARMS[0], Arm(name="rich", changes={"max_tokens": 10**9})]}, "all arms share it"),
        ({"arms": [ARMS[0], Arm(name="easy", changes={"precision": "fp16"})]}, "all arms share it"),
        ({"arms": [ARMS[0], Arm(name="typo", changes={"stratgy": "x"})]}, "cannot set 'stratgy'"),
        ({"arms": [ARMS[0], Arm(name="odd", changes={"strategy": "x"})]}, "'odd' on softmax: The strategy"),
        ({"arms": [ARMS[0], Arm(name="wide", changes={"ideas": 99})]}, "'wide': ideas"),
        ({"arms": [ARMS[0], ARMS[0]]}, "name of its own"),
        ({"arms": ARMS[:1]}, "2 to 8 arms"),
        ({"operators": ()}, "at least one operator"),
        ({"repeats": 0}, "1 to 20 repeats"),
        (
            {
                "arms": [Arm(name=f"a{n}") for n in range(8)],
                "operators": ("softmax", "matmul"),
                "repeats": 20,
            },
            "320",
        ),
    ],
)
def test_an_unfair_or_faulty_design_is_refused_and_launches_nothing(design, cause):
    with pytest.raises(Refused, match=cause):
        launch(**design)
    assert not Run.objects.exists() and not Experiment.objects.exists()


def test_the_estimate_is_that_of_all_its_runs():
    softmax = engine.find_operator("softmax")
    parts = [engine.estimate(softmax, SETTINGS.changed(**arm.changes)) for arm in ARMS]
    whole = evidence.estimate_experiment([softmax], ARMS, SETTINGS, repeats=3)
    assert whole.tokens_out == 3 * (parts[0].tokens_out + parts[1].tokens_out) > 0


def test_an_estimate_says_that_nothing_is_paid_only_of_the_arm_without_a_model():
    arms = [Arm(name="tree"), Arm(name="plain", changes={"proposer": "bank", "use_bank": True})]
    notes = evidence.estimate_experiment([engine.find_operator("softmax")], arms, SETTINGS).notes
    assert [note.partition(":")[0] for note in notes if "nothing is paid" in note] == ["For plain"]


def play(run, *rounds):
    """Gives each round a free idea, and a kernel at a cost in tokens."""
    for number, (tokens, source) in enumerate(rounds):
        for reply, spent in ((ideas_reply(1, number), 0), (fenced(source), tokens)):
            engine.answer_prompt(engine.open_prompts(run).get(), reply, tokens_in=spent, tokens_out=0)
        while runs.run_jobs():
            pass


@pytest.fixture
def played():
    settings = SETTINGS.changed(strategy="sequential", ideas=1, branches=1, repairs=0)
    experiment = launch([Arm(name="a"), Arm(name="b")], repeats=2, settings=settings)
    runs.run_jobs()
    a1, b1, a2, b2 = (member.run for member in experiment.members.order_by("pk"))
    play(a1, (100, kernel(2.0)), (400, kernel(0.5)))
    play(a2, (100, kernel(1.0)), (900, kernel(0.25)))
    play(b1, (200, kernel(0.1, confirm="wrong")), (300, kernel(1.6)))
    play(b2, (300, kernel(0.1, "wrong")), (300, kernel(0.8)))
    return experiment


def test_arms_are_compared_by_confirmed_speedup_against_tokens_with_their_spread(played):
    comparison = evidence.compare_arms(played)
    (softmax,) = comparison.operators
    a, b = softmax.arms

    def at(arm, tokens):
        return tuple(arm.curve[softmax.tokens.index(tokens)].model_dump().values())

    assert comparison.ended and (softmax.common_tokens, softmax.tokens[-1]) == (500, 1000)
    assert [at(a, tokens) for tokens in (80, 100, 500, 1000)] == [
        (0, 0, 0),
        (1, 1.5, 2),
        (2, 3, 4),
        (4, 6, 8),
    ]
    assert [at(b, tokens) for tokens in (300, 500, 1000)] == [(0, 0, 0), (0, 0.625, 1.25), (1.25, 1.875, 2.5)]
    assert (a.at_common_tokens.median, a.final.median, a.tokens.high, b.ended_runs) == (3, 6, 1000, 2)


def test_an_experiment_comes_together_again_from_its_runs_files(played):
    uid = str(uuid.uuid4())
    for member in played.members.order_by("pk"):
        lines = foreign_lines(member.run)
        lines[1]["membership"]["experiment"]["uid"] = uid
        evidence.import_run(file_of(lines))
    (theirs,), (ours,) = (
        evidence.compare_arms(each).operators for each in (Experiment.objects.get(uid=uid), played)
    )
    assert [(arm.name, arm.curve) for arm in theirs.arms] == [(arm.name, arm.curve) for arm in ours.arms]


def test_a_file_cannot_join_an_experiment_that_was_run_here():
    experiment = launch(repeats=1)
    evidence.import_run(file_of(foreign_lines(experiment.members.first().run)))
    assert experiment.members.count() == 2


def test_cancelling_ends_all_its_runs_and_leaves_a_comparison():
    experiment = launch()
    assert not evidence.compare_arms(experiment).ended
    evidence.cancel_experiment(experiment)
    assert set(Run.objects.values_list("state", flat=True)) == {RunState.CANCELLED}
    assert evidence.compare_arms(experiment).operators[0].arms[0].final.high == 0
