import pytest
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import PermissionDenied

from search import accounts, engine, review
from search.accounts import Role
from search.accounts.roles import as_agent
from search.errors import Conflict, Refused
from search.library import bank
from search.models import Approval, Comment, EventKind, Provenance, Run
from search.review import State
from tests.search.review.runners import FailingRunner
from tests.support.kernels import kernel
from tests.support.runs import finished_run, run_jobs


def state(branch):
    return review.standing_of(branch).state


def banked():
    return [each.source for each in bank.kernels() if each.approved]


def test_an_approval_records_who_why_and_exactly_what(branch, ada):
    assert state(branch) is State.WAITING
    approval = review.approve(branch, user=ada, reason="  Read it through.\n")
    ada.delete()

    approval.refresh_from_db()
    assert (approval.username, approval.reason) == ("ada", "Read it through.")
    assert approval.result == branch.result
    assert approval.result.kernel == branch.kernel
    assert approval.result.params == {"AHEAD": 256}
    assert approval.result.environment["torch"] == "2.13.0"
    assert state(branch) is State.APPROVED
    assert banked() == [branch.kernel.source]
    assert branch.run.events.order_by("number").last().kind == EventKind.REVIEW


@pytest.mark.parametrize("action", [review.approve, review.reject, review.revoke, review.approve_shapes])
def test_only_an_approver_in_person_decides(branch, ada, action):
    launcher = accounts.create_user("lee", [Role.LAUNCHER, Role.AUTHOR])
    for user in (AnonymousUser(), launcher, as_agent(ada)):
        with pytest.raises(PermissionDenied):
            action(branch, user=user, reason="Fine.")
    assert not Approval.objects.exists()


def test_a_viewer_can_neither_comment_nor_use_a_runner(approved):
    viewer = accounts.create_user("vi", [Role.VIEWER])
    for action in (
        lambda: review.comment(approved, user=viewer, text="Hm."),
        lambda: review.measure_again(approved, user=viewer),
        lambda: review.check_again(approved, user=viewer),
        lambda: review.check_all_again(user=viewer),
        lambda: review.try_shapes(approved, [{"dim": "32"}], user=viewer),
    ):
        with pytest.raises(PermissionDenied):
            action()


@pytest.mark.parametrize("text", ["", " \n", "x" * (review.MAX_TEXT_CHARS + 1), "a\0b", "\ud800"], ids=len)
def test_a_reason_or_comment_that_cannot_be_kept_is_refused(branch, ada, text):
    with pytest.raises(Refused) as refusal:
        review.approve(branch, user=ada, reason=text)
    assert refusal.value.field == "reason"
    with pytest.raises(Refused):
        review.comment(branch, user=ada, text=text)
    assert not Approval.objects.exists()
    assert not Comment.objects.exists()


def test_comments_keep_their_order_and_author(branch, ada, bo):
    review.comment(branch, user=ada, text="Why 256?")
    review.comment(branch, user=bo, text="<b>Tuned.</b>")
    assert [(each.username, each.text) for each in branch.comments.all()] == [
        ("ada", "Why 256?"),
        ("bo", "<b>Tuned.</b>"),
    ]


def test_no_kernel_without_a_confirmed_result_is_approved(ada):
    others = finished_run().branches.filter(confirmed=False)
    assert {each.status == "ok" for each in others} == {True, False}
    for each in others:
        with pytest.raises(Conflict, match="no confirmed result"):
            review.approve(each, user=ada, reason="Looks fast.")


def test_measuring_a_screened_kernel_again_confirms_it(ada):
    screened = finished_run().branches.filter(status="ok", confirmed=False).first()
    review.measure_again(screened, user=ada)
    assert review.standing_of(screened).measuring
    with pytest.raises(Conflict, match="being measured"):
        review.measure_again(screened, user=ada)
    run_jobs()
    assert state(screened) is State.WAITING


def test_a_kernel_that_fails_its_confirmation_is_not_approved(branch, ada):
    submitted = engine.submit_kernel(branch.run, kernel(0.1, confirm="wrong"))
    while run_jobs():
        pass
    with pytest.raises(Conflict, match="wrong at line 7"):
        review.approve(submitted, user=ada, reason="Fast.")


@pytest.mark.parametrize("provenance", [Provenance.IMPORTED, Provenance.RECORDED])
def test_what_was_measured_elsewhere_is_not_decided_on(branch, ada, provenance):
    Run.objects.update(provenance=provenance)
    for action in (review.approve, review.reject):
        with pytest.raises(Conflict, match="elsewhere"):
            action(branch, user=ada, reason="Fine.")
    assert review.queue() == []


def test_an_approval_is_of_the_verdict_that_was_seen(branch, ada):
    seen = review.standing_of(branch).own.result
    review.measure_again(branch, user=ada)
    run_jobs()
    with pytest.raises(Conflict, match="measured again"):
        review.approve(branch, user=ada, reason="Fine.", result_id=seen.pk)


def test_every_decision_stays_on_record_and_the_bank_follows(branch, ada):
    steps = [
        (review.reject, State.REJECTED, [review.reject, review.revoke]),
        (review.approve, State.APPROVED, [review.approve, review.reject]),
        (review.revoke, State.REVOKED, [review.revoke]),
        (review.approve, State.APPROVED, []),
    ]
    for action, expected, refused in steps:
        action(branch, user=ada, reason="Because.")
        assert state(branch) is expected
        assert len(banked()) == (expected is State.APPROVED)
        for other in refused:
            with pytest.raises(Conflict):
                other(branch, user=ada, reason="Again.")
    assert [each.decision for each in review.standing_of(branch).history] == [
        "reject",
        "approve",
        "revoke",
        "approve",
    ]


def test_a_second_person_can_be_required(branch, ada, bo, settings):
    settings.SECOND_APPROVER = True
    review.approve(branch, user=ada, reason="One.")
    assert (state(branch), banked()) == (State.NEEDS_SECOND, [])
    with pytest.raises(Conflict, match="someone else"):
        review.approve(branch, user=ada, reason="Two.")
    review.approve(branch, user=bo, reason="Two.")
    assert state(branch) is State.APPROVED

    review.revoke(branch, user=ada, reason="No.")
    review.approve(branch, user=bo, reason="Yes.")
    assert state(branch) is State.NEEDS_SECOND


def test_a_failure_between_two_approvals_voids_the_first(branch, ada, bo, settings):
    settings.SECOND_APPROVER = True
    review.approve(branch, user=ada, reason="One.")
    for runner in (FailingRunner(), None):
        review.measure_again(branch, user=ada)
        run_jobs(runner)
    review.approve(branch, user=bo, reason="Two.")
    assert state(branch) is State.NEEDS_SECOND


def test_a_failed_measurement_ends_an_approval_until_someone_approves_again(approved, ada):
    review.measure_again(approved, user=ada)
    run_jobs(FailingRunner())
    own = review.standing_of(approved).own
    assert (own.state, own.message, own.approvable, banked()) == (State.FAILED, "off at index 3", False, [])

    review.measure_again(approved, user=ada)
    run_jobs()
    assert state(approved) is State.FAILED
    assert approved in [each.branch for each in review.queue()]
    review.approve(approved, user=ada, reason="The card was faulty.")
    assert (state(approved), len(banked())) == (State.APPROVED, 1)


def test_a_runner_error_is_not_held_against_an_approval(approved, ada):
    review.measure_again(approved, user=ada)
    while run_jobs(FailingRunner("runner_error")):
        pass
    assert (state(approved), len(banked())) == (State.APPROVED, 1)
