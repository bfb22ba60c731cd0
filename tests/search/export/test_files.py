import email
import io
import json
import os
import subprocess
import sys
import zipfile
from argparse import ArgumentParser
from pathlib import Path

import pytest

from gpu_runner.contracts import Target
from gpu_runner.runner import Runner
from kernelweb.commands import UsageError
from kernelweb.commands import export as command
from search import accounts, engine, export, review
from search.accounts import Role
from search.errors import Conflict, Refused
from search.library import FOLDER
from search.models import Branch, Operator, Run
from tests.search.review.runners import FailingRunner, online
from tests.support.runner import L40S, ScriptedRunner
from tests.support.runs import admitted_run, finished_run, run_jobs

KERNELS = {Target.CPU: "softmax/vector_exp.cpp", Target.CUDA: "softmax/online_any_size.cu"}
SIZES = {"batch_size": "6", "dim": "1024"}


@pytest.fixture
def ada(db):
    return accounts.create_user("ada", [Role.APPROVER])


def confirmed(runner):
    target = runner.environment.device.target
    run = admitted_run(runner=runner, target=target, overrides=SIZES, profile=False)
    source = (FOLDER / "bank" / KERNELS[target]).read_text()
    branch = engine.submit_kernel(run, source, text="<script>alert(1)</script>")
    while run_jobs(runner):
        pass
    branch.refresh_from_db()
    return branch


def approve_with_a_shape(branch, runner, user):
    review.approve(branch, user=user, reason="Read <em>twice</em>.")
    review.try_shapes(branch, [{"batch_size": "3", "dim": "4096"}], user=user)
    run_jobs(runner)
    review.approve_shapes(branch, user=user, reason="It passes.")
    return branch


@pytest.fixture
def approved(ada):
    runner = ScriptedRunner(L40S, driver="580.1")
    return approve_with_a_shape(confirmed(runner), runner, ada)


def run_command(*argv):
    parser = ArgumentParser()
    command.add_arguments(parser)
    return command.main(parser.parse_args(map(str, argv)))


def manifest_of(wheel):
    return json.loads(zipfile.ZipFile(io.BytesIO(wheel.content)).read("kw_softmax/manifest.json"))


@pytest.mark.parametrize("target", [Target.CPU, pytest.param(Target.CUDA, marks=pytest.mark.gpu)])
def test_an_approved_kernel_installs_and_runs_where_kernelweb_is_absent(ada, tmp_path, target):
    with Runner(target) as runner:
        branch = approve_with_a_shape(confirmed(runner), runner, ada)
    assert run_command(branch.pk, "--out", tmp_path / "dist") == 0
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--target", site]
    subprocess.run([*install, *(tmp_path / "dist").iterdir()], check=True)

    # Links to torch and all else that is installed, but to no part of this project.
    for folder in (Path(entry) for entry in sys.path if entry.endswith("-packages") and Path(entry).is_dir()):
        for path in folder.iterdir():
            if (
                not path.name.startswith(("kernelweb", "search", "gpu_runner"))
                and not (site / path.name).exists()
            ):
                (site / path.name).symlink_to(path)
    script = [sys.executable, "-S", "-P", Path(__file__).parent / "user_script.py", target]
    done = subprocess.run(script, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True)
    assert done.stdout == "kw_softmax cannot use its kernel: the shapes are not among those approved\n", (
        done.stderr
    )
    assert done.returncode == 0, done.stderr


def test_a_cuda_package_is_built_without_a_gpu_and_holds_its_evidence(approved):
    wheel = export.package(approved)
    members = zipfile.ZipFile(io.BytesIO(wheel.content))
    assert wheel.name.endswith("-py3-none-any.whl")
    assert members.read("kw_softmax/binaries/shape_1.cubin").startswith(b"\x7fELF")
    assert members.read("kw_softmax/kernel.cu") == export.kernel_file(approved).content
    assert members.read("kw_softmax/evidence.html") == export.report(approved).content
    evidence = json.loads(members.read("kw_softmax/evidence.json"))
    assert evidence["kernel_hash"] == approved.kernel.hash
    assert [each["verdict"]["stage"] for each in evidence["shapes"]] == ["confirm", "confirm"]
    assert [(each["by"], each["environment"]["driver"]) for each in evidence["decisions"]] == [
        ("ada", "580.1")
    ] * 2
    assert export.package(approved) == wheel


