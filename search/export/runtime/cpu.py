"""Calls a cpu kernel's shared library."""

import ctypes
import platform
from collections.abc import Mapping
from pathlib import Path

from .manifest import Chip, LoadError, Shape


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

    def run(self, addresses: Mapping[str, int]) -> None:
        if not self._threaded:
            self._call(addresses)
            return
        # A kernel may size its scratch memory by SM_COUNT, so it gets the threads that it was judged with.
        before = self._library.omp_get_max_threads()
        self._library.omp_set_num_threads(self._threads)
        try:
            self._call(addresses)
        finally:
            self._library.omp_set_num_threads(before)

    def _call(self, addresses: Mapping[str, int]) -> None:
        for function, names in self._calls:
            function(*[ctypes.c_void_p(addresses[name]) for name in names])
