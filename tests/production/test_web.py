"""`kernelweb web` with an https address, as its proxy sees it. docs/security.md states these limits."""

import json
from contextlib import closing
from http.client import HTTPConnection
from http.cookies import SimpleCookie
from urllib.parse import urlencode

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from kernelweb.server import MAX_SOCKET_FRAME_BYTES
from search.accounts.attempts import MAX_PER_ACCOUNT_AND_ADDRESS
from search.api import body_limit
from search.consumers import CLOSE_UNEXPECTED_MESSAGE
from tests.support.deployment import Deployment
from tests.support.services import WAIT_S, Redis

HOST = "kernels.example"
ORIGIN = f"https://{HOST}"
PROXIED = {"Host": HOST, "X-Forwarded-Proto": "https", "X-Forwarded-For": "192.0.2.1"}
TOO_BIG_OR_LOST = (1009, None)  # a WebSocket's close code; None: it was simply dropped


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    with Redis(folder) as redis, Deployment(folder, redis.url, KERNELWEB_URL=ORIGIN) as site:
        site.start_web().wait_for_output(f"KernelWeb is at {ORIGIN}")
        yield site


@pytest.fixture(scope="module")
def login(site):
    return ask(site, site.kernelweb("user", "link", "--url", "")[0]["url"])


@pytest.fixture(scope="module")
def launch(site):
    token = {"Authorization": f"Bearer {site.kernelweb('token', 'create', 'test')[0]['secret']}"}

    def launched(**settings):
        body = json.dumps({"operator": "softmax", "settings": settings})
        return ask(site, "/api/v1/runs", body, token | {"Content-Type": "application/json"})

    return launched


@pytest.fixture(scope="module")
def open_socket(site, login, launch):
    address = f"ws://127.0.0.1:{site.port}/ws/runs/{json.loads(launch().body)['id']}/"
    cookie = {"Cookie": f"sessionid={cookies(login)['sessionid'].value}"}
    return lambda origin=ORIGIN: connect(address, origin=origin, additional_headers=cookie, proxy=None)


def ask(site, path, body=None, headers=(), proxied=PROXIED):
    with closing(HTTPConnection("127.0.0.1", site.port, timeout=WAIT_S)) as connection:
        connection.request("GET" if body is None else "POST", path, body, proxied | dict(headers))
        response = connection.getresponse()
        response.body = response.read().decode()
        return response


def cookies(response):
    return SimpleCookie("; ".join(response.headers.get_all("Set-Cookie")))


def test_plain_http_is_sent_to_https_but_for_the_health_check(site):
    assert ask(site, "/login/", proxied={"Host": HOST}).headers["Location"] == f"{ORIGIN}/login/"
    assert ask(site, "/healthz", proxied={}).status == 200
    assert ask(site, "/login/", headers={"Host": "other.example"}).status == 400


def test_a_session_travels_only_over_https_and_no_login_link_is_logged(site, login):
    session = cookies(login)["sessionid"]
    assert (
        session["secure"] and session["httponly"] and "max-age" in login.headers["Strict-Transport-Security"]
    )
    assert "/login/link/" not in site.processes["web"].output


def test_login_attempts_are_counted_for_the_address_that_the_proxy_names(site):
    token = cookies(ask(site, "/login/"))["csrftoken"].value
    form = urlencode({"username": "ada", "password": "a guess", "csrfmiddlewaretoken": token})
    headers = {
        "Cookie": f"csrftoken={token}",
        "Origin": ORIGIN,
        "Content-Type": "application/x-www-form-urlencoded",
    }
    visitors = ["192.0.2.1"] * (MAX_PER_ACCOUNT_AND_ADDRESS + 1) + ["192.0.2.2"]
    pages = [ask(site, "/login/", form, headers | {"X-Forwarded-For": each}).body for each in visitors]
    assert [at for at, page in enumerate(pages) if "Too many" in page] == [MAX_PER_ACCOUNT_AND_ADDRESS]


@pytest.mark.parametrize(
    ("kind", "limit_bytes"),
    [("application/json", body_limit.MAX_BYTES), ("multipart/form-data", body_limit.MAX_UPLOAD_BYTES)],
)
def test_a_body_over_the_limit_is_refused_before_any_of_it_is_sent(site, kind, limit_bytes):
    headers = {"Content-Type": kind, "Content-Length": limit_bytes + 1}
    assert ask(site, "/data/import/", b"", headers).status == 413


def test_a_run_wider_than_the_limit_is_refused(launch):
    refusal = launch(ideas=32, branches=9)
    assert refusal.status == 422 and "256" in refusal.body


@pytest.mark.parametrize(
    ("message", "codes"),
    [
        ("hello", [CLOSE_UNEXPECTED_MESSAGE]),
        ("x" * (MAX_SOCKET_FRAME_BYTES + 1), TOO_BIG_OR_LOST),
        (["x" * MAX_SOCKET_FRAME_BYTES] * 1025, TOO_BIG_OR_LOST),
    ],
    ids=["any message", "a long frame", "many frames"],
)
def test_a_socket_that_speaks_is_closed(open_socket, message, codes):
    with open_socket() as socket, pytest.raises(ConnectionClosed) as closed:
        socket.recv(WAIT_S)
        socket.send(message)
        while True:
            socket.recv(WAIT_S)
    assert (closed.value.rcvd and closed.value.rcvd.code) in codes


def test_a_socket_from_another_origin_is_refused(open_socket):
    with pytest.raises(InvalidStatus, match="403"), open_socket(f"http://{HOST}"):
        pass
