"""Logging in, a user's own password and tokens, and everyone's roles."""

from typing import Any

from django.contrib import auth
from django.contrib.auth.models import User
from django.contrib.auth.views import LoginView, LogoutView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache

from search import accounts
from search.accounts.forms import LoginForm
from search.errors import Refused
from search.forms.accounts import TokenForm
from search.views.access import Request, action, can_manage_users, done, go_to, needs
from search.views.inputs import submitted

login = LoginView.as_view(
    template_name="accounts/login.html",
    authentication_form=LoginForm,
    next_page="home",
    redirect_authenticated_user=True,
)
logout = LogoutView.as_view(next_page="login")


@never_cache
def login_link(request: HttpRequest, key: str) -> HttpResponse:
    if (owner := accounts.owner_from_link(key)) is None:
        return render(request, "accounts/login.html", {"form": LoginForm(), "bad_link": True}, status=403)
    auth.login(request, owner)
    return redirect("home")


@needs(accounts.can_view)
@never_cache
def account(request: Request) -> HttpResponse:
    form, secret = TokenForm(*submitted(request)), ""
    if form.is_valid():
        with form.catching_refusals():
            kind = accounts.TokenKind(form.cleaned_data["kind"])
            _, secret = accounts.create_token(request.user, form.cleaned_data["name"], kind)
            form = TokenForm()
    context = {
        "form": form,
        "secret": secret,
        "tokens": request.user.api_tokens.filter(revoked_at=None).order_by("-pk"),
        "roles": _roles(request.user),
    }
    return render(request, "accounts/account.html", context)


@action(accounts.can_view)
def revoke_token(request: Request, pk: int) -> HttpResponse:
    accounts.revoke_token(get_object_or_404(request.user.api_tokens.all(), pk=pk))
    return done("The token no longer works.")


@action(accounts.can_view)
def change_password(request: Request) -> HttpResponse:
    user, typed = request.user, request.POST
    if user.has_usable_password() and not user.check_password(typed.get("old", "")):
        raise Refused("The present password is wrong.")
    if typed.get("new") != typed.get("again"):
        raise Refused("The two new passwords differ.")
    accounts.set_password(user, typed.get("new", ""))
    auth.update_session_auth_hash(request, user)
    return go_to(request, reverse("account"), "Your password is set.")


@needs(can_manage_users)
def users(request: Request) -> HttpResponse:
    everyone = User.objects.prefetch_related("groups").order_by("username")
    context: dict[str, Any] = {
        "users": [(each, _roles(each)) for each in everyone],
        "roles": list(accounts.Role),
    }
    return render(request, "accounts/users.html", context)


@action(can_manage_users)
def add_user(request: Request) -> HttpResponse:
    typed = request.POST
    user = accounts.create_user(
        typed.get("name", "").strip(), _posted_roles(request), typed.get("password", "")
    )
    return done(f"Added {user.username}.")


@action(can_manage_users)
def change_user(request: Request, pk: int) -> HttpResponse:
    user = get_object_or_404(User, pk=pk, is_superuser=False)
    accounts.set_roles(user, _posted_roles(request))
    user.is_active = "active" in request.POST
    user.save(update_fields=["is_active"])
    return done(f"Saved {user.username}.")


def _roles(user: User) -> list[tuple[accounts.Role, bool]]:
    """Each role, and whether it is held. A closed account shows those that it would get back."""
    named = {group.name for group in user.groups.all()}
    return [(role, role in accounts.roles_of(user) or role in named) for role in accounts.Role]


def _posted_roles(request: Request) -> list[accounts.Role]:
    return [role for role in accounts.Role if role in request.POST.getlist("roles")]
