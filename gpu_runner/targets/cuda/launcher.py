"""Loads a cubin into the current context and makes a plan's launches on the default stream. Free of torch."""

import ctypes
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pycuda.driver as pycuda
from cuda.bindings import driver

from gpu_runner.contracts import VerdictStatus
from gpu_runner.failures import KernelFailure
from gpu_runner.plan.resolve import Resolved, ResolvedLaunch, ResolvedTensorMap

_MAP_TYPES = {"bool": "UINT8", "int8": "UINT8", "int16": "UINT16"}
_ADVICE = {
    "OUT_OF_RESOURCES": "its block needs too many registers; use fewer threads or __launch_bounds__",
    "COOPERATIVE_LAUNCH_TOO_LARGE": "a cooperative grid must fit on the device at once; size it by SM_COUNT",
    "INVALID_VALUE": "check its shared memory",
    "INVALID_CLUSTER_SIZE": "a cluster has at most 8 blocks",
}


def checked(result: tuple[Any, ...]) -> Any:
    """Unpacks what a `cuda.bindings` call returns."""
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(result[0].name)
    return result[1] if len(result) > 1 else None


def enter_primary_context() -> Any:
    """Makes current the context that torch uses, and returns its PyCUDA device."""
    pycuda.init()
    device = pycuda.Device(0)
    device.retain_primary_context().push()
    return device


class Launcher:
    """PyCUDA launches. It has no cooperative launch, tensor maps or occupancy, so the bindings do those."""

    def __init__(self, cubin: bytes, resolved: Resolved, pointers: Mapping[str, int]) -> None:
        self._pointers = pointers
        self._zeroed = [b for b in resolved.workspace if b.name in resolved.zeroed and b.size_bytes]
        self._steps: list[tuple[str, Callable[[], object]]] = []
        self._arguments: list[object] = []  # the driver is handed their addresses
        self.occupancy: dict[str, float] = {}
        try:
            self._module = pycuda.module_from_buffer(cubin)
            self._twin = checked(driver.cuModuleLoadData(cubin))
            self._maps = {name: _encode(entry, pointers) for name, entry in resolved.tensor_maps.items()}
        except (pycuda.Error, RuntimeError) as error:
            raise KernelFailure(VerdictStatus.INVALID, f"the kernel cannot be loaded: {error}") from None
        for launch in resolved.launches:
            most_shared = max(
                other.shared_bytes for other in resolved.launches if other.kernel == launch.kernel
            )
            try:
                self._steps.append((launch.kernel, self._prepare(launch, most_shared)))
            except (pycuda.Error, RuntimeError) as error:
                raise _refused(launch.kernel, error) from None

    def launch(self) -> None:
        for buffer in self._zeroed:
            pycuda.memset_d8_async(self._pointers[buffer.name], 0, buffer.size_bytes)
        for kernel, step in self._steps:
            try:
                step()
            except (pycuda.Error, RuntimeError) as error:
                pycuda.Context.synchronize()  # raises if the true cause is that an earlier launch crashed
                raise _refused(kernel, error) from None

    def _prepare(self, launch: ResolvedLaunch, most_shared: int) -> Callable[[], object]:
        twin = checked(driver.cuModuleGetFunction(self._twin, launch.kernel.encode()))
        attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(driver.cuFuncSetAttribute(twin, attribute, most_shared))
        threads = math.prod(launch.block)
        blocks = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(twin, threads, launch.shared_bytes)[1]
        most_threads = pycuda.Device(0).max_threads_per_multiprocessor
        if blocks:
            self.occupancy[launch.kernel] = blocks * math.ceil(threads / 32) * 32 / most_threads
        if launch.cooperative or any(name in self._maps for name in launch.args):
            return self._through_bindings(twin, launch)
        function = self._module.get_function(launch.kernel)
        function.set_attribute(pycuda.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, most_shared)
        function.prepare("P" * len(launch.args))
        addresses = [self._pointers[name] for name in launch.args]
        return partial(
            function.prepared_call, launch.grid, launch.block, *addresses, shared_size=launch.shared_bytes
        )

    def _through_bindings(self, function: Any, launch: ResolvedLaunch) -> Callable[[], object]:
        values = {
            name: ctypes.c_void_p(self._pointers[name]) for name in launch.args if name not in self._maps
        }
        places = [ctypes.addressof(values[n]) if n in values else self._maps[n].getPtr() for n in launch.args]
        table = (ctypes.c_void_p * max(len(places), 1))(*places)
        self._arguments += [values, table]
        shape = (function, *launch.grid, *launch.block, launch.shared_bytes, 0, ctypes.addressof(table))
        if launch.cooperative:
            return lambda: checked(driver.cuLaunchCooperativeKernel(*shape))
        return lambda: checked(driver.cuLaunchKernel(*shape, 0))


def _refused(kernel: str, error: Exception) -> KernelFailure:
    words = str(error).upper().replace(" ", "_").replace("ARGUMENT", "VALUE")
    words = words.replace("TOO_MANY_RESOURCES", "OUT_OF_RESOURCES").replace(
        "CLUSTER_MISCONF", "INVALID_CLUSTER_SIZE"
    )
    advice = next((f": {text}" for code, text in _ADVICE.items() if code in words), "")
    return KernelFailure(VerdictStatus.INVALID, f"{kernel} cannot be launched ({error}){advice}")


def _encode(entry: ResolvedTensorMap, pointers: Mapping[str, int]) -> Any:
    dtype = _MAP_TYPES.get(entry.dtype, entry.dtype.upper())
    swizzle = f"{entry.swizzle_bytes}B" if entry.swizzle_bytes else "NONE"
    return checked(
        driver.cuTensorMapEncodeTiled(
            getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{dtype}"),
            len(entry.dims),
            pointers[entry.buffer],
            [driver.cuuint64_t(size) for size in entry.dims],
            [driver.cuuint64_t(stride) for stride in entry.strides_bytes or [0]],
            [driver.cuuint32_t(size) for size in entry.box],
            [driver.cuuint32_t(1) for _ in entry.dims],
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
