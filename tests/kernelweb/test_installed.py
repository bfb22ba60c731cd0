"""The product as a wheel has it, outside the checkout, with a real runner."""

import json
import os
import re
import subprocess
import sys
import time
import urllib.request
import zipfile
from pathlib import Path

import psutil
import pytest

from search.library import FOLDER, builtin_sources
from tests.support.endpoint import FakeEndpoint
from tests.support.kernels import fenced
from tests.support.model import scripted_reply

CHECKOUT = Path(__file__).parents[2]
TINY = ["--target", "cpu", "--set", "batch_size=4", "--set", "dim=256", "--rounds", "1", "--json"]
REAL_KERNEL = (FOLDER / "bank" / "softmax" / "vector_exp.cpp").read_text().replace("[1024, 256]", "[256]")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=CHECKOUT, check=True
    )
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder)
    return folder


@pytest.fixture
def start(installed, tmp_path):
    started = []

    def start(*words, **variables):
        command = [sys.executable, "-m", "kernelweb", *words, "--data", tmp_path / "new" / "data"]
        env = os.environ | {"PYTHONPATH": str(installed), **variables}
        started.append(subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_a_search_with_a_model_repairs_a_real_kernel_and_confirms_it(start):
    def answer(prompt):
        if "new idea" in prompt:
            return scripted_reply(prompt)
        return fenced(
            REAL_KERNEL if "undeclared_name" in prompt else REAL_KERNEL + "int a = undeclared_name;\n"
        )

    with FakeEndpoint(answer) as endpoint:
        width = ["--ideas", "1", "--branches", "1", "--no-bank"]
        search = start("search", "softmax", "--proposer", "openai", *width, *TINY, **endpoint.variables)
        lines = [json.loads(line) for line in search.stdout]

    assert search.wait() == 0
    assert [line["status"] for line in lines if line.get("event") == "verdict"] == [
        "compile_error",
        "ok",
        "ok",
    ]
    assert (lines[-1]["status"], lines[-1]["best"]["stage"]) == ("finished", "confirm")


def test_the_web_process_serves_its_pages_and_neither_imports_torch_nor_executes_an_operator(start, tmp_path):
    witness = tmp_path / "executed_by"
    telltale = f"\nimport os\nprint(os.getpid(), file=open({str(witness)!r}, 'a'), flush=True)\n"
    (tmp_path / "own.py").write_text(builtin_sources()["softmax"] + telltale)
    server = start("serve", "--port", "0")
    link = next(match for line in server.stdout if (match := re.search(r"(http://[\d.:]+)/\S+", line)))
    browser = urllib.request.build_opener(
        urllib.request.HTTPCookieProcessor(), urllib.request.ProxyHandler({})
    )

    def get(path):
        return browser.open(link[1] + path, timeout=60).read().decode()

    home = browser.open(link[0], timeout=60).read().decode()
    assert all(get(asset) for asset in [*re.findall(r'(?:href|src)="(/static/[^"]+)', home), "/healthz"])
    assert start("operator", "add", "own.py").wait() == 0
    token = json.loads(start("token", "create", "test", "--json").stdout.read())["secret"]
    settings = {
        "target": "cpu",
        "overrides": {"batch_size": "4", "dim": "256"},
        "proposer": "agent",
        "use_bank": False,
    }
    browser.addheaders = [("Authorization", f"Bearer {token}")]
    body = json.dumps({"operator": "own", "settings": settings}).encode()
    request = urllib.request.Request(link[1] + "/api/v1/runs", body, {"Content-Type": "application/json"})
    run = json.load(browser.open(request, timeout=60))
    while (state := json.loads(get(f"/api/v1/runs/{run['id']}"))["state"]) == "admitting":
        time.sleep(0.2)
    assert state == "running" and "own" in get(f"/runs/{run['id']}/") and "own" in get("/runs/new/")

    assert "/static/" in home
    assert str(server.pid) not in witness.read_text().split()
    assert not [each.path for each in psutil.Process(server.pid).memory_maps() if "/torch/" in each.path]
    assert any(
        "/torch/" in each.path
        for child in psutil.Process(server.pid).children()
        for each in child.memory_maps()
    )
