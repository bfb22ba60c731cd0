"""Someone who uses a served dashboard over real HTTP and WebSockets, without a browser."""

import json
import threading
from html.parser import HTMLParser
from http.cookiejar import CookieJar
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from tests.support.services import WAIT_S, wait_until


class Visitor:
    def __init__(self, url):
        self.url = url
        self._cookies = CookieJar()
        self._opener = build_opener(ProxyHandler({}), HTTPCookieProcessor(self._cookies))

    @property
    def cookies(self):
        return {cookie.name: cookie.value for cookie in self._cookies}

    @property
    def cookie_header(self):
        return {"Cookie": "; ".join(f"{name}={value}" for name, value in self.cookies.items())}

    def get(self, path):
        with self._opener.open(self.url + path, timeout=WAIT_S) as response:
            return response.read().decode()

    def post(self, path, fields):
        """Returns the path that it ends on, and the body."""
        body = urlencode({"csrfmiddlewaretoken": self.cookies["csrftoken"]} | fields).encode()
        with self._opener.open(self.url + path, body, timeout=WAIT_S) as response:
            return response.url.removeprefix(self.url), response.read().decode()

    def launch(self, **typed):
        """Sends the launch form as it is shown, but for what is typed. Returns the run's id."""
        path, page = self.post("/runs/new/", _Fields(self.get("/runs/new/")).values | typed)
        assert path != "/runs/new/", f"the form was refused:\n{page}"
        return int(path.split("/")[2])

    def socket(self, run_id, after=0):
        address = f"ws{self.url.removeprefix('http')}/ws/runs/{run_id}/?after={after}"
        options = {"proxy": None, "open_timeout": WAIT_S, "max_size": None}
        return connect(address, origin=self.url, additional_headers=self.cookie_header, **options)


class OpenPage:
    """Follows a run as static/js/socket.js does: after any break, from the last event that arrived."""

    def __init__(self, visitor, run_id):
        self.run_id = run_id
        self.events = []
        self.nodes = {}
        self.connections = 0
        self._visitor = visitor
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self):
        self._thread.start()
        wait_until(lambda: self.connections, "the page's socket")
        return self

    def __exit__(self, *details):
        self._closing.set()
        self._thread.join()

    @property
    def run(self):
        """The run's latest state."""
        return next((event["data"] for event in self.events[::-1] if event["kind"] == "run"), {})

    def wait_for_the_end(self):
        wait_until(lambda: self.run.get("state") not in (None, "admitting", "running"), "the run's end")

    def _follow(self):
        while not self._closing.is_set():
            try:
                with self._visitor.socket(
                    self.run_id, self.events[-1]["number"] if self.events else 0
                ) as socket:
                    self.connections += 1
                    while not self._closing.is_set():
                        self._receive(socket)
            except (OSError, WebSocketException):
                self._closing.wait(0.25)

    def _receive(self, socket):
        try:
            update = json.loads(socket.recv(timeout=0.1))
        except TimeoutError:
            return
        self.nodes |= {node["id"]: node for node in update["nodes"]}
        self.events += update["events"]


class _Fields(HTMLParser):
    """What a browser would send for a page's inputs and lists, if nobody touched them."""

    def __init__(self, page):
        super().__init__()
        self.values = {}
        self._list = None
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        name, kind = attributes.get("name"), attributes.get("type")
        if tag == "select":
            self._list = name
        elif tag == "option" and "selected" in attributes:
            self.values[self._list] = attributes["value"]
        elif tag == "input" and name and kind in ("checkbox", "radio"):
            self.values |= {name: attributes.get("value", "on")} if "checked" in attributes else {}
        elif tag == "input" and name and kind != "file":
            self.values[name] = attributes.get("value", "")