def test_building_a_package_neither_imports_torch_nor_runs_the_operator(approved, monkeypatch):
    Operator.objects.update(source=approved.run.operator.source + "\nraise SystemExit\n")
    approved.run.operator.refresh_from_db()
    for name in [name for name in sys.modules if name.partition(".")[0] == "torch"] + ["torch"]:
        monkeypatch.setitem(sys.modules, name, None)
    assert len(manifest_of(export.package(approved))["shapes"]) == 2


@pytest.mark.parametrize(
    ("line", "needed"),
    [("# import numpy", False), ("import math, numpy as np", True), ("from numpy.fft import fft", True)],
)
def test_a_package_asks_for_numpy_if_its_operator_does(approved, line, needed):
    approved.run.operator.source += f"\n{line}\n"
    members = zipfile.ZipFile(io.BytesIO(export.package(approved).content))
    [path] = [name for name in members.namelist() if name.endswith("/METADATA")]
    headers = email.message_from_bytes(members.read(path))
    assert headers.get_all("Requires-Dist") == ["numpy"] * needed + ["torch>=2.11"]


def test_a_revoked_shape_is_left_out_of_a_newer_version(approved, ada):
    before = export.package(approved)
    review.revoke(approved, user=ada, reason="Slow.", shape_id=approved.shapes.get().pk)
    after = export.package(approved)
    assert [len(manifest_of(wheel)["shapes"]) for wheel in (before, after)] == [2, 1]
    assert before.name != after.name


def test_only_an_approved_kernel_exports(ada, settings):
    branch = confirmed(ScriptedRunner(L40S))

    def refused(cause):
        for make in (export.package, export.report):
            with pytest.raises(Conflict, match=cause):
                make(branch)

    refused("waiting for review")
    review.approve(branch, user=ada, reason="Good.")
    review.measure_again(branch, user=ada)
    run_jobs(FailingRunner(device=L40S))
    refused("failed a check")
    review.revoke(branch, user=ada, reason="It failed.")
    refused("revoked")
    assert export.kernel_file(branch).content.decode() == branch.kernel.source


def test_the_report_keeps_text_as_text_and_owns_up_to_staleness(approved):
    online(ScriptedRunner(L40S, driver="590.2"))
    page = export.report(approved).content.decode()
    assert "&lt;script&gt;alert(1)" in page
    assert "Read &lt;em&gt;twice" in page
    assert "Stale: the driver changed from 580.1 to 590.2" in page


def test_a_cpu_kernel_is_not_built_for_another_chip(ada):
    best = finished_run(rounds=1).best
    review.approve(best, user=ada, reason="Good.")
    with pytest.raises(Conflict, match="approved for Scripted CPU"):
        export.package(best)


@pytest.mark.parametrize(
    "name", ["torch", "json", "class", "Fast", "a-b", "../up", "1st", "a__b", "a\n", "a" * 65]
)
def test_a_name_that_cannot_be_a_packages_is_refused(name):
    with pytest.raises(Refused) as refusal:
        export.package(Branch(), name)
    assert refusal.value.field == "name"


@pytest.mark.parametrize(
    ("operator", "name"), [("19_ReLU (v2).py", "kw_19_relu_v2py"), ("畳み込み", "kw_operator")]
)
def test_any_operators_name_gives_a_package_name(operator, name):
    assert export.package_name(Branch(run=Run(operator=Operator(name=operator)))) == name


def test_the_command_lists_and_names_the_cause_of_a_refusal(approved, ada, capsys):
    assert run_command("--json") == 0
    assert json.loads(capsys.readouterr().out)["id"] == approved.pk
    review.revoke(approved, user=ada, reason="No.")
    assert run_command(approved.pk, "--json") == 1
    assert "revoked" in json.loads(capsys.readouterr().out)["message"]
    with pytest.raises(UsageError, match="no kernel has the id"):
        run_command(10**30)
