"""The API under Daphne, on a loopback server of the test's own."""

import json
import re
import socket
import subprocess
import sys
from contextlib import suppress
from http.client import HTTPConnection

import pytest
from django.db import connection

from search import accounts, review
from search.api import body_limit
from tests.support import runs


@pytest.fixture
def port(transactional_db, tmp_path, endpoint):
    """On the test's database, with no runner, and with the fake endpoint as its only one."""
    (tmp_path / "kernelweb.sqlite3").symlink_to(connection.settings_dict["NAME"])
    command = [sys.executable, "-m", "kernelweb", "serve", "--no-runner", "--port", "0", "--data", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(int(found[1]) for line in server.stdout if (found := re.search(r"1:(\d+)/", line)))
        finally:
            server.kill()


@pytest.fixture
def filled(transactional_db):
    review.approve(runs.finished_run().best, user=accounts.owner(), reason="Fast.")
    runs.admitted_run()


def test_schemathesis_finds_no_fault(filled, port, tmp_path):
    secret = accounts.create_token(accounts.owner(), "schemathesis")[1]
    # Well-formed requests are rightly refused for naming no operator, or a run in the wrong state.
    options = "--checks all --exclude-checks positive_data_acceptance --phases examples,fuzzing"
    options += " --max-examples 4 --seed 1 --suppress-health-check all --max-redirects 0 --no-shrink"
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
    command += [f"http://127.0.0.1:{port}/api/v1/openapi.json", "-H", f"Authorization: Bearer {secret}"]
    done = subprocess.run(command + options.split(), cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"Tested: (\d+)", done.stdout)[1]) > 60


def test_the_server_refuses_a_long_body_before_it_has_arrived(port):
    for content_type, limit_bytes in (
        ("application/json", body_limit.MAX_BYTES),
        ("multipart/form-data; boundary=b", body_limit.MAX_UPLOAD_BYTES),
    ):
        client = HTTPConnection("127.0.0.1", port, timeout=60)
        client.request(
            "POST", "/login/", headers={"Content-Type": content_type, "Content-Length": limit_bytes + 1}
        )
        response = client.getresponse()
        assert response.status == 413 and f"{limit_bytes // 2**20} MiB" in json.load(response)["message"]

    with socket.create_connection(("127.0.0.1", port), timeout=60) as chunked:
        chunked.sendall(
            b"POST /api/v1/runs HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        size_bytes = body_limit.MAX_BYTES + 1
        with suppress(ConnectionError):
            chunked.sendall(b"%x\r\n" % size_bytes + bytes(size_bytes))
        assert chunked.recv(100).startswith(b"HTTP/1.1 413")
