"""The launch form, and the budget of a run that exists."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from search import accounts, engine
from search.forms.launch import PRESETS, LaunchForm
from search.forms.settings import BudgetForm
from search.models import Operator, Run
from search.views.access import Request, needs
from search.views.inputs import named_in_query, submitted
from search.views.run import spending_of


@needs(accounts.can_launch)
def launch(request: Request) -> HttpResponse:
    form, original = _form(request)
    if form.is_valid():
        with form.catching_refusals():
            name = form.cleaned_data["name"]
            if original and original.operator == form.operator:
                run = engine.clone(original, name=name, user=request.user, **form.settings.model_dump())
            else:
                run = engine.launch(form.operator, form.settings, name=name, user=request.user)
            return redirect("run", run.pk)
    return render(request, "runs/launch.html", {"form": form, "original": original, "presets": PRESETS})


@needs(accounts.can_launch)
@require_POST
def preview(request: Request) -> HttpResponse:
    """The parts of the form that follow its other fields: the sizes and the estimate."""
    form, _ = _form(request)
    estimate = engine.estimate(form.operator, form.settings) if form.is_valid() else None
    return render(request, "runs/launch_preview.html", {"form": form, "estimate": estimate})


@needs(accounts.can_launch)
def budget(request: Request, pk: int) -> HttpResponse:
    run = get_object_or_404(Run, pk=pk)
    more = {"rounds": max(run.settings.rounds, run.round_number + 1)} if run.ended else {}
    form = BudgetForm(*submitted(request), start=run.settings, initial=more)
    if form.is_valid():
        with form.catching_refusals():
            engine.resume(run, form.budget)
            messages.success(request, "The run goes on under its new budget.")
            return redirect("run", run.pk)
    return render(request, "runs/budget.html", {"run": run, "form": form, "spending": spending_of(run)})


def _form(request: Request) -> tuple[LaunchForm, Run | None]:
    original = named_in_query(request, "clone", Run.objects.select_related("operator"))
    operator = original.operator if original else named_in_query(request, "operator", Operator.objects.all())
    start = original.settings if original else None
    return LaunchForm(*submitted(request), operator=operator, start=start), original
