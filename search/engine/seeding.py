"""Picks, through the run's strategy, the kernels to confirm and those that seed a round."""

from django.db.models import Q, QuerySet

from search.engine import budget, tree
from search.engine.edit import Edit
from search.models import Branch, BranchState, JobKind, Transport
from search.strategies import Candidate

_FASTEST = 64
# Confirmed times run higher than screened ones, so without a limit every near tie would be confirmed in turn.
_SHORTLISTS_A_ROUND = 2


def seeds(edit: Edit) -> list[Branch]:
    run = edit.run
    if run.focus and run.focus_round == run.round_number:
        return [run.focus]
    chosen = _choose(edit, tree.passing(edit).filter(confirmed=True))
    return list(Branch.objects.filter(id__in=chosen).order_by("time_ms", "id")) or (
        [run.focus] if run.focus else []
    )


def shortlist(edit: Edit, *, last: bool) -> bool:
    """Has the kernels confirmed that would seed or lead, if they held up. Says whether there were any."""
    assert edit.round
    # In files, the runner has confirmed the best few with their screens, and a shortlist costs a trip.
    limit = 0 if edit.settings.transport == Transport.FILES else _SHORTLISTS_A_ROUND + last
    if edit.round.shortlists >= limit and edit.run.best_id:
        return False
    passing = tree.passing(edit)
    wanted = [*passing.values_list("id", flat=True)[:1], *([] if last else _choose(edit, passing))]
    branches = list(passing.filter(id__in=wanted, confirmed=False, state=BranchState.DONE))
    branches = branches[: budget.affordable_kernels(edit, JobKind.CONFIRM, len(branches))]
    for branch in branches:
        edit.update(branch, state=BranchState.SHORTLISTED)
    if branches:
        edit.update(edit.round, shortlists=edit.round.shortlists + 1)
    return bool(branches)


def _choose(edit: Edit, passing: QuerySet[Branch]) -> list[int]:
    run = edit.run
    eligible = passing
    if run.focus_id:
        eligible = passing.filter(Q(id=run.focus_id) | Q(round__number__gte=run.focus_round))
    rounds = run.rounds.filter(number__in=(0, run.round_number - 1, run.round_number))
    columns = ("id", "time_ms", "round__number", "idea_id", "idea__category", "pinned")
    groups = (eligible[:_FASTEST], eligible.filter(round__in=rounds), passing.filter(pinned=True))
    candidates = {Candidate(*row) for group in groups for row in group.values_list(*columns)}
    leader = run.best_id  # it may have won side by side, with a longer time on record
    ranked = sorted(candidates, key=lambda each: (each.id != leader, each.time_ms, each.id))
    return [each.id for each in edit.strategy.seeds(ranked, edit.settings.seeds)]
