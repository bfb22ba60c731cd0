"""A real browser, and real servers for it to visit. benchmarks/tree.py uses them too."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection

from playwright.sync_api import Browser, sync_playwright

WAIT_S = 120
_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextmanager
def chromium() -> Iterator[Browser]:
    """The one on PATH, or else the one that `playwright install chromium` fetched."""
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_FLAGS) as browser,
    ):
        yield browser


class PageServer:
    """Daphne with no workers, so that whoever shares its database decides when a run moves."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = os.environ | {"DJANGO_SETTINGS_MODULE": "kernelweb.settings"} | dict(variables)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self) -> "PageServer":
        self.start()
        return self

    def __exit__(self, *details: object) -> None:
        self.kill()

    def start(self) -> None:
        command = [sys.executable, "-m", "daphne", "-v0", "-p", str(self.port), "kernelweb.asgi:application"]
        self.process = subprocess.Popen(command, env=self.variables)
        deadline = time.monotonic() + WAIT_S
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError("the server did not start")
            time.sleep(0.1)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def _is_ready(self) -> bool:
        with suppress(OSError), closing(HTTPConnection("127.0.0.1", self.port, timeout=WAIT_S)) as connection:
            connection.request("GET", "/healthz")
            return connection.getresponse().status == 200
        return False
