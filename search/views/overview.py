"""The home page, the list of runs, the runners, and the health check."""

from collections.abc import Mapping
from typing import Any

from django.db import DatabaseError
from django.db.models import Count, Min, Q, QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render

from search import accounts, review
from search.models import Job, JobState, Provenance, Run, Runner, RunState
from search.models.choices import ENDED_RUN_STATES
from search.views.access import Request, needs
from search.views.inputs import page_of, search_words

HOME_ROWS = 8
_RUN_FILTERS = {
    "": ("All runs", Q()),
    "live": ("Live", ~Q(state__in=ENDED_RUN_STATES)),
    "finished": ("Finished", Q(state=RunState.FINISHED)),
    "failed": ("Failed or cancelled", Q(state__in=(RunState.FAILED, RunState.CANCELLED))),
    "elsewhere": ("Recorded or imported", ~Q(provenance=Provenance.LOCAL)),
}


def listed_runs() -> QuerySet[Run]:
    return (
        Run.objects.select_related("operator", "admission", "best").defer("admission__data").order_by("-pk")
    )


def healthz(request: HttpRequest) -> HttpResponse:
    try:
        Run.objects.exists()
    except DatabaseError:
        return JsonResponse({"status": "error", "message": "the database does not answer"}, status=503)
    return JsonResponse({"status": "ok", "message": "ready"})


@needs(accounts.can_view)
def home(request: Request) -> HttpResponse:
    local = listed_runs().filter(provenance=Provenance.LOCAL)
    context = {
        "live": list(local.exclude(state__in=ENDED_RUN_STATES)[:50]),
        "recent": list(local.filter(state__in=ENDED_RUN_STATES)[:HOME_ROWS]),
        "recorded": list(listed_runs().exclude(provenance=Provenance.LOCAL)[:HOME_ROWS]),
        "waiting": review.queue(HOME_ROWS),
        "runners": list(Runner.objects.online().order_by("name")),
    }
    return render(request, "home.html", context)


@needs(accounts.can_view)
def runs(request: Request) -> HttpResponse:
    found = listed_runs().filter(_RUN_FILTERS.get(request.GET.get("show", ""), _RUN_FILTERS[""])[1])
    for word in search_words(request):
        found = found.filter(
            Q(name__icontains=word) | Q(operator__name__icontains=word) | Q(admission__device__icontains=word)
        )
    return render(request, "runs/list.html", {"page": page_of(request, found), "filters": _RUN_FILTERS})


@needs(accounts.can_view)
def runners(request: Request) -> HttpResponse:
    out = Job.objects.filter(state=JobState.OUT).values("target", "environment_key", "transport")
    queues = list(out.annotate(jobs=Count("pk"), since=Min("created_at")).order_by("since"))
    known = list(Runner.objects.select_related("job__run", "job__operator").order_by("-seen_at")[:200])
    known.sort(key=lambda runner: (not runner.online, runner.name))

    def takes(runner: Runner, queue: Mapping[str, Any]) -> bool:
        alike = (queue["target"], queue["transport"]) == (runner.target, runner.transport)
        return alike and queue["environment_key"] in ("", runner.environment_key)

    context = {
        "runners": [
            (runner, sum(queue["jobs"] for queue in queues if takes(runner, queue))) for runner in known
        ],
        "unserved": [
            queue for queue in queues if not any(runner.online and takes(runner, queue) for runner in known)
        ],
        "waiting": listed_runs().exclude(state__in=ENDED_RUN_STATES).exclude(waiting_for="")[:50],
    }
    return render(request, "runners.html", context)
