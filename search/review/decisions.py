"""Approving, rejecting, revoking and commenting."""

from collections.abc import Collection

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction

from search.accounts.roles import Visitor
from search.engine import events
from search.errors import Conflict, Refused
from search.library import bank
from search.models import Approval, Branch, Comment, Decision, Job
from search.review.rules import approver, checked_text, locked_standing, participant
from search.review.standing import ShapeStanding, Standing, State, standing_of


@transaction.atomic
def approve(branch: Branch, *, user: Visitor, reason: str, result_id: int | None = None) -> Approval:
    """`result_id` is the verdict that the person saw; the approval is refused if there is a newer one."""
    person, standing = approver(user), locked_standing(branch)
    own = standing.own
    if result_id is not None and own.result and own.result.pk != result_id:
        raise Conflict(f"{branch} has been measured again meanwhile; look at the new verdict first")
    approval = _approve(standing, own, person, reason)
    _publish(branch)
    return approval


@transaction.atomic
def approve_shapes(
    branch: Branch, *, user: Visitor, reason: str, shape_ids: Collection[int] | None = None
) -> list[Approval]:
    """Approves further shapes with their kernel: those given, or else all that wait for this person."""
    person, standing = approver(user), locked_standing(branch)
    if standing.state is not State.APPROVED:
        raise Conflict(f"approve {branch} itself before its further shapes")
    if shape_ids is None:
        waiting = (each for each in standing.further if each.state in (State.WAITING, State.NEEDS_SECOND))
        chosen = [each for each in waiting if not _was_first(each, person)]
    else:
        chosen = [_find(standing, shape_id) for shape_id in dict.fromkeys(shape_ids)]
    if not chosen:
        raise Conflict("no further shape is waiting for your approval")
    approvals = [_approve(standing, each, person, reason) for each in chosen]
    _publish(branch)
    return approvals


@transaction.atomic
def reject(branch: Branch, *, user: Visitor, reason: str, shape_id: int | None = None) -> Approval:
    """Turns down a kernel that is not approved, or one of its further shapes."""
    person, standing = approver(user), locked_standing(branch)
    subject = _find(standing, shape_id)
    if subject.state is State.APPROVED:
        raise Conflict(f"{_name(standing, subject)} is approved; revoke the approval instead")
    if subject.state is State.REJECTED:
        raise Conflict(f"{_name(standing, subject)} is already rejected")
    rejection = _record(standing, subject, Decision.REJECT, person, reason)
    _publish(branch)
    return rejection


@transaction.atomic
def revoke(branch: Branch, *, user: Visitor, reason: str, shape_id: int | None = None) -> Approval:
    """Withdraws the approval of one further shape, or of the kernel with all its shapes."""
    person, standing = approver(user), locked_standing(branch)
    subject = _find(standing, shape_id)
    if not subject.approvals:
        raise Conflict(f"{_name(standing, subject)} has no approval to revoke")
    revocation = _record(standing, subject, Decision.REVOKE, person, reason)
    _publish(branch)
    return revocation


@transaction.atomic
def comment(branch: Branch, *, user: Visitor, text: str) -> Comment:
    person = participant(user)
    row = Comment.objects.create(
        branch=branch, user=person, username=person.username, text=checked_text(text, "text")
    )
    events.review_changed(branch)
    return row


def after_job(job: Job, **_: object) -> None:
    """Takes an approved kernel out of the bank once a measurement of it has failed."""
    if job.run_id:
        return
    for branch in Branch.objects.filter(job_kernels__job=job, approvals__isnull=False).distinct():
        _update_bank(locked_standing(branch))


def _update_bank(standing: Standing) -> None:
    """The bank holds the kernel for as long as it is approved."""
    kept = standing.own.approvals[-1].result if standing.state is State.APPROVED else None
    for result in {each.result for each in standing.history} - {kept}:
        bank.remove(result)
    if kept:
        bank.add(kept)


def _publish(branch: Branch) -> None:
    _update_bank(standing_of(branch))
    events.review_changed(branch)


def _approve(standing: Standing, subject: ShapeStanding, person: User, reason: str) -> Approval:
    name = _name(standing, subject)
    if subject.state is State.APPROVED:
        raise Conflict(f"{name} is already approved")
    if not subject.approvable:
        raise Conflict(f"{name} has no confirmed result to approve: {subject.message or subject.state.label}")
    if settings.SECOND_APPROVER and _was_first(subject, person):
        raise Conflict(f"you have approved {name} already; the second approval must be someone else's")
    final = not settings.SECOND_APPROVER or subject.state is State.NEEDS_SECOND
    return _record(standing, subject, Decision.APPROVE, person, reason, final=final)


def _record(
    standing: Standing,
    subject: ShapeStanding,
    decision: Decision,
    person: User,
    reason: str,
    *,
    final: bool = True,
) -> Approval:
    if subject.result is None:
        raise Conflict(f"{_name(standing, subject)} has no verdict to decide on")
    return Approval.objects.create(
        branch=standing.branch,
        shape=subject.shape,
        result=subject.result,
        decision=decision,
        final=final,
        user=person,
        username=person.username,
        reason=checked_text(reason, "reason"),
    )


def _was_first(subject: ShapeStanding, person: User) -> bool:
    return subject.state is State.NEEDS_SECOND and subject.approvals[-1].user_id == person.pk


def _find(standing: Standing, shape_id: int | None) -> ShapeStanding:
    for each in (standing.own, *standing.further):
        if (each.shape.pk if each.shape else None) == shape_id:
            return each
    raise Refused(f"{standing.branch} has no further shape {shape_id}", "shape")


def _name(standing: Standing, subject: ShapeStanding) -> str:
    return f"{standing.branch} on {subject.shape}" if subject.shape else str(standing.branch)
