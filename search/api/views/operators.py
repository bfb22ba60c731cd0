from pathlib import PurePath

from ninja import File, Form, Query, UploadedFile

from gpu_runner.text import SourceError, decode_source
from search import engine
from search.api.auth import ADMITTER, AUTHOR, Request
from search.api.inputs import SettingsIn
from search.api.outputs import AdmissionOut, JobOut, OperatorDetail, OperatorOut
from search.api.routes import Id, Input, Page, Paging, Routes
from search.errors import Refused
from search.lookup import find
from search.models import Admission, Operator

router = Routes(tags=["operators"])


class OperatorIn(Input):
    name: str
    source: str


@router.get("/operators")
def list_operators(request: Request, paging: Query[Paging]) -> Page[OperatorOut]:
    """Every version of every operator."""
    engine.builtin_operators()
    return paging.of(Operator.objects.defer("source"), OperatorOut)


@router.post("/operators", auth=AUTHOR)
def add_operator(request: Request, body: OperatorIn) -> OperatorOut:
    """A file in KernelBench's format. A new source under a known name is a new version."""
    return OperatorOut.model_validate(engine.add_operator(body.name, body.source, user=request.auth))


@router.post("/operators/upload", auth=AUTHOR)
def upload_operator(request: Request, file: File[UploadedFile], name: Form[str] = "") -> OperatorOut:
    """The same from a file, in any common encoding. The name defaults to the file's."""
    try:
        source = decode_source(file.read())
    except SourceError as error:
        raise Refused(str(error), "file") from None
    operator = engine.add_operator(name or PurePath(file.name or "").stem, source, user=request.auth)
    return OperatorOut.model_validate(operator)


@router.get("/operators/{int:operator_id}")
def get_operator(request: Request, operator_id: Id) -> OperatorDetail:
    return OperatorDetail.model_validate(find(Operator, operator_id))


@router.post("/operators/{int:operator_id}/permit", auth=AUTHOR)
def permit_operator(request: Request, operator_id: Id) -> OperatorOut:
    """Lets runners execute an operator that came with an imported run. Read its source first."""
    imported = find(Operator, operator_id)
    return OperatorOut.model_validate(engine.add_operator(imported.name, imported.source, user=request.auth))


@router.get("/operators/{int:operator_id}/admissions")
def list_admissions(request: Request, operator_id: Id, paging: Query[Paging]) -> Page[AdmissionOut]:
    return paging.of(find(Operator, operator_id).admissions.all(), AdmissionOut)


@router.post("/operators/{int:operator_id}/admissions", auth=ADMITTER)
def request_admission(request: Request, operator_id: Id, body: SettingsIn) -> JobOut:
    """Has a runner check the operator. Only target, precision, overrides, environment and transport count."""
    job = engine.request_admission(find(Operator, operator_id), body, user=request.auth)
    return JobOut.model_validate(job)


@router.get("/admissions/{int:admission_id}")
def get_admission(request: Request, admission_id: Id) -> AdmissionOut:
    """The signature, error limits, baselines and floor."""
    return AdmissionOut.model_validate(find(Admission, admission_id))
