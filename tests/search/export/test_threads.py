"""A cpu kernel gets the threads that it was judged with, whatever the process has done to OpenMP."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpu_runner.contracts import Target
from tests.search.export.packages import CASES, device_of, write_package


@pytest.fixture(scope="module")
def use(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    device = device_of(Target.CPU).model_copy(update={"sm_count": 3})
    name = write_package(folder, CASES / "affine.py", CASES / "affine.cpp", device)

    def use(**variables):
        script = [sys.executable, Path(__file__).parent / "forking_script.py", name]
        env = os.environ | {"PYTHONPATH": str(folder), "KERNELWEB_STRICT": "1", **variables}
        done = subprocess.run(script, env=env, capture_output=True, text=True, timeout=200)
        return done.stdout.splitlines(), done.stderr

    return use


def test_it_is_right_in_forked_workers_and_with_dynamic_teams(use):
    # With dynamic teams, OpenMP gives no more threads than OMP_NUM_THREADS.
    lines, errors = use(OMP_DYNAMIC="true", OMP_NUM_THREADS="2")
    assert lines == ["imported after the fork: True", "parent: True", "imported before it: True"], errors


def test_it_is_not_run_with_too_few_threads(use):
    lines, errors = use(OMP_THREAD_LIMIT="2")
    assert not lines and "needs 3 threads, and OpenMP is limited to 2" in errors
