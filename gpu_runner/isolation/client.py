"""Has tasks run in fresh processes that already hold torch. Free of torch itself."""

import socket
import subprocess
import sys
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from gpu_runner.contracts import Target
from gpu_runner.failures import RunnerError
from gpu_runner.isolation.tools import environment_without_secrets, kill_tree
from gpu_runner.limits import Limits

_SETTINGS = {
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # or asking whether there is a GPU would start CUDA before the fork
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "PYTHONWARNINGS": "ignore",
}


class Lost(Exception):
    """A task's process died, ran out of time or raised. `step` is what it had said that it was doing."""

    def __init__(self, cause: str, step: str = "", timed_out: bool = False) -> None:
        super().__init__(cause, step, timed_out)
        self.cause = cause
        self.step = step
        self.timed_out = timed_out

    def __str__(self) -> str:
        return self.cause


@dataclass(frozen=True)
class Task:
    function: str  # "module.function" under gpu_runner.judge; it is given a Bench, then the arguments
    arguments: tuple[Any, ...]


class Processes:
    """The client of a fork server, which is started when first needed and again if it dies."""

    def __init__(self, target: Target, limits: Limits) -> None:
        self._target = target
        self._limits = limits
        self._server: tuple[subprocess.Popen[bytes], Connection] | None = None

    def start(self) -> Connection:
        if self._server and self._server[0].poll() is not None:
            self.close()
        if not self._server:
            ours, theirs = socket.socketpair()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "gpu_runner.isolation.server", str(theirs.fileno())],
                    env=environment_without_secrets() | _SETTINGS,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,  # an operator's prints must not land among our JSON lines
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            self._server = process, Connection(ours.detach())
            self._server[1].send((self._target, self._limits))
        return self._server[1]

    def run(self, function: str, *arguments: Any) -> Any:
        """Returns what the task returns, and raises what it raises on purpose, or Lost."""
        try:
            connection = self.start()
            connection.send(Task(function, arguments))
            answer = connection.recv()
        except (EOFError, OSError):
            self.close()
            raise RunnerError(
                "the judging process ended; is torch installed, and is there memory left?"
            ) from None
        except BaseException:
            self.close()  # or the next task would read this one's answer
            raise
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        server, self._server = self._server, None
        if server:
            process, connection = server
            kill_tree(process.pid)
            process.wait()
            connection.close()
