"""The approved shapes, and which of them a call has. torch.compile traces all of `choose`."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.autograd import forward_ad

from . import cpu, cuda
from .manifest import LoadError, read_manifest
from .originals import examine

_FOLDER = Path(__file__).parent
MANIFEST = read_manifest(_FOLDER / "manifest.json")
ALL_SHAPES = tuple(range(len(MANIFEST.shapes)))
# The shapes are of one operator, so these two are the same for all.
ARGUMENTS = tuple(MANIFEST.shapes[0].arguments)
INPUTS = tuple(buffer.name for buffer in MANIFEST.shapes[0].inputs)
ORIGINALS = tuple(examine(shape) for shape in MANIFEST.shapes)
_OPERANDS = tuple((*shape.inputs, *shape.weights) for shape in MANIFEST.shapes)
_SIZES = tuple([tuple(buffer.shape) for buffer in operands] for operands in _OPERANDS)
_DTYPES = tuple([getattr(torch, buffer.dtype) for buffer in operands] for operands in _OPERANDS)


@cache
def program(index: int, ordinal: int) -> cpu.Program | cuda.Program:
    shape = MANIFEST.shapes[index]
    if MANIFEST.target == "cpu":
        return cpu.Program(_FOLDER / shape.binary, shape, MANIFEST.chip)
    return cuda.Program(_FOLDER / shape.binary, shape, MANIFEST.chip, ordinal)


def choose(indices: Sequence[int], tensors: Sequence[Any], given: Mapping[str, Any]) -> tuple[int, str]:
    """The shape among `indices` that serves this call, or else the cause why none does.

    `tensors` are the inputs, then the weights. `given` holds forward's arguments by name.
    """
    if not all(isinstance(each, torch.Tensor) and _dense(each) for each in tensors):
        return -1, "an input or weight is not a dense tensor"
    cause = "the shapes are not among those approved"
    for index in indices:
        if fits(index, tensors):
            cause = _mismatch(index, tensors, given)
            if not cause:
                return index, obstacle(index, tensors) or _context(tensors)
    return -1, cause


def fits(index: int, tensors: Sequence[torch.Tensor]) -> bool:
    sizes = _SIZES[index]
    return len(tensors) == len(sizes) and all(a.shape == b for a, b in zip(tensors, sizes, strict=True))


def obstacle(index: int, tensors: Sequence[torch.Tensor]) -> str:
    """Why the kernel cannot be given these tensors, whose shapes fit; empty if it can."""
    device = tensors[0].device
    for tensor, dtype, buffer in zip(tensors, _DTYPES[index], _OPERANDS[index], strict=True):
        if tensor.dtype != dtype:
            return f"the dtype of {buffer.name} is not {buffer.dtype}"
        if tensor.device != device or device.type != MANIFEST.target:
            return f"the tensors are not all on one {MANIFEST.target} device"
    cause: str = _load_failure(index, device.index or 0)
    return cause


def gradients_wanted(tensors: Sequence[torch.Tensor]) -> str:
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return "gradients are wanted; call it under torch.no_grad() if they are not"
    if forward_ad._current_level >= 0:  # under torch.vmap, a tensor cannot be asked for its tangent
        return "forward gradients are wanted"
    return ""


def _dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def _mismatch(index: int, tensors: Sequence[torch.Tensor], given: Mapping[str, Any]) -> str:
    for name, approved in ORIGINALS[index].constants.items():
        value = given.get(name, approved)
        if isinstance(value, torch.Tensor) or value != approved:
            return f"{name} is not {approved!r}"
    for tensor, buffer in zip(tensors, _OPERANDS[index], strict=True):
        if not tensor.is_contiguous():
            return f"the strides of {buffer.name} are not contiguous"
    return ""


def _context(tensors: Sequence[torch.Tensor]) -> str:
    if torch.is_autocast_enabled(MANIFEST.target):
        return "autocast is on, which changes the dtypes"
    return gradients_wanted(tensors)


_failures: dict[tuple[int, int], str] = {}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _load_failure(index: int, ordinal: int) -> str:
    if (index, ordinal) not in _failures:
        try:
            program(index, ordinal)
            _failures[index, ordinal] = ""
        except LoadError as error:
            _failures[index, ordinal] = str(error)
    return _failures[index, ordinal]
