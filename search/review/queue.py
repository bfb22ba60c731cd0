"""The kernels that need a person, and those that have been approved."""

from django.db.models import Q, QuerySet

from search.models import Approval, Branch, Decision, Provenance, Run
from search.review.standing import Standing, State, standings_of

_WAITING = (State.WAITING, State.NEEDS_SECOND)


def queue(limit: int = 50) -> list[Standing]:
    """Newest first: approvals that are stale, have failed or lack someone, and each run's undecided best."""
    best = Run.objects.filter(provenance=Provenance.LOCAL, best__isnull=False, best__approvals__isnull=True)
    undecided = Q(pk__in=best.order_by("-id").values("best_id")[:limit])
    standings = standings_of(_branches(undecided | _ever_approved()))
    return [standing for standing in standings if _needs_a_person(standing)][:limit]


def approved() -> list[Standing]:
    """Newest first, stale ones included."""
    return [each for each in standings_of(_branches(_ever_approved())) if each.state is State.APPROVED]


def _needs_a_person(standing: Standing) -> bool:
    if standing.state is State.APPROVED:
        return standing.stale or any(
            each.state in _WAITING or (each.state is State.FAILED and each.approvals)
            for each in standing.further
        )
    return standing.state in _WAITING or (standing.state is State.FAILED and bool(standing.own.approvals))


def _ever_approved() -> Q:
    return Q(pk__in=Approval.objects.filter(decision=Decision.APPROVE).values("branch_id"))


def _branches(condition: Q) -> QuerySet[Branch]:
    related = ("run__operator", "run__admission", "idea")
    return Branch.objects.filter(condition).select_related(*related).order_by("-id")
