"""The fork server: imports torch once, never touches a device, and forks a process for each task.

After an illegal access a CUDA context is dead for good, and only a new process recovers. The next process is
forked as this one gets its task, so that its context is made during the checks. Timing waits for it.
"""

import contextlib
import gc
import os
import signal
import sys
import time
import traceback
from importlib import import_module
from multiprocessing.connection import Connection, Pipe, wait
from typing import NoReturn

from gpu_runner.contracts import Target
from gpu_runner.failures import KernelFailure, Refusal, RunnerError
from gpu_runner.isolation.client import Lost, Task
from gpu_runner.isolation.confine import die_with_parent
from gpu_runner.isolation.tools import kill_tree, signal_name
from gpu_runner.isolation.watch import Watch
from gpu_runner.judge.bench import Bench
from gpu_runner.limits import Limits
from gpu_runner.targets import backend_for

_JUDGE = ("torch._dynamo", "gpu_runner.judge.admission", "gpu_runner.judge.stages")
# torch.compile spends seconds hashing its own files, even when its cache is warm.
_SELF_HASHES = (
    ("torch._inductor.codecache", "torch_key"),
    ("triton.runtime.cache", "triton_key"),
)
_POLL_S, _START_S = 0.1, 30


class Child:
    def __init__(self, target: Target, limits: Limits, client: Connection, starting: Watch) -> None:
        self._limits = limits
        self._client = client
        self._watch, self.successor = Watch(), Watch()
        self._connection, theirs = Pipe()
        server = os.getpid()
        self._pid = os.fork()
        if self._pid == 0:
            os.setpgid(0, 0)
            die_with_parent(server)
            client.close()
            self._connection.close()
            self._serve(target, theirs, starting)
        theirs.close()

    def _serve(self, target: Target, connection: Connection, starting: Watch) -> NoReturn:
        try:
            try:
                with contextlib.ExitStack() as stack:
                    stack.callback(starting.clear)
                    bench = Bench(
                        backend_for(target, self._limits), self._limits, self._watch, self.successor
                    )
                try:
                    task: Task = connection.recv()
                except EOFError:  # the server has gone, and this spare process was never needed
                    os._exit(0)
                module, _, name = task.function.partition(".")
                answer = getattr(import_module(f"gpu_runner.judge.{module}"), name)(bench, *task.arguments)
            except (KernelFailure, Refusal, RunnerError, Lost) as error:
                answer = error
            except BaseException as error:
                if not self._watch.step:
                    traceback.print_exc()
                answer = Lost(f"{type(error).__name__}: {str(error).strip()[:1000]}", self._watch.step)
            connection.send(answer)
            time.sleep(60)  # the server kills the whole tree, which it can find only while its root lives
        finally:
            os._exit(1)

    def give(self, task: Task) -> None:
        self.successor.begin("starting", _START_S)
        with contextlib.suppress(OSError):  # it died before its task came; `answer` reads its last words
            self._connection.send(task)

    def answer(self) -> object:
        deadline = time.monotonic() + self._limits.stage_timeout_s
        while not (ready := wait([self._connection, self._client], _POLL_S)):
            if self._watch.overdue:
                return Lost("", self._watch.step, timed_out=True)
            if time.monotonic() > deadline:
                return Lost(f"the judge took longer than {self._limits.stage_timeout_s:g} s", timed_out=True)
        if self._client in ready:
            raise EOFError
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            ending = os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT)
            assert ending is not None
            how = (
                f"exit status {ending.si_status}"
                if ending.si_code == os.CLD_EXITED
                else signal_name(ending.si_status)
            )
            return Lost(f"the process ended with {how}", self._watch.step)

    def end(self) -> None:
        kill_tree(self._pid)
        os.kill(self._pid, signal.SIGKILL)  # it may not have made its group yet
        os.waitpid(self._pid, 0)
        self._connection.close()


def _preload(target: Target, limits: Limits) -> None:
    """Work done here is done once. What fails here, the first task meets again and reports."""
    compiler = ["torch._inductor.compile_fx"] if limits.torch_compile else []
    for module in (*_JUDGE, *compiler, f"gpu_runner.targets.{target}.backend"):
        with contextlib.suppress(ImportError):
            import_module(module)
    for module, function in _SELF_HASHES if compiler else ():
        with contextlib.suppress(ImportError, AttributeError):  # they are private, and may move
            getattr(import_module(module), function)()
    gc.freeze()


def main() -> None:
    client = Connection(int(sys.argv[1]))
    target, limits = client.recv()
    _preload(target, limits)
    children = [Child(target, limits, client, Watch())]
    try:
        while True:
            children[0].give(client.recv())
            children.append(Child(target, limits, client, children[0].successor))
            client.send(children[0].answer())
            children.pop(0).end()
    finally:
        for child in children:
            child.end()


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        main()
    os._exit(0)
