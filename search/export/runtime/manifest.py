"""What manifest.json holds: each approved shape, with its launch plan as plain numbers."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class LoadError(RuntimeError):
    """The kernel cannot run on this device."""


@dataclass(frozen=True)
class Chip:
    name: str
    units: int  # multiprocessors or threads, which the kernel knows as SM_COUNT
    features: list[str]  # a CPU's instruction sets


@dataclass(frozen=True)
class Buffer:
    name: str
    dtype: str
    shape: list[int]
    path: str = ""  # a weight's attribute path in the model
    zero: bool = False  # a workspace that each call clears


@dataclass(frozen=True)
class TensorMap:
    buffer: str
    dtype: str
    dims: list[int]
    strides_bytes: list[int]
    box: list[int]
    swizzle_bytes: int


@dataclass(frozen=True)
class Launch:
    kernel: str
    args: list[str]
    grid: list[int]
    block: list[int]
    shared_bytes: int
    cooperative: bool


@dataclass(frozen=True)
class Shape:
    binary: str  # a file in the package
    module: str  # the original operator, with these sizes set
    arguments: list[str]  # forward's, in order
    scalars: dict[str, int | float]  # compiled into the kernel
    inputs: list[Buffer]
    weights: list[Buffer]
    outputs: list[Buffer]
    workspace: list[Buffer]
    tensor_maps: dict[str, TensorMap]
    launches: list[Launch]


@dataclass(frozen=True)
class Manifest:
    name: str
    kernel_hash: str
    target: str
    chip: Chip
    alignment_bytes: int
    shapes: list[Shape]
    version: int = 1


def read_manifest(path: Path) -> Manifest:
    data = json.loads(path.read_text(encoding="utf-8"))
    return Manifest(**data | {"chip": Chip(**data["chip"]), "shapes": [*map(_shape, data["shapes"])]})


def _shape(data: dict[str, Any]) -> Shape:
    for role in ("inputs", "weights", "outputs", "workspace"):
        data[role] = [Buffer(**buffer) for buffer in data[role]]
    data["tensor_maps"] = {name: TensorMap(**each) for name, each in data["tensor_maps"].items()}
    data["launches"] = [Launch(**launch) for launch in data["launches"]]
    return Shape(**data)
