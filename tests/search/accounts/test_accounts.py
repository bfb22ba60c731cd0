import time
from datetime import timedelta

import pytest
from django.contrib.auth.models import AnonymousUser, Group, User
from django.test import RequestFactory
from django.utils import timezone

from search import accounts
from search.accounts import Role, TokenKind, attempts
from search.accounts.forms import LoginForm
from search.errors import Refused
from search.models import ApiToken, LoginAttempt

pytestmark = pytest.mark.django_db

PASSWORD = "warp-shuffle-reduction"


def permissions(user):
    checks = (accounts.can_view, accounts.can_launch, accounts.can_add_operators, accounts.can_approve)
    return [check(user) for check in checks]


def log_in(name, password, address="10.0.0.1"):
    request = RequestFactory().post("/login/", REMOTE_ADDR=address)
    return LoginForm(request, {"username": name, "password": password})


@pytest.mark.parametrize(
    ("role", "expected"),
    [
        (Role.VIEWER, [True, False, False, False]),
        (Role.LAUNCHER, [True, True, False, False]),
        (Role.AUTHOR, [True, False, True, False]),
        (Role.APPROVER, [True, False, False, True]),
    ],
)
def test_each_role_grants_viewing_and_its_own_permission_only(role, expected):
    assert permissions(accounts.create_user("ada", [role])) == expected


def test_strangers_and_disabled_users_may_do_nothing():
    user = accounts.create_user("ada", list(Role))
    user.is_active = False
    assert permissions(user) == permissions(AnonymousUser()) == [False] * 4


def test_new_roles_replace_the_old_and_leave_other_groups():
    user = accounts.create_user("ada", [Role.APPROVER])
    user.groups.add(Group.objects.create(name="chemists"))
    assert accounts.can_approve(user)
    accounts.set_roles(user, [Role.LAUNCHER])
    assert permissions(user) == [True, True, False, False]
    assert user.groups.filter(name="chemists").exists()


@pytest.mark.parametrize(
    ("name", "password", "cause"),
    [
        ("ada", None, "already exists"),
        ("owner", None, "kept for the owner"),
        ("two words", None, "valid username"),
        ("bob", "short", "too short"),
        ("bob", "", "empty"),
    ],
)
def test_a_bad_name_or_password_is_refused_and_makes_no_user(name, password, cause):
    accounts.create_user("ada")
    with pytest.raises(Refused, match=cause):
        accounts.create_user(name, [], password)
    assert User.objects.count() == 1


def test_a_tokens_secret_is_not_stored():
    _, secret = accounts.create_token(accounts.owner(), "laptop")
    assert accounts.user_for_token(secret) == accounts.owner()
    assert secret[12:] not in str(list(ApiToken.objects.values()))
    assert ApiToken.objects.get().last_used_at


def test_an_agents_token_neither_adds_operators_nor_approves_even_for_the_owner():
    _, secret = accounts.create_token(accounts.owner(), "agent", TokenKind.AGENT)
    assert permissions(accounts.user_for_token(secret)) == [True, True, False, False]
    assert permissions(accounts.owner()) == [True] * 4


def test_an_agents_token_gives_a_viewer_nothing_more():
    _, secret = accounts.create_token(accounts.create_user("ada"), "agent", TokenKind.AGENT)
    assert permissions(accounts.user_for_token(secret)) == [True, False, False, False]


def test_a_token_stops_working_when_it_is_revoked_or_its_user_disabled():
    user = accounts.create_user("ada")
    (revoked, first), (_, second) = accounts.create_token(user, "a"), accounts.create_token(user, "b")
    accounts.revoke_token(revoked)
    assert (accounts.user_for_token(first), accounts.user_for_token(second)) == (None, user)
    User.objects.update(is_active=False)
    assert accounts.user_for_token(second) is None


def link_key():
    return accounts.owner_login_path().split("/")[-2]


def test_the_link_names_the_owner_and_a_changed_one_nobody():
    key = link_key()
    assert accounts.owner_from_link(key) == accounts.owner()
    assert [accounts.owner_from_link(bad) for bad in (key[:-1], "", "a.b.c", "é")] == [None] * 4


def test_the_link_ends_after_a_day(monkeypatch):
    key, now = link_key(), time.time()
    monkeypatch.setattr(time, "time", lambda: now + 25 * 3600)
    assert accounts.owner_from_link(key) is None


def test_the_link_ends_when_the_owner_gets_a_new_password():
    key = link_key()
    accounts.set_password(accounts.owner(), PASSWORD)
    assert accounts.owner_from_link(key) is None


def test_five_failures_stop_even_the_right_password_but_only_there_and_for_a_while():
    accounts.create_user("ada", [], PASSWORD)
    for _ in range(5):
        assert log_in("ada", "guess").has_error("__all__", "invalid_login")
    assert log_in("ada", PASSWORD).has_error("__all__", "limited")
    assert log_in("ada", PASSWORD, address="10.0.0.2").is_valid()
    LoginAttempt.objects.update(created_at=timezone.now() - attempts.WINDOW - timedelta(seconds=1))
    assert log_in("ada", PASSWORD).is_valid()


def test_logins_that_succeed_do_not_count():
    accounts.create_user("ada", [], PASSWORD)
    assert all(log_in("ada", PASSWORD).is_valid() for _ in range(7))


def test_guesses_are_limited_across_addresses_and_across_accounts():
    assert sum(attempts.take_attempt("ada", f"10.0.1.{n}") for n in range(55)) == attempts.MAX_PER_ACCOUNT
    assert sum(attempts.take_attempt(f"u{n}", "10.0.0.9") for n in range(105)) == attempts.MAX_PER_ADDRESS
