"""Asks NVIDIA's driver about itself and its first visible GPU, with no torch, no PyCUDA and no context."""

import ctypes
import errno
import socket
import uuid
from dataclasses import dataclass

from gpu_runner.failures import RunnerError

_LIBRARY = "libcuda.so.1"


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    driver_cuda: tuple[int, int]  # the newest CUDA that the driver runs


def first_gpu() -> Gpu:
    """The one that a runner uses. Raises RunnerError if there is none."""
    try:
        driver = ctypes.CDLL(_LIBRARY)
    except OSError:
        raise RunnerError(f"there is no NVIDIA driver ({_LIBRARY} was not found)") from None
    version, device = ctypes.c_int(), ctypes.c_int()
    name, identity = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    _call(driver, "cuInit", 0)
    _call(driver, "cuDriverGetVersion", ctypes.byref(version))
    _call(driver, "cuDeviceGet", ctypes.byref(device), 0)
    _call(driver, "cuDeviceGetName", name, len(name), device)
    _call(driver, "cuDeviceGetUuid_v2", identity, device)  # a MIG instance has its own
    major, rest = divmod(version.value, 1000)
    return Gpu(name.value.decode(), str(uuid.UUID(bytes=identity.raw)), (major, rest // 10))


def claim(gpu: Gpu) -> socket.socket:
    """Keeps other runners off the GPU until the result is closed, or this process dies.

    An abstract socket's name is shared by all of a host's users, as no folder for a lock file is.
    """
    holder = socket.socket(socket.AF_UNIX)
    try:
        holder.bind(f"\0gpu-runner/{gpu.uuid}")
    except OSError as error:
        holder.close()
        if error.errno != errno.EADDRINUSE:
            raise
        raise RunnerError(
            f"another runner has this GPU ({gpu.name}, GPU-{gpu.uuid}), and two would spoil each other's "
            "timings. Give each its own with CUDA_VISIBLE_DEVICES"
        ) from None
    return holder


def _call(driver: ctypes.CDLL, function: str, *arguments: object) -> None:
    if status := getattr(driver, function)(*arguments):
        text = ctypes.c_char_p()
        driver.cuGetErrorString(status, ctypes.byref(text))
        raise RunnerError(
            f"the NVIDIA driver says: {(text.value or b'error').decode()} ({function}, {status})"
        )
