import io

import pytest
from django.contrib.auth import authenticate

from search import accounts
from search.errors import Refused
from tests.support.commands import kernelweb

pytestmark = pytest.mark.django_db


def test_a_user_is_added_with_a_piped_password_given_other_roles_and_disabled(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("warp shuffle reduction\r\ntiles and stages\n"))
    kernelweb("user", "add", "ada", "--role", "launcher")
    assert accounts.can_launch(authenticate(username="ada", password="warp shuffle reduction"))
    kernelweb("user", "roles", "ada", "approver", "author")
    assert kernelweb("user", "list", "--json").lines[0]["roles"] == ["viewer", "author", "approver"]
    kernelweb("user", "password", "ada")
    kernelweb("user", "disable", "ada")
    assert authenticate(username="ada", password="tiles and stages") is None
    kernelweb("user", "enable", "ada")
    assert authenticate(username="ada", password="tiles and stages")


def test_the_link_that_is_printed_logs_the_owner_in(client):
    client.get(kernelweb("user", "link", "--url", "http://testserver/").out.strip())
    assert client.session["_auth_user_id"] == str(accounts.owner().pk)


def test_the_link_is_at_the_address_that_people_type(settings):
    settings.PUBLIC_URL = "https://kernels.example"
    assert kernelweb("user", "link").out.startswith("https://kernels.example/login/link/")


def test_a_tokens_secret_is_printed_alone_and_once():
    secret = kernelweb("token", "create", "my agent", "--agent").out.strip()
    user = accounts.user_for_token(secret)
    assert accounts.can_launch(user) and not accounts.can_approve(user)
    listed = kernelweb("token", "list", "--json")
    assert secret not in listed.out
    kernelweb("token", "revoke", listed.lines[0]["id"])
    assert accounts.user_for_token(secret) is None
    with pytest.raises(Refused, match="no user 'nobody'"):
        kernelweb("token", "create", "x", "--user", "nobody")
