"""Loads a cubin into torch's context and launches it, through the driver's own library."""

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path

from .manifest import Chip, Launch, LoadError, Shape, TensorMap

# Values from cuda.h.
_MULTIPROCESSOR_COUNT = 16
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_MAP_BYTES = _MAP_ALIGNMENT = 128
_MAP_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_MAP_L2_PROMOTION_128B = 2
_MAP_DTYPES = {
    "bool": 0,
    "uint8": 0,
    "int8": 0,
    "int16": 1,
    "int32": 3,
    "int64": 5,
    "float16": 6,
    "float32": 7,
    "float64": 8,
    "bfloat16": 9,
}


class DriverError(RuntimeError):
    pass


class Program:
    def __init__(self, binary: Path, shape: Shape, chip: Chip, ordinal: int) -> None:
        self._shape = shape
        self._context = c_void_p()
        try:
            device = c_int()
            _call("cuInit", 0)
            _call("cuDeviceGet", byref(device), ordinal)
            _check_chip(device, chip)
            _call("cuDevicePrimaryCtxRetain", byref(self._context), device)
            with self._in_context():
                self._functions = _load(binary, shape.launches)
        except (DriverError, OSError) as error:
            raise LoadError(f"the kernel cannot be loaded: {error}") from None

    def run(self, addresses: Mapping[str, int], stream: int) -> None:
        """Queues the launches. The driver copies their arguments, so nothing here need outlive the call."""
        pointers = {name: c_void_p(address) for name, address in addresses.items()}
        places = {name: ctypes.addressof(pointer) for name, pointer in pointers.items()}
        maps = self._shape.tensor_maps
        room = ctypes.create_string_buffer(_MAP_BYTES * len(maps) + _MAP_ALIGNMENT)
        first = ctypes.addressof(room) + -ctypes.addressof(room) % _MAP_ALIGNMENT
        with self._in_context():
            for at, (name, tensor_map) in enumerate(maps.items()):
                places[name] = first + at * _MAP_BYTES
                _encode(c_void_p(places[name]), tensor_map, pointers[tensor_map.buffer])
            for launch in self._shape.launches:
                arguments = (c_void_p * len(launch.args))(*[places[name] for name in launch.args])
                function = self._functions[launch.kernel]
                how = (
                    function,
                    *launch.grid,
                    *launch.block,
                    launch.shared_bytes,
                    c_void_p(stream),
                    arguments,
                )
                if launch.cooperative:
                    _call("cuLaunchCooperativeKernel", *how)
                else:
                    _call("cuLaunchKernel", *how, None)

    @contextmanager
    def _in_context(self) -> Iterator[None]:
        """The calling thread may have another device's context, or none yet."""
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent_v2", byref(c_void_p()))


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_driver(), function)(*arguments):
        text = c_char_p()
        _driver().cuGetErrorString(status, byref(text))
        raise DriverError(f"{function}: {text.value.decode() if text.value else f'error {status}'}")


def _check_chip(device: c_int, chip: Chip) -> None:
    text, units = ctypes.create_string_buffer(256), c_int()
    _call("cuDeviceGetName", text, len(text), device)
    _call("cuDeviceGetAttribute", byref(units), _MULTIPROCESSOR_COUNT, device)
    if (name := text.value.decode(), units.value) != (chip.name, chip.units):
        raise LoadError(
            f"the chip is {name} with {units.value} SMs, "
            f"and the kernel is approved for {chip.name} with {chip.units}"
        )


def _load(binary: Path, launches: Sequence[Launch]) -> dict[str, c_void_p]:
    module = c_void_p()
    _call("cuModuleLoadData", byref(module), binary.read_bytes())
    functions = {launch.kernel: c_void_p() for launch in launches}
    for name, function in functions.items():
        _call("cuModuleGetFunction", byref(function), module, name.encode())
        if shared_bytes := max(launch.shared_bytes for launch in launches if launch.kernel == name):
            _call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)
    return functions


def _encode(place: c_void_p, tensor_map: TensorMap, address: c_void_p) -> None:
    rank = len(tensor_map.dims)
    _call(
        "cuTensorMapEncodeTiled",
        place,
        _MAP_DTYPES[tensor_map.dtype],
        rank,
        address,
        (c_uint64 * rank)(*tensor_map.dims),
        (c_uint64 * rank)(*tensor_map.strides_bytes),
        (c_uint32 * rank)(*tensor_map.box),
        (c_uint32 * rank)(*[1] * rank),  # every element
        0,  # not interleaved
        _MAP_SWIZZLES[tensor_map.swizzle_bytes],
        _MAP_L2_PROMOTION_128B,
        0,  # what lies out of bounds reads as zero
    )
