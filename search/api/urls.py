from collections.abc import Callable
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.urls import path, re_path
from django.views.decorators.csrf import csrf_exempt
from ninja import NinjaAPI, Swagger

from search import accounts
from search.api import errors
from search.api.routes import StrictParser
from search.api.views import evidence, export, installation, operators, prompts, review, runs, steering

_DESCRIPTION = """Launch, follow, steer and review kernel searches.

Every call needs `Authorization: Bearer TOKEN`. Make a token on your account page, or with
`kernelweb token create NAME`, and press **Authorize** to try calls from here."""


def _for_users(view: Callable[..., HttpResponse]) -> Any:
    """The manual and the OpenAPI document take a token, or a browser's login."""

    def guarded(request: HttpRequest) -> HttpResponse:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        by_token = scheme.lower() == "bearer" and accounts.user_for_token(secret.strip())
        if by_token or accounts.can_view(request.user):
            return view(request)
        if not scheme and "text/html" in request.headers.get("Accept", ""):
            return redirect_to_login(request.path, "login")
        return errors.refusal(401, "Log in, or send `Authorization: Bearer TOKEN`.")

    return guarded


@csrf_exempt
def _no_such_route(request: HttpRequest) -> HttpResponse:
    return errors.refusal(404, f"There is no route {request.path[:200]}; /api/v1/docs lists them.")


api = NinjaAPI(
    title="KernelWeb API",
    version="1",
    description=_DESCRIPTION,
    urls_namespace="api",
    parser=StrictParser(),
    docs=Swagger(settings={"validatorUrl": None, "defaultModelsExpandDepth": -1}),
    docs_decorator=_for_users,
)
errors.add_handlers(api)
for module in (runs, steering, prompts, operators, review, export, evidence, installation):
    api.add_router("", module.router)

urlpatterns = [path("v1/", api.urls), re_path("", _no_such_route)]
