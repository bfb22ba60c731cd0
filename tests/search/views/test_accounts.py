from search import accounts
from search.accounts import Role
from search.accounts.attempts import MAX_PER_ACCOUNT_AND_ADDRESS
from tests.support.pages import text_of, url

PASSWORD = "correct horse battery"


def test_the_owners_link_logs_in_and_a_wrong_one_explains_itself(client, db):
    assert "That login link has expired" in text_of(client.get(url("login_link", "wrong")))
    assert client.get("/").status_code == 302
    assert client.get(accounts.owner_login_path(), follow=True).context["user"].username == "owner"


def test_a_login_goes_on_only_to_a_page_of_ours(client, db):
    accounts.create_user("ada", password=PASSWORD)
    for wanted, reached in (("/runners/", "/runners/"), ("https://elsewhere.example/", "/")):
        assert (
            client.post(url("login"), {"username": "ada", "password": PASSWORD, "next": wanted}).url
            == reached
        )


def test_the_login_page_holds_to_the_limit_on_attempts(client, db):
    accounts.create_user("ada", password=PASSWORD)
    for _ in range(MAX_PER_ACCOUNT_AND_ADDRESS):
        client.post(url("login"), {"username": "ada", "password": "wrong"})
    assert "Too many failed logins" in text_of(
        client.post(url("login"), {"username": "ada", "password": PASSWORD})
    )


def test_a_tokens_secret_is_shown_once_and_only_its_user_revokes_it(web, owner):
    secret = web.post(url("account"), {"name": "ci", "kind": "agent"}).context["secret"]
    assert not accounts.can_approve(accounts.user_for_token(secret))
    assert secret not in text_of(web.get(url("account")))
    theirs, _ = accounts.create_token(accounts.create_user("ada"), "hers")
    assert web.post(url("revoke_token", theirs.pk)).status_code == 404
    web.post(url("revoke_token", owner.api_tokens.get().pk))
    assert accounts.user_for_token(secret) is None


def test_changing_a_password_needs_the_present_one_and_keeps_the_session(client, db):
    ada = accounts.create_user("ada", password=PASSWORD)
    client.force_login(ada)
    new = {"old": PASSWORD, "new": "another long phrase", "again": "another long phrase"}
    for mistake in ({"old": "wrong"}, {"again": "differs"}, {"new": "1", "again": "1"}):
        assert client.post(url("change_password"), new | mistake).status_code == 422
    client.post(url("change_password"), new)
    ada.refresh_from_db()
    assert (ada.check_password(new["new"]), client.get("/").status_code) == (True, 200)


def test_the_owner_changes_roles_and_closes_accounts_but_not_their_own(web, owner):
    ada = accounts.create_user("ada", [Role.LAUNCHER])
    web.post(url("change_user", ada.pk), {"active": "on", "roles": ["approver", "emperor"]})
    assert [group.name for group in ada.groups.all()] == ["approver"]
    web.post(url("change_user", ada.pk), {})
    ada.refresh_from_db()
    assert not accounts.can_view(ada)
    assert web.post(url("change_user", owner.pk), {}).status_code == 404
