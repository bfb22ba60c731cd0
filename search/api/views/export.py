from django.http import StreamingHttpResponse

from search import export
from search.api.auth import Request
from search.api.routes import Id, Routes, answers_with
from search.api.streaming import download
from search.lookup import find
from search.models import Branch

router = Routes(tags=["export"])


@router.get("/branches/{int:branch_id}/package", openapi_extra=answers_with("application/zip"))
def download_package(request: Request, branch_id: Id, name: str = "") -> StreamingHttpResponse:
    """An approved kernel as a wheel. Keep the file's name, which pip reads: `curl -OJ` does."""
    return _send(request, export.package(find(Branch, branch_id), name))


@router.get("/branches/{int:branch_id}/report", openapi_extra=answers_with("text/html"))
def download_report(request: Request, branch_id: Id) -> StreamingHttpResponse:
    """The evidence for an approved kernel, as one page."""
    return _send(request, export.report(find(Branch, branch_id)))


@router.get("/branches/{int:branch_id}/source", openapi_extra=answers_with("text/plain"))
def download_kernel_file(request: Request, branch_id: Id) -> StreamingHttpResponse:
    return _send(request, export.kernel_file(find(Branch, branch_id)))


def _send(request: Request, file: export.File) -> StreamingHttpResponse:
    return download(request, iter([file.content]), file.name, file.content_type)
