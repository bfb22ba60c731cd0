import re

import pytest
from django.test import Client

from search import accounts
from search.accounts import Role, TokenKind
from search.api.auth import MAX_BODY_BYTES
from search.api.urls import api as ninja_api
from search.evidence import MAX_RUN_FILE_BYTES

pytestmark = pytest.mark.django_db

ROUTES = [
    (method.upper(), re.sub(r"{\w+}", "999", path), operation["operationId"])
    for path, methods in ninja_api.get_openapi_schema(path_prefix="/api/v1/")["paths"].items()
    for method, operation in methods.items()
]
READING = {name for method, _, name in ROUTES if method == "GET"} | {"estimate_run", "estimate_experiment"}
AUTHORING = {"add_operator", "upload_operator", "permit_operator"}
DECIDING = {"approve_kernel", "reject_kernel", "revoke_approval", "approve_shapes"}
TAKING_PART = {
    "add_comment",
    "measure_again",
    "check_stale_approval",
    "check_all_stale_approvals",
    "try_more_shapes",
}
LAUNCHING = {name for _, _, name in ROUTES} - READING - AUTHORING - DECIDING


def statuses(client):
    return {name: client.generic(method, path).status_code for method, path, name in ROUTES}


def allowed(client):
    return {name for name, status in statuses(client).items() if status != 403}


@pytest.mark.parametrize(
    ("role", "expected"),
    [
        (Role.VIEWER, READING),
        (Role.LAUNCHER, READING | LAUNCHING),
        (Role.AUTHOR, READING | AUTHORING | {"request_admission"}),
        (Role.APPROVER, READING | DECIDING | TAKING_PART),
    ],
)
def test_each_role_reaches_its_routes_and_no_others(api_as, role, expected):
    assert allowed(api_as(accounts.create_user("ada", [role])).client) == expected


def test_the_owners_agent_token_reaches_no_route_that_adds_an_operator_or_decides(api_as):
    agent = api_as(accounts.owner(), TokenKind.AGENT)
    assert allowed(agent.client) == READING | LAUNCHING
    assert "no agent's token" in agent.post("/branches/1/approve", {"reason": "ok"}, 403)["message"]
    assert agent.get("/me") == {"name": "owner", "roles": ["launcher", "viewer"]}


def test_no_route_answers_a_stranger_a_wrong_token_or_a_browsers_cookie():
    browser = Client()
    browser.force_login(accounts.owner())
    for client in (Client(), Client(headers={"Authorization": "Bearer kw_guess"}), browser):
        assert set(statuses(client).values()) == {401}


def test_the_manual_needs_a_user_and_loads_nothing_from_another_host(api, client):
    assert client.get("/api/v1/docs", headers={"Accept": "text/html"}).url.startswith("/login/")
    assert client.get("/api/v1/openapi.json").status_code == 401
    assert api.get("/openapi.json")["info"]["title"] == "KernelWeb API"
    client.force_login(accounts.create_user("ada"))
    links = re.findall(r'(?:src|href)="([^"]+)"', client.get("/api/v1/docs").text)
    assert links and all(link.startswith("/static/") for link in links)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"operator": ', 400, "EOF while parsing"),
        ('{"operator": "soft\\u0000max"}', 400, "NUL"),
        ('{"operator": "\\ud800"}', 400, "Cannot parse"),
        ("[" * 100_000, 400, "recursion limit"),
        ('{"operator": "softmax", "settings": {"max_usd": NaN}}', 400, "Cannot parse"),
        ({"operator": "softmax", "settings": {"max_usds": 5}}, 422, "settings.max_usds: Extra inputs"),
        ({"operator": "softmax", "settings": {"ideas": 99}}, 422, "settings.ideas: Input should be less"),
        ({"operator": "softmax", "settings": {"overrides": {"nope": "1"}}}, 422, "nope"),
        (
            {"operator": "softmax", "settings": {"rounds": True}},
            422,
            "settings.rounds: Input should be a valid",
        ),
        ({"operator": "softmix"}, 422, "no operator 'softmix'"),
        ({"operator": 999}, 404, "no operator 999"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_body_is_refused_with_its_cause_and_launches_nothing(api, body, status, cause):
    assert cause in api.post("/runs", body, status)["message"]
    assert api.get("/runs")["items"] == []


def test_an_error_names_its_field_and_an_unknown_route_answers_in_json(api):
    assert api.get("/runs", 422, limit=0)["field"] == "limit"
    assert api.get("/runs/999", 404)["status"] == "not_found"
    assert "/api/v1/docs" in api.post("/nothing", status=404)["message"]


@pytest.mark.parametrize(
    ("path", "limit_bytes"),
    [("/runs", MAX_BODY_BYTES), ("/operators/upload", MAX_BODY_BYTES), ("/runs/import", MAX_RUN_FILE_BYTES)],
)
def test_a_body_past_its_limit_is_refused_unread(api, path, limit_bytes):
    response = api.client.generic("POST", f"/api/v1{path}", "{}", CONTENT_LENGTH=str(limit_bytes + 10**4))
    assert response.status_code == 413
    assert f"{limit_bytes // 2**20} MiB" in response.json()["message"]
