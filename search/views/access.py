"""Who may reach a view, and how an action answers."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec

from django.contrib import messages
from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.urls import reverse
from django.views.decorators.http import require_POST

from search import accounts, review
from search.accounts.roles import Visitor
from search.errors import Conflict, Refused
from search.templatetags.figures import sentence

P = ParamSpec("P")
Check = Callable[[Visitor], bool]


class Request(HttpRequest):
    """What a guarded view gets."""

    user: User


View = Callable[Concatenate[Request, P], HttpResponseBase]


def can_manage_users(user: Visitor) -> bool:
    return isinstance(user, User) and user.is_active and user.is_superuser


_NEEDS: dict[Check, str] = {
    accounts.can_view: "an active account",
    accounts.can_launch: "the launcher role",
    accounts.can_add_operators: "the author role",
    accounts.can_approve: "the approver role",
    review.can_take_part: "the launcher or approver role",
    accounts.can_admit: "the launcher or author role",
    can_manage_users: "the owner's or another superuser's account",
}


def permissions(request: HttpRequest) -> dict[str, Any]:
    """Lets a template ask `may.launch`, `may.approve` and so on."""
    user = getattr(request, "user", None)
    return {"may": {check.__name__.removeprefix("can_"): check(user) for check in _NEEDS} if user else {}}


def needs(check: Check) -> Callable[[View[P]], View[P]]:
    def guard(view: View[P]) -> View[P]:
        @wraps(view)
        def guarded(request: Request, /, *args: P.args, **kwargs: P.kwargs) -> HttpResponseBase:
            if not request.user.is_authenticated:
                return _to_login(request)
            if not check(request.user):
                raise PermissionDenied(f"This needs {_NEEDS[check]}.")
            return view(request, *args, **kwargs)

        return guarded

    return guard


def action(check: Check) -> Callable[[View[P]], View[P]]:
    """A POST from a page that stays where it is. A refusal shows as a message, and what was typed is kept."""

    def guard(view: View[P]) -> View[P]:
        @wraps(view)
        def attempt(request: Request, /, *args: P.args, **kwargs: P.kwargs) -> HttpResponseBase:
            try:
                if any("\0" in value for value in request.POST.values() if isinstance(value, str)):
                    raise Refused("The text holds a NUL character, which cannot be stored.")
                return view(request, *args, **kwargs)
            except Refused as error:
                status = 409 if isinstance(error, Conflict) else 422
                return JsonResponse({"message": sentence(str(error)), "field": error.field}, status=status)

        return needs(check)(require_POST(attempt))

    return guard


def done(message: str, node: str = "") -> HttpResponse:
    """An action's success. `node` is the one to select next."""
    return JsonResponse({"message": message, "node": node})


def go_to(request: Request, url: str, message: str = "", level: int = messages.SUCCESS) -> HttpResponse:
    """An action's outcome, on another page."""
    messages.add_message(request, level, message)  # Django drops an empty one.
    return HttpResponse(headers={"HX-Redirect": url})


def _to_login(request: HttpRequest) -> HttpResponse:
    if "HX-Request" in request.headers:
        return JsonResponse(
            {"message": "You are logged out. Log in from another tab, then try again."}, status=401
        )
    return redirect_to_login(request.get_full_path(), reverse("login"))
