"""One shape for every refusal: `status`, a `message` that names the cause, and the `field` at fault."""

from typing import Any

import pydantic
from django.core.exceptions import PermissionDenied, RequestDataTooBig, SuspiciousOperation
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.http.multipartparser import MultiPartParserError
from ninja import NinjaAPI
from ninja.errors import AuthenticationError, HttpError, ValidationError

from search.errors import Conflict, Refused
from search.evidence.problems import describe
from search.lookup import NotFound

STATUSES = {
    400: "malformed",
    401: "unauthenticated",
    403: "forbidden",
    404: "not_found",
    409: "conflict",
    413: "too_large",
    422: "invalid",
}
# A subclass's entry wins over its parent's.
_CODES: dict[type[Exception], int] = {
    Refused: 422,
    Conflict: 409,
    NotFound: 404,
    PermissionDenied: 403,
    RequestDataTooBig: 413,
    SuspiciousOperation: 400,
    MultiPartParserError: 400,
}


class Error(pydantic.BaseModel):
    status: str = pydantic.Field(description=", ".join(STATUSES.values()))
    message: str
    field: str = pydantic.Field("", description="The argument at fault, where there is one.")


def refusal(code: int, message: str, field: str = "") -> HttpResponse:
    body = {"status": STATUSES[code], "message": message, "field": field}
    return JsonResponse(body, status=code, headers={"WWW-Authenticate": "Bearer"} if code == 401 else None)


def add_handlers(api: NinjaAPI) -> None:
    for kind in _CODES:
        api.add_exception_handler(kind, _refused)
    api.add_exception_handler(AuthenticationError, _unauthenticated)
    api.add_exception_handler(ValidationError, _invalid)
    api.add_exception_handler(HttpError, _unparsed)


def _refused(request: HttpRequest, error: Any) -> HttpResponse:
    code = next(_CODES[kind] for kind in type(error).__mro__ if kind in _CODES)
    return refusal(code, str(error), getattr(error, "field", ""))


def _unauthenticated(request: HttpRequest, error: Any) -> HttpResponse:
    if "Authorization" in request.headers:
        return refusal(401, "The token is unknown or revoked, or does not follow the word Bearer.")
    return refusal(401, "Send `Authorization: Bearer TOKEN`; `kernelweb token create NAME` makes a token.")


def _invalid(request: HttpRequest, error: Any) -> HttpResponse:
    problems = [problem | {"loc": _place(problem["loc"])} for problem in error.errors]
    return refusal(422, describe(problems), ".".join(map(str, problems[0]["loc"]))[:200])


def _place(location: tuple[str | int, ...]) -> tuple[str | int, ...]:
    """Leaves out the names of the view's own arguments, which a caller never sees."""
    skipped = 2 if location[0] == "body" else 1
    return location[skipped:] or location[:1]


def _unparsed(request: HttpRequest, error: Any) -> HttpResponse:
    return refusal(400, f"{error}: {error.__cause__}" if error.__cause__ else str(error))
