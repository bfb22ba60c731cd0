"""The time below which no kernel can go, by this device's measured ceilings."""

import torch

from gpu_runner.contracts import Floor, Precision, Signature
from gpu_runner.targets.backend import Backend


def find_floor(backend: Backend, signature: Signature, flops: int, precision: Precision) -> Floor:
    size_bytes = sum(buffer.size_bytes for buffer in signature.buffers)
    bytes_per_s = _bandwidth(backend)
    flops_per_s = backend.flops_per_s(precision) if flops else 0
    memory_s, arithmetic_s = size_bytes / bytes_per_s, flops / flops_per_s if flops else 0
    return Floor(
        time_ms=max(memory_s, arithmetic_s) * 1e3,
        bound="memory" if memory_s >= arithmetic_s else "arithmetic",
        size_bytes=size_bytes,
        flops=flops,
        bytes_per_s=bytes_per_s,
        flops_per_s=flops_per_s,
    )


def _bandwidth(backend: Backend) -> float:
    """The better of a copy, counting bytes read and written, and a plain read."""
    both = torch.ones(2, backend.probe_bytes // 4, device=backend.device)
    probes = (lambda: both[0].copy_(both[1]), both.sum)
    best_ms = min(backend.time_call("probe", tuple, probe, tuple) for probe in probes for _ in range(4))
    return both.nbytes / best_ms * 1e3
