from datetime import datetime

from django.http import StreamingHttpResponse
from ninja import File, Query, UploadedFile
from pydantic import Field

from search import accounts, engine, evidence
from search.api.auth import LAUNCHER, Request, Token
from search.api.inputs import OPERATOR_HELP, NewSettingsIn, OperatorRef, operator_for
from search.api.outputs import Output, RunDetail
from search.api.routes import Id, Input, Page, Paging, Routes, answers_with
from search.api.streaming import download
from search.evidence.experiments import MAX_RUNS
from search.evidence.run_file.records import CONTENT_TYPE
from search.evidence.training import JSON_LINES
from search.lookup import find
from search.models import Experiment, Run

router = Routes(tags=["evidence"])

_FORM_BYTES = 4096  # around the file
IMPORTER = Token(accounts.can_launch, LAUNCHER.needs, evidence.MAX_RUN_FILE_BYTES + _FORM_BYTES)


class ExperimentIn(Input):
    name: str
    operators: list[OperatorRef] = Field(description=OPERATOR_HELP, max_length=MAX_RUNS)
    arms: list[evidence.Arm]
    settings: NewSettingsIn = Field(NewSettingsIn(), description="The budget, and all that the arms share.")
    repeats: int = 3


class ExperimentOut(Output):
    id: int
    name: str
    elsewhere: bool
    created_at: datetime


class ExperimentDetail(ExperimentOut, evidence.Comparison):
    pass


@router.get("/runs/{int:run_id}/yield")
def get_yield(request: Request, run_id: Id) -> evidence.RunYield:
    """What each model and each category of idea yielded, and at what cost."""
    return evidence.run_yield(find(Run, run_id))


@router.get("/experiments")
def list_experiments(request: Request, paging: Query[Paging]) -> Page[ExperimentOut]:
    return paging.of(Experiment.objects.all(), ExperimentOut)


@router.post("/experiments", auth=LAUNCHER)
def launch_experiment(request: Request, body: ExperimentIn) -> ExperimentDetail:
    """Launches every arm on every operator `repeats` times. The budget is that of each run."""
    operators = [operator_for(reference) for reference in body.operators]
    experiment = evidence.launch_experiment(
        body.name, operators, body.arms, body.settings, repeats=body.repeats, user=request.auth
    )
    return _detail(experiment)


@router.post("/experiments/estimate")
def estimate_experiment(request: Request, body: ExperimentIn) -> engine.Estimate:
    """What all of its runs would spend together."""
    operators = [operator_for(reference) for reference in body.operators]
    return evidence.estimate_experiment(operators, body.arms, body.settings, repeats=body.repeats)


@router.get("/experiments/{int:experiment_id}")
def get_experiment(request: Request, experiment_id: Id) -> ExperimentDetail:
    """For each operator and arm, the best speed-up against tokens spent, with its spread."""
    return _detail(find(Experiment, experiment_id))


@router.post("/experiments/{int:experiment_id}/cancel", auth=LAUNCHER)
def cancel_experiment(request: Request, experiment_id: Id) -> ExperimentDetail:
    experiment = find(Experiment, experiment_id)
    evidence.cancel_experiment(experiment)
    return _detail(experiment)


@router.get("/training-data", openapi_extra=answers_with(JSON_LINES))
def download_training_data(request: Request, wanted: Query[evidence.TrainingFilter]) -> StreamingHttpResponse:
    """JSON Lines, streamed: chat examples, better/worse pairs, or a record of each branch."""
    return download(request, evidence.training_lines(wanted), f"kernelweb-{wanted.format}.jsonl", JSON_LINES)


@router.get("/runs/{int:run_id}/file", openapi_extra=answers_with(CONTENT_TYPE))
def download_run_file(request: Request, run_id: Id) -> StreamingHttpResponse:
    """The whole run, for another installation to import."""
    run = find(Run, run_id)
    return download(request, evidence.export_run(run), evidence.run_file_name(run), CONTENT_TYPE)


@router.post("/runs/import", auth=IMPORTER)
def import_run_file(request: Request, file: File[UploadedFile]) -> RunDetail:
    """Imports all of it or nothing. Its results are marked as measured elsewhere."""
    return RunDetail.model_validate(evidence.import_run(file, user=request.auth))


def _detail(experiment: Experiment) -> ExperimentDetail:
    return ExperimentDetail(
        **dict(ExperimentOut.model_validate(experiment)), **dict(evidence.compare_arms(experiment))
    )
