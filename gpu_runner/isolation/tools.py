"""Runs compilers and NVIDIA's tools so that none can outlast its time, its memory or the runner."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from gpu_runner.isolation import confine

BARE_PYTHON = (sys.executable, "-I", "-S")
_MAX_OUTPUT_BYTES = 2**20
_DYING_S = 5
_INHERITED = re.compile(
    r"(PATH|HOME|USER|LOGNAME|LANG|TMPDIR|CC|CXX|VIRTUAL_ENV|HF_HOME|CUDA_HOME)$"
    r"|(LC_|LD_|XDG_|PYTHON|CUDA|CUBLAS|CUDNN|NVIDIA_|TORCH|PYTORCH|TRITON_|OMP_|MKL_|OPENBLAS|GPU_RUNNER_)"
)
_SECRET = re.compile("KEY|TOKEN|SECRET|PASSWORD|BROKER")


@dataclass(frozen=True)
class Confinement:
    """Zero and empty mean no limit."""

    memory_bytes: int = 0
    file_bytes: int = 0
    readable: list[str] = field(default_factory=list)
    writable: list[str] = field(default_factory=list)
    has_children: bool = True

    def wrap(self, command: Sequence[str]) -> list[str]:
        spec = json.dumps(asdict(self) | {"parent": os.getpid()})
        return [*BARE_PYTHON, confine.__file__, spec, *command]


@dataclass(frozen=True)
class ToolRun:
    exit_code: int
    timed_out: bool
    output: str


def environment_without_secrets() -> dict[str, str]:
    """What torch and CUDA read from the environment. Model keys and database addresses stay behind."""
    kept = {k: v for k, v in os.environ.items() if _INHERITED.match(k) and not _SECRET.search(k)}
    return kept | {"PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)}


def run_tool(
    command: Sequence[str], folder: Path, timeout_s: float, confinement: Confinement, env: Mapping[str, str]
) -> ToolRun:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            confinement.wrap(command),
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        timed_out = threading.Event()

        def give_up() -> None:
            timed_out.set()
            kill_tree(process.pid)

        timer = threading.Timer(timeout_s, give_up)
        timer.start()
        try:
            process.wait()
        finally:
            timer.cancel()
            timer.join()
            if process.returncode is None:
                kill_tree(process.pid)
        log.seek(0)
        return ToolRun(
            process.returncode, timed_out.is_set(), log.read(_MAX_OUTPUT_BYTES).decode(errors="replace")
        )


def kill_tree(leader: int) -> None:
    """Kills a child that leads a process group, with its descendants, even those that left the group."""
    descendants = []
    with contextlib.suppress(psutil.Error):
        descendants = psutil.Process(leader).children(recursive=True)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
    deadline = time.monotonic() + _DYING_S
    for descendant in descendants:
        with contextlib.suppress(psutil.Error):
            descendant.kill()
            while descendant.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.005)


def signal_name(number: int) -> str:
    return f"signal {number} ({signal.strsignal(number)})"
