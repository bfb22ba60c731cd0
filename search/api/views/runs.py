from ninja import Query
from pydantic import Field

from search import engine
from search.api.auth import LAUNCHER, Request
from search.api.inputs import OPERATOR_HELP, BudgetIn, NewSettingsIn, OperatorRef, SettingsIn, operator_for
from search.api.outputs import RunDetail, RunOut
from search.api.routes import Id, Input, Page, Paging, Routes
from search.lookup import find
from search.models import Run, RunState

router = Routes(tags=["runs"])


class LaunchIn(Input):
    operator: OperatorRef = Field(description=OPERATOR_HELP, examples=["softmax"])
    name: str = ""
    settings: NewSettingsIn = Field(NewSettingsIn(), examples=[{"target": "cpu", "rounds": 2}])


@router.get("/runs")
def list_runs(
    request: Request, paging: Query[Paging], state: RunState | None = None, operator_id: Id | None = None
) -> Page[RunOut]:
    runs = Run.objects.select_related("admission", "best").defer("settings_data", "admission__data")
    if state:
        runs = runs.filter(state=state)
    if operator_id:
        runs = runs.filter(operator_id=operator_id)
    return paging.of(runs, RunOut)


@router.post("/runs", auth=LAUNCHER)
def launch_run(request: Request, body: LaunchIn) -> RunDetail:
    """Answers at once. Follow the run through its events, or until it has `ended`."""
    run = engine.launch(operator_for(body.operator), body.settings, name=body.name, user=request.auth)
    return RunDetail.model_validate(run)


@router.post("/runs/estimate")
def estimate_run(request: Request, body: LaunchIn) -> engine.Estimate:
    """What such a launch would spend. It launches nothing, and refuses what a launch would."""
    operator = operator_for(body.operator)
    engine.check_launch(operator, body.settings)
    return engine.estimate(operator, body.settings)


@router.get("/runs/{int:run_id}")
def get_run(request: Request, run_id: Id) -> RunDetail:
    return RunDetail.model_validate(find(Run, run_id))


@router.post("/runs/{int:run_id}/pause", auth=LAUNCHER)
def pause_run(request: Request, run_id: Id) -> RunDetail:
    return RunDetail.model_validate(engine.pause(find(Run, run_id)))


@router.post("/runs/{int:run_id}/resume", auth=LAUNCHER)
def resume_run(request: Request, run_id: Id, body: BudgetIn | None = None) -> RunDetail:
    """Resumes a paused run, or carries an ended one on under higher caps."""
    caps = body if body and body.model_fields_set else None
    return RunDetail.model_validate(engine.resume(find(Run, run_id), caps))


@router.post("/runs/{int:run_id}/cancel", auth=LAUNCHER)
def cancel_run(request: Request, run_id: Id) -> RunDetail:
    return RunDetail.model_validate(engine.cancel(find(Run, run_id)))


@router.post("/runs/{int:run_id}/clone", auth=LAUNCHER)
def clone_run(request: Request, run_id: Id, body: SettingsIn | None = None) -> RunDetail:
    """Launches a new run with this one's settings, but for those in the body."""
    changes = body.model_dump(exclude_unset=True) if body else {}
    return RunDetail.model_validate(engine.clone(find(Run, run_id), user=request.auth, **changes))
