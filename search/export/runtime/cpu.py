"""Calls a cpu kernel's shared library."""

import ctypes
import os
import platform
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path

from .manifest import Chip, LoadError, Shape

_IMPORTED_BY = os.getpid()
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


def check_chip(chip: Chip) -> None:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().partition("\n\n")[0].splitlines() if info.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    name = fields.get("model name") or platform.machine()
    if name != chip.name:
        raise LoadError(f"the chip is {name}, and the kernel is approved for {chip.name}")
    if missing := set(chip.features) - set((fields.get("flags") or fields.get("Features", "")).split()):
        raise LoadError(f"the chip lacks {', '.join(sorted(missing))}, for which the kernel is built")


class Program:
    def __init__(self, binary: Path, shape: Shape, chip: Chip) -> None:
        check_chip(chip)
        try:
            self._library = ctypes.CDLL(str(binary))
        except OSError as error:
            raise LoadError(f"the kernel cannot be loaded: {error}") from None
        self._calls = [(self._library[launch.kernel], launch.args) for launch in shape.launches]
        self._threads = chip.units
        self._threaded = hasattr(self._library, "omp_set_num_threads")
        if self._threaded and (allowed := self._allowed_threads()) < self._threads:
            raise LoadError(f"the kernel needs {self._threads} threads, and OpenMP is limited to {allowed}")

    def run(self, addresses: Mapping[str, int]) -> None:
        if not self._threaded:
            self._call(addresses)
        elif threading.get_native_id() == os.getpid() and (stand_in := _stand_in(os.getpid())):
            call = stand_in.submit(self._call_with_threads, addresses)
            try:
                call.result()
            finally:
                wait([call])  # Ctrl-C must not free the buffers under the kernel
        else:
            self._call_with_threads(addresses)

    def _allowed_threads(self) -> int:
        return int(self._library.omp_get_thread_limit()) if self._library.omp_get_max_active_levels() else 1

    def _call_with_threads(self, addresses: Mapping[str, int]) -> None:
        """A kernel may divide its work by SM_COUNT, so it gets just the threads that it was judged with."""
        threads, dynamic = self._library.omp_get_max_threads(), self._library.omp_get_dynamic()
        self._library.omp_set_num_threads(self._threads)
        self._library.omp_set_dynamic(0)
        try:
            self._call(addresses)
        finally:
            self._library.omp_set_num_threads(threads)
            self._library.omp_set_dynamic(dynamic)

    def _call(self, addresses: Mapping[str, int]) -> None:
        for function, names in self._calls:
            function(*[ctypes.c_void_p(addresses[name]) for name in names])


@cache
def _stand_in(pid: int) -> ThreadPoolExecutor | None:
    """A thread that calls kernels for the main one of a forked process, such as a DataLoader's worker.

    There, OpenMP would wait for ever for the team that the main thread had before the fork.
    """
    stat = Path("/proc/self/stat")
    flags = int(stat.read_bytes().rpartition(b")")[2].split()[6]) if stat.exists() else 0
    return ThreadPoolExecutor(1) if pid != _IMPORTED_BY or flags & _FORKED_WITHOUT_EXEC else None
