"""Times calls on the first visible GPU, with device events. It never changes the GPU's settings."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from time import perf_counter

import pycuda.driver as pycuda
import torch
from cuda.bindings import driver

from gpu_runner.build import Build
from gpu_runner.contracts import Device, Environment, Precision, Target
from gpu_runner.failures import RunnerError
from gpu_runner.judge.arena import Arena
from gpu_runner.judge.classes import Switches
from gpu_runner.judge.norms import size_of
from gpu_runner.limits import Limits
from gpu_runner.targets.backend import Action
from gpu_runner.targets.cuda.launcher import Launcher, checked, enter_primary_context

_CYCLES_PER_S = 2.5e9  # at least any GPU's clock
_LEAST_LEAD_S, _MOST_LEAD_S = 3e-4, 0.05
_CONTEXTS_BYTES = 2 * 2**30  # this process's and the next one's, with their libraries
# (dtype, TF32, products). Three products of split operands give fp32's accuracy on tensor cores, and fp16
# gives tf32's once its operands are scaled.
_UNITS = {
    Precision.FP32: [(torch.float32, False, 1), (torch.float32, True, 3), (torch.bfloat16, False, 3)],
    Precision.TF32: [(torch.float32, True, 1), (torch.float16, False, 1)],
    Precision.FP16: [(torch.float16, False, 1), (torch.bfloat16, False, 1)],
    Precision.BF16: [(torch.bfloat16, False, 1)],
}


@dataclass
class DeviceMemory:
    data: torch.Tensor


class Program:
    def __init__(self, build: Build, *arenas: Arena) -> None:
        pointers = {name: a.memory.data.data_ptr() + at for a in arenas for name, at in a.offsets.items()}
        launcher = Launcher(build.binary.read_bytes(), build.resolved, pointers)
        self._launcher = launcher
        self.resources = [
            entry.model_copy(update={"occupancy": launcher.occupancy.get(entry.kernel)})
            for entry in build.resources
        ]

    def call(self) -> None:
        self._launcher.launch()

    def close(self) -> None:
        """A module is small, and goes with the process."""


class Backend:
    device = torch.device("cuda", 0)
    probe_bytes = 2**29

    def __init__(self, limits: Limits) -> None:
        try:
            self._card = enter_primary_context()
            torch.cuda.init()
        except (pycuda.Error, RuntimeError, AssertionError) as error:
            raise RunnerError(
                f"the cuda target needs an NVIDIA GPU and a CUDA build of torch: {error}"
            ) from None
        self._context = checked(driver.cuCtxGetCurrent())
        self.generator = torch.cuda.default_generators[0]
        self._total_bytes: int = self._card.total_memory()
        self._cap_bytes = (
            min(int(limits.memory_gib * 2**30) or self._total_bytes, self._total_bytes) - _CONTEXTS_BYTES
        )
        torch.cuda.set_per_process_memory_fraction(max(self._cap_bytes, 2**29) / self._total_bytes)
        self._filler = torch.zeros(self._card.l2_cache_size, dtype=torch.int32, device=self.device)
        self._start, self._end = pycuda.Event(), pycuda.Event()
        self._host_s: dict[str, float] = {}
        # Each of torch's kernels is loaded on first use, which is better done before the task has come.
        size_of(torch.randn(8, device=self.device).exp_().mul_(2).isnan().any().float())

    @cached_property
    def budget_bytes(self) -> int:
        """Not read at the start, when the process before this one still holds its memory."""
        return min(int(pycuda.mem_get_info()[0]) - _CONTEXTS_BYTES // 2, self._cap_bytes)

    def environment(self) -> Environment:
        card = self._card
        device = Device(
            target=Target.CUDA,
            name=card.name(),
            arch="sm_{}{}".format(*card.compute_capability()),
            sm_count=card.multiprocessor_count,
            memory_bytes=self._total_bytes,
            cache_bytes=card.l2_cache_size,
            shared_bytes_per_block=card.max_shared_memory_per_block_optin,
            shared_bytes_per_sm=card.max_shared_memory_per_multiprocessor,
        )
        return Environment(
            device=device,
            torch=str(torch.__version__),
            cuda=str(torch.version.cuda),
            driver=_driver_version(),
        )

    def allocate(self, size_bytes: int) -> DeviceMemory:
        return DeviceMemory(torch.empty(size_bytes, dtype=torch.uint8, device=self.device))

    def load(self, build: Build, buffers: Arena, workspace: Arena) -> Program:
        return Program(build, buffers, workspace)

    def time_call(self, name: str, prepare: Action, call: Action, collect: Action) -> float:
        """The GPU first spins for as long as the host needs to queue the rest, so no launch gap is timed.

        The spin ends by itself, so a call that loads a module or waits for the GPU cannot deadlock on it.
        """
        driver.cuCtxResetPersistingL2Cache()  # lines that a kernel pinned would outlast the filler
        lead_s = min(_LEAST_LEAD_S + 1.5 * self._host_s.get(name, 0), _MOST_LEAD_S)
        torch.cuda._sleep(int(lead_s * _CYCLES_PER_S))
        began = perf_counter()
        prepare()
        self._filler.zero_()
        self._start.record()
        call()
        self._end.record()
        collect()
        # A first call loads its code, which says nothing about the next.
        self._host_s[name] = perf_counter() - began if name in self._host_s else _LEAST_LEAD_S
        self.synchronize()
        return float(self._end.time_since(self._start))

    def synchronize(self) -> None:
        try:
            pycuda.Context.synchronize()
        except pycuda.Error as error:  # as torch reports a fault on the device
            raise RuntimeError(str(error)) from None

    def enter_thread(self) -> None:
        checked(driver.cuCtxSetCurrent(self._context))

    def flops_per_s(self, precision: Precision) -> float:
        return max(self._product_rate(dtype, tf32) / products for dtype, tf32, products in _UNITS[precision])

    def _product_rate(self, dtype: torch.dtype, tf32: bool, size: int = 4096) -> float:
        left, right = torch.randn(2, size, size, dtype=dtype, device=self.device)
        with Switches(matmul_tf32=tf32).applied():
            times_ms = [self.time_call("probe", tuple, lambda: left @ right, tuple) for _ in range(6)]
        return 2 * size**3 / min(times_ms) * 1e3


def _driver_version() -> str:
    report = Path("/proc/driver/nvidia/version")
    found = re.search(r"\b\d{3,}\.\d+(\.\d+)?", report.read_text()) if report.exists() else None
    return found[0] if found else f"CUDA {pycuda.get_driver_version()}"
