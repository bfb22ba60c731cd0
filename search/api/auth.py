"""Who is calling, and whether they may. All of it is settled before a request's body is read."""

from collections.abc import Callable

from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied, RequestDataTooBig
from django.http import HttpRequest
from ninja.security import HttpBearer

from search import accounts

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
        length = request.META.get("CONTENT_LENGTH") or ""
        if length.isdecimal() and int(length) > self.max_body_bytes:
            raise RequestDataTooBig(f"The request is over the limit of {self.max_body_bytes // 2**20} MiB.")
        return user


VIEWER = Token(accounts.can_view, "the viewer role")
LAUNCHER = Token(accounts.can_launch, "the launcher role")
AUTHOR = Token(accounts.can_add_operators, "the author role, which no agent's token has")
APPROVER = Token(accounts.can_approve, "the approver role, which no agent's token has")
