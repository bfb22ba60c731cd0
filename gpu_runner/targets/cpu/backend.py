"""Times calls on the host's processors."""

import contextlib
import ctypes
import platform
import re
from functools import cached_property
from pathlib import Path
from threading import get_native_id
from time import perf_counter, sleep

import psutil
import torch

from gpu_runner.build import Build
from gpu_runner.contracts import Device, Environment, Precision, Target
from gpu_runner.judge.arena import Arena
from gpu_runner.limits import Limits
from gpu_runner.targets.backend import Action
from gpu_runner.targets.cpu.sandbox import Sandbox, SharedMemory, can_confine

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_IDLE_POLL_S, _IDLE_POLLS = 0.001, 200
_FEATURES = ("sse4_2", "avx", "avx2", "fma", "f16c", "avx512f", "avx512_bf16", "amx_tile", "asimd", "sve")


class Backend:
    device = torch.device("cpu")
    generator = torch.default_generator

    def __init__(self, limits: Limits) -> None:
        # A kernel is handed buffers whose pages exist. PyTorch would fault in a fresh output on every call,
        # which can double its time, unless malloc keeps what it frees.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
        self._cap_bytes = int(limits.memory_gib * 2**30)
        self._cache_bytes = _cache_bytes()
        self.probe_bytes = min(max(3 * self._cache_bytes // 2, 2**24), 2**28)
        self._filler = torch.empty(self.probe_bytes // 4, dtype=torch.int32)

    @cached_property
    def budget_bytes(self) -> int:
        return self._cap_bytes or min(psutil.virtual_memory().available, _container_bytes()) // 2

    def environment(self) -> Environment:
        info = Path("/proc/cpuinfo").read_text()
        model = re.search(r"model name\s*: (.*)", info)
        words = set(info.split())
        device = Device(
            target=Target.CPU,
            name=model[1].strip() if model else platform.machine(),
            arch=platform.machine(),
            sm_count=torch.get_num_threads(),
            memory_bytes=psutil.virtual_memory().total,
            cache_bytes=self._cache_bytes,
            features=[feature for feature in _FEATURES if feature in words],
        )
        return Environment(device=device, torch=str(torch.__version__), confined=can_confine())

    def allocate(self, size_bytes: int) -> SharedMemory:
        return SharedMemory(size_bytes)

    def load(self, build: Build, buffers: Arena, workspace: Arena) -> Sandbox:
        return Sandbox(build, buffers, workspace)

    def time_call(self, name: str, prepare: Action, call: Action, collect: Action) -> float:
        prepare()
        self._filler.add_(1)  # a plain fill could bypass the cache that it is meant to empty
        _wait_until_idle()
        start = perf_counter()
        call()
        time_ms = (perf_counter() - start) * 1e3
        collect()
        return time_ms

    def synchronize(self) -> None:
        """Work on the host is done when its call returns."""

    def enter_thread(self) -> None:
        """Every thread can use the host."""

    def flops_per_s(self, precision: Precision) -> float:
        # BLAS serves the product and oneDNN the convolution, and either may be far ahead on a given chip.
        matrix, image, weight = (
            torch.randn(768, 768),
            torch.randn(4, 128, 34, 34),
            torch.randn(128, 128, 3, 3),
        )
        image = image.contiguous(memory_format=torch.channels_last)
        return max(
            2 * 768**3 / _best_s(lambda: matrix @ matrix),
            2 * 4 * 32 * 32 * weight.numel() / _best_s(lambda: torch.conv2d(image, weight)),
        )


def _wait_until_idle() -> None:
    """torch's threads spin for milliseconds after their work, on cores that the next call will need."""
    others = [
        task / "stat" for task in Path("/proc/self/task").iterdir() if task.name != str(get_native_id())
    ]
    for _ in range(_IDLE_POLLS):
        with contextlib.suppress(OSError):  # a thread has ended
            if all(stat.read_text().rpartition(")")[2].split()[0] != "R" for stat in others):
                return
        sleep(_IDLE_POLL_S)


def _best_s(action: Action) -> float:
    times = []
    for _ in range(6):
        start = perf_counter()
        action()
        times.append(perf_counter() - start)
    return min(times)


def _cache_bytes() -> int:
    sizes = [
        path.read_text().strip() for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    ]
    return max((int(size[:-1]) * 1024 for size in sizes if size.endswith("K")), default=2**25)


def _container_bytes() -> int:
    with contextlib.suppress(OSError, ValueError):
        return int(Path("/sys/fs/cgroup/memory.max").read_text())
    return 2**62
