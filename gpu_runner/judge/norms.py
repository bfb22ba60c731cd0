"""Distances between large tensors, taken in chunks so that comparing needs little memory."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vector_norm


class Norms(NamedTuple):
    """Both are NaN or infinite if any element is."""

    rms: float
    max: float

    def times(self, factor: float) -> "Norms":
        return Norms(self.rms * factor, self.max * factor)

    def at_least(self, other: "Norms") -> "Norms":
        return Norms(max(self.rms, other.rms), max(self.max, other.max))

    def within(self, limit: "Norms") -> bool:
        return self.rms <= limit.rms and self.max <= limit.max

    @property
    def finite(self) -> bool:
        return math.isfinite(self.rms) and math.isfinite(self.max)


def chunks(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    size = 2**26 if tensors[0].is_cuda else 2**19
    return zip(*(tensor.reshape(-1).split(size) for tensor in tensors), strict=True)


def size_of(tensor: Tensor) -> Norms:
    return _norms((part.double() for (part,) in chunks(tensor)), tensor.numel())


def distance(values: Tensor, truth: Tensor, skip_non_finite: bool = False) -> Norms:
    differences = (expected.double() - as_numbers(actual) for actual, expected in chunks(values, truth))
    return _norms((d.nan_to_num_(0, 0, 0) if skip_non_finite else d for d in differences), truth.numel())


def all_finite(outputs: list[Tensor]) -> bool:
    return all(size_of(output).finite for output in outputs if output.is_floating_point())


def is_whole(tensor: Tensor) -> bool:
    return torch.equal(tensor, tensor.round())


def as_numbers(tensor: Tensor) -> Tensor:
    """Shows a bool's byte, so that one that is neither 0 nor 1 does not pass for true."""
    return tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor


def _norms(parts: Iterator[Tensor], count: int) -> Norms:
    if not count:
        return Norms(0, 0)
    pairs = torch.stack([vector_norm(part, order) for part in parts for order in (2, math.inf)]).tolist()
    rms = math.hypot(*pairs[::2]) / math.sqrt(count)
    return Norms(rms, math.nan if any(map(math.isnan, pairs)) else max(pairs[1::2]))
