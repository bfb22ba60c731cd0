"""The things that are timed against each other. Every call of each goes through the same steps."""

from abc import ABC, abstractmethod

from torch import Tensor

from gpu_runner.build import Build
from gpu_runner.contracts import Resources, VerdictStatus
from gpu_runner.failures import KernelFailure
from gpu_runner.isolation.client import Lost
from gpu_runner.judge.arena import Arena
from gpu_runner.judge.bench import Bench
from gpu_runner.judge.operators import Case


class Contender(ABC):
    def __init__(self, bench: Bench, name: str) -> None:
        self._bench = bench
        self.name = name

    def run(self, case: Case) -> float:
        """Makes one call with a cold cache, and returns its milliseconds."""
        return self._bench.backend.time_call(self.name, lambda: self._load(case), self._call, self._collect)

    @abstractmethod
    def _load(self, case: Case) -> None: ...

    @abstractmethod
    def _call(self) -> None: ...

    def _collect(self) -> None:  # noqa: B027 (most have nothing to do after a call)
        """Runs straight after the timed region."""


class Subject(Contender):
    """A contender that is not believed. `step` is what its crashes and hangs are blamed on."""

    resources: list[Resources] = []

    def __init__(self, bench: Bench, name: str, step: str, buffers: Arena) -> None:
        super().__init__(bench, name)
        self._step = step
        self._buffers = buffers

    def run(self, case: Case) -> float:
        self._bench.backend.synchronize()  # an error that is already on its way is not this one's
        with self._bench.watch.doing(self._step, self._timeout_s()):
            try:
                return super().run(case)
            except KernelFailure:
                raise
            except Exception as error:
                raise Lost(self._describe(error), self._step) from None

    def outputs(self, case: Case) -> list[Tensor]:
        """The last call's answer, once it is known that the call wrote nowhere else."""
        self._buffers.check_guards()
        self._buffers.check_inputs(case)
        return self._buffers.outputs()

    def _timeout_s(self) -> float:
        return self._bench.limits.call_timeout_s

    def _describe(self, error: Exception) -> str:
        return str(error).strip().partition("\n")[0].rpartition(" failed: ")[2]

    def _load(self, case: Case) -> None:
        self._buffers.load(case)


class Kernel(Subject):
    def __init__(self, bench: Bench, name: str, step: str, buffers: Arena, build: Build) -> None:
        super().__init__(bench, name, step, buffers)
        size_bytes = sum(buffer.size_bytes for buffer in build.resolved.workspace)
        if size_bytes > bench.backend.budget_bytes / 3:
            raise KernelFailure(
                VerdictStatus.INVALID, f"a workspace of {size_bytes / 2**30:.3g} GiB does not fit"
            )
        self._workspace = Arena(bench.backend, build.resolved.workspace)
        self._program = bench.backend.load(build, buffers, self._workspace)
        self.resources = self._program.resources

    def outputs(self, case: Case) -> list[Tensor]:
        self._workspace.check_guards()
        return super().outputs(case)

    def close(self) -> None:
        self._program.close()

    def _load(self, case: Case) -> None:
        super()._load(case)
        self._workspace.load(case)

    def _call(self) -> None:
        self._program.call()
