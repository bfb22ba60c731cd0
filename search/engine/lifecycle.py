"""A run's changes of state."""

from django.utils import timezone

from search.engine import tree
from search.engine.edit import Edit
from search.models import Branch, Exchange, Job, JobState, RoundState, RunState
from search.models.choices import ACTIVE_RUN_STATES, ENDED_RUN_STATES, OPEN_BRANCH_STATES, OPEN_JOB_STATES


def set_state(edit: Edit, state: str, reason: str = "") -> None:
    run, now = edit.run, timezone.now()
    run.banked_wall_s = run.wall_s
    run.running_since = now if state in ACTIVE_RUN_STATES else None
    run.ended_at = now if state in ENDED_RUN_STATES else None
    run.state, run.reason, run.waiting_for = state, reason, ""


def wind_down(edit: Edit, because: str, state: str = RunState.FINISHED) -> None:
    """No more rounds open, and the run ends once what is under way has."""
    edit.run.ends_as, edit.run.ends_because = state, because


def stop_asking(edit: Edit, why: str) -> None:
    """Gives up the round's ideas, if they have not come yet."""
    tree.cancel_exchanges(edit, Exchange.objects.filter(run=edit.run, branch=None), why)
    if edit.round and edit.round.state == RoundState.IDEAS:
        edit.update(edit.round, state=RoundState.BRANCHES)


def end(edit: Edit, state: str, reason: str) -> None:
    """Ends the run now, and cancels whatever is under way."""
    stop_asking(edit, reason)
    tree.cancel_branches(edit, Branch.objects.filter(run=edit.run, state__in=OPEN_BRANCH_STATES), reason)
    jobs = Job.objects.filter(run=edit.run, state__in=OPEN_JOB_STATES)
    jobs.update(state=JobState.CANCELLED, ended_at=timezone.now())
    if edit.round and edit.round.state != RoundState.CLOSED:
        close_round(edit)
    wind_down(edit, reason, state)
    set_state(edit, state, reason)


def close_round(edit: Edit) -> None:
    assert edit.round
    best = edit.run.best
    speedup = best.speedup if best else None
    edit.update(edit.round, state=RoundState.CLOSED, closed_at=timezone.now(), best_speedup=speedup)
