"""Compiles kernels for a chip that need not be present."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from gpu_runner.build import Builder
from gpu_runner.contracts import Device, Signature, Target, Verdict, VerdictStatus
from gpu_runner.failures import KernelFailure
from gpu_runner.plan import PlanError, kernel_hash, parse_plan, resolve, variants

# The SM count of a well-known card, and the KiB of shared memory that a block may have.
_CHIPS = {
    75: (40, 64),
    80: (108, 163),
    86: (84, 99),
    89: (142, 99),
    90: (132, 227),
    100: (148, 227),
    120: (170, 99),
}


def nominal_device(arch: str) -> Device:
    match = re.fullmatch(r"sm_(\d+)[af]?", arch)
    if not match or int(match[1]) not in _CHIPS or (arch[-1] in "af" and int(match[1]) < 90):
        raise ValueError(
            f"unknown architecture {arch!r}; known: {', '.join(f'sm_{chip}' for chip in _CHIPS)}"
        )
    sm_count, shared_kib = _CHIPS[int(match[1])]
    return Device(
        target=Target.CUDA, name=arch, arch=arch, sm_count=sm_count, shared_bytes_per_block=shared_kib * 1024
    )


def compile_all(sources: Sequence[str], signature: Signature, device: Device) -> Iterator[Verdict]:
    """One report for each kernel, with its default tuning."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        yield from pool.map(lambda source: _compile(source, signature, device), sources)


def _compile(source: str, signature: Signature, device: Device) -> Verdict:
    try:
        plan = parse_plan(source)
        resolved = resolve(plan, signature, device, variants(plan, signature, device)[0])
        resources = Builder().build(source, resolved, device).resources
        message = f"compiles for {resolved.arch}"
        verdict = Verdict(
            status=VerdictStatus.OK, message=message, params=resolved.params, resources=resources
        )
    except PlanError as error:
        verdict = Verdict(status=VerdictStatus.INVALID, message=str(error))
    except KernelFailure as failure:
        verdict = Verdict(status=failure.status, message=failure.message)
    return verdict.model_copy(update={"kernel_hash": kernel_hash(source), "device": device.name})
