"""A package's code and binaries, from plain data. Neither the kernel nor the operator is run."""

import json
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from gpu_runner.build import Build, Builder, BuildError
from gpu_runner.contracts import Buffer, Device, Role, Signature, Target
from gpu_runner.failures import RunnerError
from gpu_runner.operator_source import apply_overrides
from gpu_runner.plan import PlanError, Resolved, kernel_hash, parse_plan, resolve
from search.errors import Conflict
from search.export.runtime import cpu, manifest

_RUNTIME = Path(__file__).parent / "runtime"
_BINARY_SUFFIXES = {Target.CUDA: ".cubin", Target.CPU: ".so"}
_ASSUMES_ALIGNMENT = re.compile(
    r"assume_aligned|\baligned\s*\([^)]*:|align(?:ed|as)\s*\(\s*(?:128|256)|intptr_t"
)


@dataclass(frozen=True)
class Tuned:
    """The kernel on one set of sizes."""

    overrides: dict[str, str]
    signature: Signature
    params: dict[str, int]


def package_files(
    name: str, operator: str, kernel: str, device: Device, tunings: Sequence[Tuned]
) -> dict[str, bytes]:
    """`operator` and `kernel` are sources. The first of `tunings` gives ModelNew its class."""
    chip = manifest.Chip(device.name, device.sm_count, device.features)
    _check(device, chip, tunings)
    with ThreadPoolExecutor(4) as pool:
        builds = list(pool.map(lambda tuned: _build(kernel, device, tuned), tunings))

    files = {path.name: path.read_bytes() for path in _RUNTIME.glob("*.py")}
    files["__init__.py"] = files.pop("public.py")
    files[f"kernel{device.target.suffix}"] = kernel.encode()
    shapes = []
    for index, (tuned, build) in enumerate(zip(tunings, builds, strict=True)):
        shape = _shape(index, tuned.signature, build.resolved, device.target)
        files[shape.binary] = build.binary.read_bytes()
        files[f"{shape.module}.py"] = apply_overrides(operator, tuned.overrides).encode()
        shapes.append(shape)
    whole = manifest.Manifest(
        name, kernel_hash(kernel), device.target, chip, _alignment_bytes(kernel, device), shapes
    )
    return files | {"manifest.json": json.dumps(asdict(whole), indent=1).encode()}


def _check(device: Device, chip: manifest.Chip, tunings: Sequence[Tuned]) -> None:
    if len({_interface(tuned.signature) for tuned in tunings}) > 1:
        raise Conflict(
            "the approved shapes differ in their arguments or outputs, so one package cannot hold them"
        )
    if device.target is Target.CPU:
        try:
            cpu.check_chip(chip)
        except manifest.LoadError as error:
            raise Conflict(f"a cpu kernel is built for the host that exports it, and here {error}") from None


def _interface(signature: Signature) -> tuple[tuple[str, ...], ...]:
    outputs = tuple(buffer.name for buffer in signature.of(Role.OUTPUT))
    return tuple(signature.arguments), tuple(signature.scalars), outputs


def _build(kernel: str, device: Device, tuned: Tuned) -> Build:
    try:
        return Builder().build(
            kernel, resolve(parse_plan(kernel), tuned.signature, device, tuned.params), device
        )
    except (BuildError, PlanError, RunnerError) as error:
        raise Conflict(f"the kernel cannot be built on this host: {error}") from None


def _alignment_bytes(kernel: str, device: Device) -> int:
    """Kernels are promised 256 bytes. torch's CPU tensors have 64, which is all that a vector needs, and a
    copy would cost most of the gain; so they are copied only for a source that speaks of alignment."""
    return 64 if device.target is Target.CPU and not _ASSUMES_ALIGNMENT.search(kernel) else 256


def _shape(index: int, signature: Signature, resolved: Resolved, target: Target) -> manifest.Shape:
    def buffers(found: list[Buffer]) -> list[manifest.Buffer]:
        return [
            manifest.Buffer(each.name, each.dtype, each.shape, each.path, each.name in resolved.zeroed)
            for each in found
        ]

    return manifest.Shape(
        binary=f"binaries/shape_{index}{_BINARY_SUFFIXES[target]}",
        module=f"original_{index}",
        arguments=signature.arguments,
        scalars=signature.scalars,
        inputs=buffers(signature.of(Role.INPUT)),
        weights=buffers(signature.of(Role.WEIGHT)),
        outputs=buffers(signature.of(Role.OUTPUT)),
        workspace=buffers(resolved.workspace),
        tensor_maps={
            name: manifest.TensorMap(**each.model_dump()) for name, each in resolved.tensor_maps.items()
        },
        launches=[manifest.Launch(**launch.model_dump(mode="json")) for launch in resolved.launches],
    )
