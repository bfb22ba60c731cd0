"""A kernel can break neither the runner nor the host."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest

from gpu_runner.contracts import Flag, Job, KernelTask
from gpu_runner.isolation.tools import environment_without_secrets
from tests.gpu_runner.kit import HERE, expression_operator, operator


def alive(processes):
    """Those that are still running after a fair wait."""
    deadline = time.monotonic() + 20
    while True:
        running = [p for p in processes if p.is_running() and _status(p) != psutil.STATUS_ZOMBIE]
        if not running or time.monotonic() > deadline:
            return running
        time.sleep(0.05)


def _status(process):
    try:
        return process.status()
    except psutil.NoSuchProcess:
        return psutil.STATUS_ZOMBIE


def sandboxes(parent):
    return [child for child in parent.children(recursive=True) if _name(child) == "host"]


def _name(process):
    try:
        return process.name()
    except psutil.NoSuchProcess:
        return ""


@pytest.mark.parametrize(("fault", "status"), [("illegal_access", "crashed"), ("never_ends", "timeout")])
def test_the_kernel_after_a_crash_or_a_hang_is_judged_normally(judge, fault, status):
    spec = operator("relu")
    verdicts = judge.job(spec, [judge.source(spec, fault), judge.source(spec)])
    assert [verdict.status for verdict in verdicts] == [status, "ok"], verdicts
    assert not alive(sandboxes(psutil.Process()))


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("opens_file", "invalid", "fopen"),
        ("starts_process", "invalid", "system"),
        ("from_constructor", "invalid", "constructor"),
        ("incbin_in_pieces", "compile_error", "not found"),
        ("raw_open", "crashed", "forbidden system call"),
        ("raw_socket", "crashed", "forbidden system call"),
        ("raw_fork", "crashed", "forbidden system call"),
        ("exits", "crashed", "ended its process"),
        ("eats_memory", "crashed", "memory"),
    ],
)
def test_a_cpu_kernel_cannot_reach_the_host(cpu, tmp_path, fault, status, words):
    secret = tmp_path / "secret"
    secret.write_text("hunter2")
    verdict = cpu.screen(operator("relu"), fault, name="host_escapes", prelude=f'#define SECRET "{secret}"')
    assert verdict.status == status, verdict.message
    assert words in verdict.message
    assert "hunter2" not in verdict.model_dump_json()


def test_a_host_that_cannot_confine_runs_only_trusted_kernels(cpu, monkeypatch):
    spec, runner = operator("relu"), cpu.runner
    source = cpu.source(spec)
    monkeypatch.setattr(runner, "environment", runner.environment.model_copy(update={"confined": False}))
    kernels = [KernelTask(source=source), KernelTask(source=source, trusted=True)]
    job = Job(id="", target="cpu", operator=spec, admission=cpu.admit(spec), kernels=kernels)
    stranger, trusted = runner.run(job).verdicts
    assert (stranger.status, trusted.status) == ("runner_error", "ok")
    assert "GPU_RUNNER_ALLOW_UNCONFINED" in stranger.message
    assert Flag.UNCONFINED in trusted.flags
    monkeypatch.setattr(runner, "limits", replace(runner.limits, allow_unconfined=1))
    assert runner.run(job).verdicts[0].status == "ok"


def test_a_job_admitted_on_another_device_is_not_judged(cpu):
    spec = operator("relu")
    admission = cpu.admit(spec)
    elsewhere = admission.model_copy(
        update={"environment": admission.environment.model_copy(update={"torch": "1.0"})}
    )
    result = cpu.runner.run(Job(id="", target="cpu", operator=spec, admission=elsewhere))
    assert "admitted on another device" in result.error


def test_keys_and_addresses_stay_out_of_a_judging_process(monkeypatch):
    for name in (
        "OPENAI_API_KEY",
        "MY_ENDPOINT",
        "DATABASE_URL",
        "GPU_RUNNER_BROKER",
        "CUDA_VISIBLE_DEVICES",
    ):
        monkeypatch.setenv(name, "marker")
    assert [name for name, value in environment_without_secrets().items() if value == "marker"] == [
        "CUDA_VISIBLE_DEVICES"
    ]


def test_the_runner_carries_on_after_an_operator_kills_the_fork_server(cpu):
    killer = expression_operator("x", init="import os; os.kill(os.getppid(), 9)")
    assert "judging process ended" in cpu.runner.run(Job(id="", target="cpu", operator=killer)).error
    assert cpu.screen(operator("relu")).status == "ok"


def test_no_process_outlives_a_killed_runner(cpu, tmp_path):
    kernel = tmp_path / "spin.cpp"
    kernel.write_text(cpu.source(operator("relu"), "never_ends"))
    command = [sys.executable, "-m", "gpu_runner", "evaluate", HERE / "operators/relu.py", kernel]
    with subprocess.Popen(command, env=os.environ | {"GPU_RUNNER_CALL_TIMEOUT_S": "200"}) as runner:
        while not sandboxes(psutil.Process(runner.pid)):
            assert runner.poll() is None
            time.sleep(0.1)
        family = psutil.Process(runner.pid).children(recursive=True)
        runner.send_signal(signal.SIGKILL)
    assert not alive(family)
