"""Data in and out: training data, and whole runs as files."""

from django.contrib import messages
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from search import accounts, evidence
from search.api.streaming import download
from search.evidence.training import JSON_LINES
from search.forms.data import ImportForm, TrainingForm
from search.models import Run
from search.views.access import Request, needs


@needs(accounts.can_view)
def data(request: Request) -> HttpResponse:
    return _page(request, TrainingForm(initial={"runs": request.GET.getlist("runs")}), ImportForm())


@needs(accounts.can_view)
def training(request: Request) -> HttpResponseBase:
    form = TrainingForm(request.GET)
    if not form.is_valid():
        return _page(request, form, ImportForm())
    name = f"kernelweb-{form.wanted.format}.jsonl"
    return download(request, evidence.training_lines(form.wanted), name, JSON_LINES)


@needs(accounts.can_view)
def export_run(request: Request, pk: int) -> HttpResponseBase:
    run = get_object_or_404(Run, pk=pk)
    return download(request, evidence.export_run(run), evidence.run_file_name(run), "application/x-xz")


@needs(accounts.can_launch)
@require_POST
def import_run(request: Request) -> HttpResponse:
    form = ImportForm(request.POST, request.FILES)
    if form.is_valid():
        with form.catching_refusals():
            run = evidence.import_run(form.cleaned_data["file"], user=request.user)
            messages.success(request, f"Imported {run}.")
            return redirect("run", run.pk)
    return _page(request, TrainingForm(), form)


def _page(request: Request, training_form: TrainingForm, import_form: ImportForm) -> HttpResponse:
    context = {"training": training_form, "importing": import_form, "max_bytes": evidence.MAX_RUN_FILE_BYTES}
    return render(request, "data.html", context)
