"""Says where and how an answer is wrong, in words that a model or a person can act on."""

import math

import numpy
import torch
from torch import Tensor

from gpu_runner.families import Family
from gpu_runner.judge.accuracy import Finding, Standard
from gpu_runner.judge.norms import as_numbers, chunks

_NEAR_MISS = 1e-2
_HINTS = {
    Family.NEGATIVE: "A maximum must start from minus infinity, not from zero.",
    Family.OPPOSED: "A maximum must start from minus infinity, not from zero.",
    Family.NEAR_ONE: "A product need not vanish: every factor counts.",
    Family.OFFSET: "Large equal parts must cancel before rounding: subtract the mean or the maximum first.",
    Family.LARGE: "Look for overflow, as in exp without subtracting the maximum.",
    Family.SMALL: "Look for a missing or different epsilon, or for underflow.",
    Family.SCALED_AXIS: "Operands that are scaled into a narrower format lose their small terms.",
    Family.HUGE: "Intermediate values overflow where PyTorch's do not.",
}


def explain(standard: Standard, finding: Finding, names: list[str], outputs: list[Tensor]) -> str:
    miss, family = finding.miss, standard.family
    assert miss is not None
    name, actual, expected = names[miss.output], outputs[miss.output], standard.truth[miss.output]
    if miss.wrong is not None:
        count, first = int(miss.wrong.sum()), int(miss.wrong.reshape(-1).byte().argmax())
        actual, worst = as_numbers(actual), first
    else:
        count, first, worst = _outliers(actual, expected, miss.limit.max if miss.limit else math.inf)
    got, wanted = actual.reshape(-1)[worst].item(), expected.reshape(-1)[worst].item()
    place = _place(name, actual, worst)
    sentences = [
        f"on the {family} input family ({family.description}), {place} is {got:.9g}, expected {wanted:.9g}."
    ]
    if count:
        sentences.append(
            f"{count} of {actual.numel()} elements are off, the first at {_place(name, actual, first)}."
        )
    error = finding.error
    if error.rms_error is not None and error.max_error is not None and error.rms_limit and error.max_limit:
        sentences.append(
            f"Relative error: RMS {error.rms_error:.2g} (limit {error.rms_limit:.2g}), "
            f"maximum {error.max_error:.2g} (limit {error.max_limit:.2g})."
        )
        if error.rms_error < _NEAR_MISS and (not count or count > actual.numel() / 100):
            sentences.append(
                "So small and even an error is rounding: a narrower format, a rough approximation, "
                "or a very long sum in plain order, which needs more accumulators."
            )
    if math.isnan(got) and family is Family.AS_WRITTEN:
        sentences.append(
            "Outputs and workspace start as NaN, so it may never be written, or be read too early."
        )
    return " ".join([*sentences, _HINTS.get(family, "")]).strip()


def _outliers(actual: Tensor, expected: Tensor, limit: float) -> tuple[int, int, int]:
    """How many elements are past the limit or not finite, the first of them, and the worst of all."""
    count, first, worst, largest, offset = 0, 0, 0, -1.0, 0
    for got, wanted in chunks(actual, expected):
        gap = (wanted.double() - got).abs_().nan_to_num_(math.inf, math.inf).masked_fill_(wanted == got, 0)
        outside = gap.isinf() | (gap > limit)
        if not count:
            first = offset + int(outside.to(torch.uint8).argmax())
        count += int(outside.sum())
        if float(gap.max()) > largest:
            largest, worst = float(gap.max()), offset + int(gap.argmax())
        offset += len(gap)
    return count, first, worst


def _place(name: str, tensor: Tensor, flat: int) -> str:
    return f"{name}{[int(at) for at in numpy.unravel_index(flat, tensor.shape)]}" if tensor.dim() else name
