"""What only a real driver can show."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.gpu


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_the_doctor_finds_nothing_wrong_with_a_gpu_host():
    done = python("from gpu_runner import doctor as d; exit(d.report(d.check_host(None), as_json=True))")
    print(done.stdout, done.stderr)
    statuses = {line["check"]: line["status"] for line in map(json.loads, done.stdout.splitlines())}
    assert [statuses[check] for check in ("driver", "NVRTC", "PyCUDA", "runner")] == ["ok"] * 4
    assert done.returncode == 0 and "cuda starts" in done.stdout


def test_the_gpu_is_claimed_under_the_name_that_nvidia_smi_gives_it():
    done = python("from gpu_runner.driver import *; held = claim(first_gpu()); claim(first_gpu())")
    print(done.stderr.splitlines()[-1])
    assert "another runner has this GPU" in done.stderr
    name = done.stderr.rpartition("GPU-")[2][:36]
    assert name in subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
