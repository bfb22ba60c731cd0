import pytest

from search import review
from search.errors import Conflict, Refused
from search.models import Exchange, Shape
from search.review import State
from tests.support.runner import ScriptedRunner
from tests.support.runs import run_jobs


def states(branch):
    return [each.state for each in review.standing_of(branch).further]


@pytest.fixture
def shapes(approved, ada):
    """The last does not meet the kernel's `requires`."""
    shapes = review.try_shapes(approved, [{"dim": "64"}, {"batch_size": "3"}, {"dim": "65"}], user=ada)
    assert states(approved) == [State.MEASURING] * 3
    run_jobs()
    return shapes


def test_further_shapes_are_tuned_and_confirmed_over_the_runs_sizes_with_no_model(approved, ada):
    review.try_shapes(approved, [{"dim": "64"}, {"dim": "0x40"}], user=ada)
    runner = ScriptedRunner()
    run_jobs(runner)
    (job,) = runner.jobs
    assert (job.stage, job.kernels[0].params) == ("confirm", None)
    (shape,) = review.standing_of(approved).further
    assert shape.result.admission.overrides["batch_size"] == "256"
    assert not Exchange.objects.exists()
    assert review.standing_of(approved).own.result == approved.result


def test_only_those_that_pass_are_approved_with_the_kernel(approved, shapes, ada):
    assert "requires x_dim1 % 16 == 0" in review.standing_of(approved).further[2].message
    with pytest.raises(Conflict, match="no confirmed result"):
        review.approve_shapes(approved, user=ada, reason="All.", shape_ids=[each.pk for each in shapes])
    assert states(approved) == [State.WAITING, State.WAITING, State.FAILED]
    review.approve_shapes(approved, user=ada, reason="They pass.")
    assert states(approved) == [State.APPROVED, State.APPROVED, State.FAILED]
    assert len(review.standing_of(approved).approved_shapes) == 3


def test_revoking_a_shape_leaves_the_rest_and_revoking_the_kernel_takes_all(approved, shapes, ada):
    review.approve_shapes(approved, user=ada, reason="They pass.")
    review.revoke(approved, user=ada, reason="Slow.", shape_id=shapes[0].pk)
    assert [each.shape for each in review.standing_of(approved).approved_shapes] == [None, shapes[1]]
    review.revoke(approved, user=ada, reason="Doubts.")
    assert review.standing_of(approved).approved_shapes == []
    review.approve(approved, user=ada, reason="Settled.")
    assert [each.shape for each in review.standing_of(approved).approved_shapes] == [None]


def test_each_shape_needs_the_second_person_too(approved, shapes, ada, bo, settings):
    settings.SECOND_APPROVER = True
    review.approve_shapes(approved, user=ada, reason="One.")
    with pytest.raises(Conflict):
        review.approve_shapes(approved, user=ada, reason="Two.")
    assert len(review.standing_of(approved).approved_shapes) == 1
    review.approve_shapes(approved, user=bo, reason="Two.")
    assert len(review.standing_of(approved).approved_shapes) == 3


def test_sizes_that_were_not_admitted_say_why_and_can_be_tried_again(approved, ada):
    review.try_shapes(approved, [{"dim": "64"}], user=ada)
    run_jobs(ScriptedRunner(admission_status="too_large"))
    assert "too_large" in review.standing_of(approved).further[0].message
    review.try_shapes(approved, [{"dim": "64"}], user=ada)
    run_jobs()
    assert states(approved) == [State.WAITING]


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ([], "1 to 32"),
        ([{"dim": str(16 * n)} for n in range(1, 34)], "1 to 32"),
        ([{"dim": str(1024 + n)} for n in range(30)], "at most 32"),
        ([{"dim": "32"}, {"dims": "8"}], "unknown constant 'dims'"),
        ([{"dim": "__import__('os')"}], "literal"),
        ([{"dim": "32"}, {"dim": "8_192"}], "approved already"),
        ([{"dim": " 64"}], "tried already"),
    ],
)
def test_bad_sizes_are_refused_and_none_is_tried(approved, shapes, ada, sizes, cause):
    with pytest.raises(Refused, match=cause):
        review.try_shapes(approved, sizes, user=ada)
    assert Shape.objects.count() == len(shapes)
    assert run_jobs() == 0


def test_a_kernel_that_is_not_approved_takes_no_shapes(branch, ada):
    with pytest.raises(Conflict, match="only an approved kernel"):
        review.try_shapes(branch, [{"dim": "64"}], user=ada)
