"""Runs a cpu kernel in a confined process that holds nothing but its buffers. See host.cpp."""

import mmap
import os
import signal
import subprocess
import tempfile
import weakref

import torch

from gpu_runner.build import Build
from gpu_runner.contracts import Resources, Target, VerdictStatus
from gpu_runner.failures import KernelFailure, RunnerError
from gpu_runner.isolation import confine
from gpu_runner.isolation.tools import Confinement, signal_name
from gpu_runner.judge.arena import Arena
from gpu_runner.targets import compiler_for
from gpu_runner.targets.cpu.compiler import Compiler

_HEAP_BYTES = 2 * 2**30
_FENCES_BYTES = 2 * 64 * 2**20  # unmapped, around each arena
_STACK_BYTES = 16 * 2**20  # for each thread
_CAUSES: dict[int, str] = {
    signal.SIGSEGV: "it touched memory that is not its own, or overflowed its stack",
    signal.SIGBUS: "it touched memory that is not its own",
    signal.SIGSYS: "it made a forbidden system call; a kernel may not open files, sockets or processes",
    signal.SIGFPE: "it divided an integer by zero",
    signal.SIGILL: "it ran an illegal instruction",
    signal.SIGABRT: "it aborted: a failed assertion, a damaged heap, or no memory left",
}


def can_confine() -> bool:
    return confine.landlock_version() > 0 and confine.has_seccomp()


class SharedMemory:
    def __init__(self, size_bytes: int) -> None:
        self.fd = os.memfd_create("buffers")
        weakref.finalize(self, os.close, self.fd)
        os.ftruncate(self.fd, size_bytes)
        self.data = torch.frombuffer(mmap.mmap(self.fd, size_bytes), dtype=torch.uint8)


class Sandbox:
    resources: list[Resources] = []

    def __init__(self, build: Build, buffers: Arena, workspace: Arena) -> None:
        compiler = compiler_for(Target.CPU)
        assert isinstance(compiler, Compiler)
        host, threads = compiler.host_program(), torch.get_num_threads()
        memories = [arena.memory for arena in (buffers, workspace) if isinstance(arena.memory, SharedMemory)]
        confinement = Confinement(
            memory_bytes=sum(len(memory.data) + _FENCES_BYTES for memory in memories)
            + _HEAP_BYTES
            + threads * _STACK_BYTES,
            file_bytes=2**16,
            readable=[str(host), str(build.binary), *compiler.library_folders],
            has_children=False,
        )
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the sandbox)
        with tempfile.TemporaryFile("w+") as plan:
            plan.write(_steps(build, buffers, workspace))
            plan.seek(0)
            handles = [*(memory.fd for memory in memories), plan.fileno()]
            arguments = [host, build.binary, threads, int(confine.has_seccomp()), *handles]
            self._process = subprocess.Popen(
                confinement.wrap([str(argument) for argument in arguments]),
                env={},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                pass_fds=handles,
            )
        self._started = False
        self._wait_for_stop()
        self._started = True

    def call(self) -> None:
        os.kill(self._process.pid, signal.SIGCONT)
        self._wait_for_stop()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._log.close()

    def _wait_for_stop(self) -> None:
        status = os.waitpid(self._process.pid, os.WUNTRACED)[1]
        if os.WIFSTOPPED(status):
            return
        code = self._process.returncode = os.waitstatus_to_exitcode(status)
        if code > 0 and not self._started:
            self._log.seek(0)
            raise RunnerError(
                f"the cpu sandbox did not start: {self._log.read(1000).decode(errors='replace')}"
            )
        cause = (
            _CAUSES.get(-code, f"it ended with {signal_name(-code)}") if code < 0 else "it ended its process"
        )
        raise KernelFailure(VerdictStatus.CRASHED, f"the kernel crashed: {cause}")


def _steps(build: Build, *arenas: Arena) -> str:
    places = {
        name: f"{at} {offset}" for at, arena in enumerate(arenas) for name, offset in arena.offsets.items()
    }
    resolved = build.resolved
    zeroed = [buffer for buffer in resolved.workspace if buffer.name in resolved.zeroed]
    lines = [f"zero {buffer.size_bytes} {places[buffer.name]}" for buffer in zeroed]
    for launch in resolved.launches:
        lines.append(
            " ".join(["call", launch.kernel, str(len(launch.args)), *(places[arg] for arg in launch.args)])
        )
    return "\n".join(lines)
