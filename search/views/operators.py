"""Operators: the list, one with its admissions, and adding one."""

from collections import defaultdict
from collections.abc import Iterable

from django.contrib import messages
from django.db.models import Exists, OuterRef, Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from search import accounts, engine
from search.errors import Refused
from search.forms.sources import AdmissionForm, OperatorForm
from search.models import Branch, Job, JobKind, JobState, Operator, Run
from search.models.choices import OPEN_JOB_STATES
from search.views.access import Request, action, done, go_to, needs
from search.views.inputs import named_in_query, page_of, search_words, submitted
from search.views.overview import listed_runs

SHOWN = 20  # admissions, and runs, on an operator's page


@needs(accounts.can_view)
def operators(request: Request) -> HttpResponse:
    engine.builtin_operators()
    # An imported version that may not run does not hide the one that may.
    newer = Operator.objects.filter(name=OuterRef("name"), version__gt=OuterRef("version"), permitted=True)
    found = Operator.objects.filter(~Exists(newer)).defer("source").order_by("name", "version")
    for word in search_words(request):
        found = found.filter(name__icontains=word)
    page = page_of(request, found)
    best = _best_kernels(page)
    return render(
        request, "operators/list.html", {"page": page, "rows": [(each, best[each.pk]) for each in page]}
    )


@needs(accounts.can_view)
def operator(request: Request, pk: int) -> HttpResponse:
    found = get_object_or_404(Operator.objects.select_related("added_by"), pk=pk)
    asked = Job.objects.filter(operator=found, kind=JobKind.ADMIT).order_by("-pk")
    last_failed = Q(state=JobState.FAILED, pk__in=asked.values("pk")[:1])
    context = {
        "operator": found,
        "versions": Operator.objects.filter(name=found.name).only("version").order_by("version"),
        "best": _best_kernels([found])[found.pk],
        "admissions": found.admissions.order_by("-pk")[:SHOWN],
        "jobs": [
            (job, engine.job_waits_for(job))
            for job in asked.filter(Q(state__in=OPEN_JOB_STATES) | last_failed)
        ],
        "runs": listed_runs().filter(operator=found)[:SHOWN],
        "form": AdmissionForm(),
    }
    return render(request, "operators/operator.html", context)


@needs(accounts.can_add_operators)
def add(request: Request) -> HttpResponse:
    earlier = named_in_query(request, "from", Operator.objects.all())
    initial = {"name": "" if earlier.builtin else earlier.name, "source": earlier.source} if earlier else {}
    form = OperatorForm(*submitted(request), initial=initial)
    if form.is_valid():
        with form.catching_refusals():
            added = engine.add_operator(
                form.cleaned_data["name"], form.cleaned_data["source"], user=request.user
            )
            engine.request_admission(added, form.settings, user=request.user)
            messages.success(request, f"Added {added}.")
            return redirect("operator", added.pk)
    return render(request, "operators/add.html", {"form": form, "earlier": earlier})


@action(accounts.can_add_operators)
def permit(request: Request, pk: int) -> HttpResponse:
    imported = get_object_or_404(Operator, pk=pk)
    added = engine.add_operator(imported.name, imported.source, user=request.user)
    return go_to(request, reverse("operator", args=[added.pk]), f"{added} may now run here.")


@action(accounts.can_admit)
def admit(request: Request, pk: int) -> HttpResponse:
    form = AdmissionForm(request.POST)
    if not form.is_valid():
        raise Refused("That device is no longer offered. Reload the page.")
    engine.request_admission(get_object_or_404(Operator, pk=pk), form.settings, user=request.user)
    return done("Sent to a runner.")


def _best_kernels(among: Iterable[Operator]) -> dict[int, list[Branch]]:
    """For each operator, the fastest confirmed kernel for each device, software, class and sizes."""
    winners = Run.objects.filter(operator__in=list(among)).exclude(best=None).order_by("-best__time_ms")
    alike = [f"admission__{name}" for name in ("environment_key", "precision", "overrides", "elsewhere")]
    fastest = {repr(key): best_id for best_id, *key in winners.values_list("best_id", "operator_id", *alike)}
    best = defaultdict(list)
    branches = Branch.objects.filter(pk__in=fastest.values()).select_related("run__admission", "result")
    for branch in branches.order_by("run__admission__device", "run__admission__precision", "-pk"):
        best[branch.run.operator_id].append(branch)
    return best
