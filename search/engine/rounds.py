"""Takes a running run through its rounds, one step at a time."""

from datetime import timedelta

from django.utils import timezone

from search.engine import lifecycle, opening, seeding
from search.engine.edit import Edit
from search.models import Branch, BranchStatus, Origin, Round, RoundState, Transport
from search.models.choices import OPEN_BRANCH_STATES, UNCONFIRMED_BRANCH_STATES

_MOST = 0.75  # of a round's branches


def step(edit: Edit) -> bool:
    """Says whether it changed anything."""
    current = edit.round
    if current and current.state == RoundState.IDEAS:
        return False
    if current and current.state == RoundState.BRANCHES:
        if not _branches_have_ended(edit, current):
            return False
        edit.update(current, state=RoundState.CONFIRMING)
    elif current and current.state == RoundState.CONFIRMING:
        return _confirm_or_close(edit)
    elif edit.run.ends_as:
        return _finish(edit)
    elif _awaits_a_pinned_seed(edit):
        return False
    else:
        opening.open_next(edit)
    return True


def _branches_have_ended(edit: Edit, current: Round) -> bool:
    pending = current.branches.filter(state__in=OPEN_BRANCH_STATES, status="")
    if not (left := pending.count()):
        return True
    if edit.settings.transport == Transport.FILES:
        # Repairs would cost a trip of their own, so they go with the next round, if it has a seed to use.
        only_repairs = not pending.exclude(origin=Origin.REPAIR).exists()
        return only_repairs and current.branches.filter(status=BranchStatus.OK).exists()
    if edit.proposer.outside:
        return False
    if not current.grace_until and left <= (1 - _MOST) * current.branches.count():
        edit.update(current, grace_until=timezone.now() + timedelta(seconds=edit.settings.grace_s))
    return current.grace_until is not None and timezone.now() >= current.grace_until


def _confirm_or_close(edit: Edit) -> bool:
    confirming = Branch.objects.filter(run=edit.run, state__in=UNCONFIRMED_BRANCH_STATES).exists()
    if confirming and (edit.settings.transport != Transport.FILES or not edit.run.best_id):
        return False
    last = bool(edit.run.ends_as) or edit.run.round_number >= edit.settings.rounds
    if not seeding.shortlist(edit, last=last):
        lifecycle.close_round(edit)
    return True


def _awaits_a_pinned_seed(edit: Edit) -> bool:
    """In files, waiting for its confirmation would cost a trip."""
    pinned = Branch.objects.filter(run=edit.run, pinned=True, state__in=UNCONFIRMED_BRANCH_STATES)
    return edit.settings.transport == Transport.BROKER and pinned.exists()


def _finish(edit: Edit) -> bool:
    run = edit.run
    if Branch.objects.filter(run=run, state__in=OPEN_BRANCH_STATES).exists():
        return False
    if not (edit.round and seeding.shortlist(edit, last=True)):
        if edit.round and run.best and edit.round.best_speedup != run.best.speedup:
            edit.update(edit.round, best_speedup=run.best.speedup)  # a late result has no next round
        lifecycle.set_state(edit, run.ends_as, run.ends_because)
    return True
