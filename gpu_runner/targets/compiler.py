"""What every target's compiler offers."""

import re
from pathlib import Path
from typing import Protocol

from gpu_runner.contracts import Record, Resources, VerdictStatus
from gpu_runner.failures import KernelFailure
from gpu_runner.isolation.tools import ToolRun
from gpu_runner.limits import Limits
from gpu_runner.plan import Resolved

_MAX_LOG_CHARS = 3000
# It comes before the errors, and for many functions would leave no room for them.
_PTXAS_REPORT = re.compile(r"^ptxas +(info +:|\.).*\n?|\0", re.MULTILINE)
_OUT_OF_MEMORY = re.compile(r"out of memory|memory exhausted|bad_alloc|allocation failure|MemoryError", re.I)


class BuildError(KernelFailure):
    """The kernel does not compile, or its binary breaks a rule."""


class Facts(Record):
    """What compiling a kernel shows about it."""

    resources: list[Resources] = []
    polling_kernels: list[str] = []  # the functions that wait in a loop on global memory
    uses_mbarriers: bool = False


class Compiler(Protocol):
    identity: str  # changes whenever the same source could give another binary

    def compile(self, source: str, resolved: Resolved, binary: Path, limits: Limits) -> Facts:
        """Writes `binary`, in an empty folder that it may use, or raises BuildError."""
        ...


def refuse(message: str) -> BuildError:
    return BuildError(VerdictStatus.INVALID, message)


def raise_on_failure(run: ToolRun, limits: Limits) -> None:
    if run.timed_out:
        raise BuildError(VerdictStatus.TIMEOUT, f"compiling took longer than {limits.compile_timeout_s:g} s")
    if run.exit_code == 0:
        return
    # Install paths are the host's business, and only lengthen a prompt.
    log = re.sub(r"(?<![\w)\]])/(?:[\w.+-]+/){2,}", "", run.output)
    log = _PTXAS_REPORT.sub("", log).strip()
    if _OUT_OF_MEMORY.search(log) or not log:
        log = (
            f"the compiler stopped, probably at its memory limit of {limits.compile_memory_gib:g} GiB\n{log}"
        )
    if len(log) > _MAX_LOG_CHARS:
        log = log[:_MAX_LOG_CHARS] + "\n… and more"
    raise BuildError(VerdictStatus.COMPILE_ERROR, log.strip())
