from django.db.models import Count, Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from search import accounts, evidence
from search.forms.experiment import ExperimentForm
from search.models import Experiment
from search.models.choices import ENDED_RUN_STATES
from search.views import charts
from search.views.access import Request, action, done, needs
from search.views.inputs import page_of, submitted
from search.views.overview import listed_runs


@needs(accounts.can_view)
def experiments(request: Request) -> HttpResponse:
    found = Experiment.objects.order_by("-pk").annotate(
        runs=Count("members"),
        ended=Count("members", filter=Q(members__run__state__in=ENDED_RUN_STATES)),
        arms=Count("members__arm", distinct=True),
        operators=Count("members__run__operator", distinct=True),
    )
    return render(request, "experiments/list.html", {"page": page_of(request, found)})


@needs(accounts.can_view)
def experiment(request: Request, pk: int) -> HttpResponse:
    found = get_object_or_404(Experiment, pk=pk)
    comparison = evidence.compare_arms(found)
    context = {
        "experiment": found,
        "ended": comparison.ended,
        "results": [
            (each, charts.arms_against_tokens(index, each)) for index, each in enumerate(comparison.operators)
        ],
        "runs": listed_runs().filter(membership__experiment=found).order_by("pk"),
    }
    return render(request, "experiments/experiment.html", context)


@needs(accounts.can_launch)
def launch(request: Request) -> HttpResponse:
    form = ExperimentForm(*submitted(request))
    if form.is_valid():
        with form.catching_refusals():
            data = form.cleaned_data
            launched = evidence.launch_experiment(
                data["name"],
                list(data["operators"]),
                form.arms,
                form.settings,
                repeats=data["repeats"],
                user=request.user,
            )
            return redirect("experiment", launched.pk)
    return render(request, "experiments/launch.html", {"form": form})


@needs(accounts.can_launch)
@require_POST
def preview(request: Request) -> HttpResponse:
    form = ExperimentForm(request.POST)
    form.fields["name"].required = False
    return render(
        request, "runs/estimate.html", {"form": form, "estimate": form.estimate if form.is_valid() else None}
    )


@action(accounts.can_launch)
def cancel(request: Request, pk: int) -> HttpResponse:
    evidence.cancel_experiment(get_object_or_404(Experiment, pk=pk))
    return done("Its runs are cancelled. What they have found is kept.")
