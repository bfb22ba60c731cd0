"""Every route and socket, for each role and for a stranger."""

import pytest
from django.db import DatabaseError, transaction
from django.test import Client

from search import accounts
from search.accounts import Role
from search.middleware import POLICY
from search.models import Run
from search.routing import websocket_urlpatterns
from tests.support.pages import Page, World, routes, text_of, url
from tests.support.runs import finished_run
from tests.support.sockets import is_accepted

OPEN = {"healthz", "login", "login_link", "logout"}
EVERYONE = {"viewer", "launcher", "author", "approver", "owner"}
# Written out apart from the views, so that a route that is added or loosened fails here.
ALLOWED = {
    frozenset(EVERYONE): """home account change_password revoke_token operators operator runs run tree_data
        run_table run_story run_progress run_prompts run_details export_run node prompt reviews review diff
        download experiments experiment runners data training""",
    frozenset({"launcher", "owner"}): """launch launch_preview pause resume cancel budget add_idea attach pin
        prune search_on write_kernel answer release launch_experiment experiment_preview cancel_experiment
        import_run""",
    frozenset({"author", "owner"}): "add_operator permit",
    frozenset({"launcher", "author", "owner"}): "admit",
    frozenset({"approver", "owner"}): "approve reject revoke approve_shapes",
    frozenset(
        {"launcher", "approver", "owner"}
    ): "comment measure_again check_again check_all_again try_shapes",
    frozenset({"owner"}): "users add_user change_user",
}
WHO_MAY = {route: people for people, names in ALLOWED.items() for route in names.split()}


def client_of(person, **options):
    client = Client(**options)
    if person == "owner":
        client.force_login(accounts.owner())
    elif person != "stranger":
        client.force_login(accounts.create_user(person, [Role(person)]))
    return client


def outcome(client, method, path):
    with transaction.atomic():
        response = getattr(client, method)(path)
        transaction.set_rollback(True)
    assert response.status_code < 500, path
    assert response["Content-Security-Policy"] == POLICY
    if response.status_code == 302 and response.url.startswith(url("login")):
        return "login"
    return "forbidden" if response.status_code == 403 else "allowed"


def test_each_route_and_socket_admits_only_those_whom_it_should(transactional_db):
    world = World(finished_run(), accounts.owner())
    assert routes().keys() == WHO_MAY.keys() | OPEN
    assert len(websocket_urlpatterns) == 2  # a run's socket, and the refusal of any other
    for person in (*EVERYONE, "stranger"):
        client = client_of(person)
        for route, people in WHO_MAY.items():
            expected = "login" if person == "stranger" else "allowed" if person in people else "forbidden"
            for method in ("get", "post"):
                assert outcome(client, method, world.path(route)) == expected, (person, method, route)
        assert is_accepted(client, f"/ws/runs/{world.run.pk}/") == (person != "stranger")
        assert not is_accepted(client, "/ws/other/")


def test_a_post_without_the_csrf_token_is_refused_everywhere(run, owner):
    world, client = World(run, owner), client_of("owner", enforce_csrf_checks=True)
    for route in routes():
        response = client.post(world.path(route))
        assert (response.status_code, "This form has expired" in text_of(response)) == (403, True), route


def test_a_viewer_is_offered_nothing_that_would_be_refused(run, owner):
    world, client = World(run, owner), client_of("viewer")
    barred = {world.path(route) for route, people in WHO_MAY.items() if "viewer" not in people}
    for route in ALLOWED[frozenset(EVERYONE)].split():
        response = client.get(world.path(route))
        if not response.streaming:
            targets = {each.get(key) or "" for _, each in Page(response).tags for key in ("href", "hx-post")}
            assert not {target.partition("?")[0] for target in targets} & barred, route


def test_a_refusal_names_the_role_that_is_needed(db):
    assert "This needs the launcher role." in text_of(client_of("viewer").get(url("launch")))


def test_an_action_of_someone_logged_out_says_so_instead_of_redirecting(run, client):
    response = client.post(url("pause", run.pk), headers={"HX-Request": "true"})
    assert (response.status_code, "logged out" in response.json()["message"]) == (401, True)


def test_healthz_needs_no_user_and_reports_a_database_that_is_down(client, db, monkeypatch):
    assert client.get("/healthz").json()["status"] == "ok"

    def fail():
        raise DatabaseError

    monkeypatch.setattr(Run.objects, "exists", fail)
    assert client.get("/healthz").status_code == 503


@pytest.mark.parametrize(
    "path",
    ["/nowhere/", "/runs/999/", f"/runs/{10**30}/", "/branches/999/", "/runs/new/?clone=x", "/prompts/999/"],
)
def test_an_unknown_address_gets_the_error_page(web, path):
    response = web.get(path)
    assert (response.status_code, "There is no such page" in text_of(response)) == (404, True)


def test_a_fault_of_the_server_gets_a_page_that_shows_nothing_of_it(web, monkeypatch):
    monkeypatch.setattr("search.review.queue", lambda limit: 1 / 0)
    web.raise_request_exception = False
    text = text_of(web.get("/"))
    assert "Something broke on our side" in text
    assert "ZeroDivision" not in text
