"""Who is calling, and whether they may. All of it is settled before a request's body is parsed."""

import math
from collections.abc import Callable

from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied, RequestDataTooBig
from django.http import HttpRequest
from ninja.security import HttpBearer

from search import accounts
from search.errors import Refused

MAX_BODY_BYTES = 2 * 2**20


class Request(HttpRequest):
    auth: User


class Token(HttpBearer):
    """A bearer token. No session cookie is accepted, so no other site can make a browser call the API."""

    def __init__(
        self, allows: Callable[[User], bool], needs: str, max_body_bytes: int = MAX_BODY_BYTES
    ) -> None:
        super().__init__()
        self.allows = allows
        self.needs = needs
        self.max_body_bytes = max_body_bytes

    def authenticate(self, request: HttpRequest, token: str) -> User | None:
        if (user := accounts.user_for_token(token.strip())) is None:
            return None
        if not self.allows(user):
            raise PermissionDenied(f"This needs {self.needs}.")
        if _body_bytes(request) > self.max_body_bytes:
            raise RequestDataTooBig(f"The request is over the limit of {self.max_body_bytes // 2**20} MiB.")
        return user


def _body_bytes(request: HttpRequest) -> float:
    length = request.META.get("CONTENT_LENGTH") or ""
    if length.isdecimal():
        return int(length)
    if request.content_type == "multipart/form-data":  # Django would find no file in it
        raise Refused("An upload needs a Content-Length header.", "file")
    try:
        return len(request.body)
    except RequestDataTooBig:
        return math.inf


VIEWER = Token(accounts.can_view, "the viewer role")
LAUNCHER = Token(accounts.can_launch, "the launcher role")
AUTHOR = Token(accounts.can_add_operators, "the author role, which no agent's token has")
ADMITTER = Token(accounts.can_admit, "the launcher or author role")
APPROVER = Token(accounts.can_approve, "the approver role, which no agent's token has")
