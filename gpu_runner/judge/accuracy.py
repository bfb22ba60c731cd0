"""The accuracy rule. It has no fixed tolerance: limits come from how the operator reacts to rounding."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gpu_runner.contracts import FamilyError, Precision
from gpu_runner.families import Family
from gpu_runner.judge.norms import Norms, all_finite, as_numbers, distance, size_of
from gpu_runner.judge.operators import Case
from gpu_runner.judge.reference import Reference

JITTER, JITTER_DRAWS, JITTER_FACTOR = 2.0**-20, 4, 16
CLASS_FACTOR = 4
SMALLEST_NORMAL = 2.0**-126
INTEGER_DRAWS = 8
INTEGER_JITTER = {
    Precision.FP32: 2.0**-16,
    Precision.TF32: 2.0**-9,
    Precision.FP16: 2.0**-9,
    Precision.BF16: 2.0**-6,
}


@dataclass(frozen=True)
class Miss:
    """Where an answer breaks the rule: an output, and its limit, or the integers that are wrong."""

    output: int
    limit: Norms | None = None
    wrong: Tensor | None = None


@dataclass(frozen=True)
class Finding:
    error: FamilyError
    miss: Miss | None = None
    excused: bool = False  # PyTorch in this class has no finite answer here, so none is asked of the kernel


class Standard:
    """Judges answers for one case. A reference is computed only if an answer needs the room that it gives."""

    def __init__(self, reference: Reference, family: Family, case: Case) -> None:
        self._reference = reference
        self._case = case
        self._jitter_errors: list[list[Norms]] = []
        self.family = family

    @cached_property
    def truth(self) -> list[Tensor]:
        return self._reference.exact(self._case)

    @cached_property
    def sizes(self) -> list[Norms]:
        if not self._infinities:
            return self._whole_sizes
        return [size_of(output) for output in self._comparable(self.truth)]

    @cached_property
    def _whole_sizes(self) -> list[Norms]:
        return [size_of(output) for output in self.truth]

    def is_finite(self, outputs: list[Tensor]) -> bool:
        """But for the infinities that the operator means."""
        return all_finite(self._comparable(outputs))

    @cached_property
    def _infinities(self) -> dict[int, Tensor]:
        """On its own inputs an infinite answer is meant, as under a mask. On others it is an overflow."""
        if self.family is not Family.AS_WRITTEN:
            return {}
        return {at: self.truth[at].isinf() for at, size in enumerate(self._whole_sizes) if not size.finite}

    def _comparable(self, outputs: list[Tensor]) -> list[Tensor]:
        """Where an infinity is meant, 0 if the answer has it too, and NaN if not."""
        outputs = list(outputs)
        for at, meant in self._infinities.items():
            matched = meant & (outputs[at] == self.truth[at])
            outputs[at] = outputs[at].masked_fill(meant, math.nan).masked_fill_(matched, 0)
        return outputs

    def errors(self, outputs: list[Tensor], skip_non_finite: bool = False) -> list[Norms]:
        """Zero for integer outputs, which have a rule of their own."""
        return [
            distance(output, truth, skip_non_finite) if truth.is_floating_point() else Norms(0, 0)
            for output, truth in zip(self._comparable(outputs), self._comparable(self.truth), strict=True)
        ]

    def judge(
        self, outputs: list[Tensor], classes: list[Precision], whole: bool = False
    ) -> dict[Precision, Finding]:
        """With `whole`, the first class's limit is worked out in full even if the answer is far inside it."""
        if self.family is Family.HUGE:
            broken = next((at for at, output in enumerate(outputs) if not all_finite([output])), None)
            miss = None if broken is None else Miss(broken)
            return {precision: self._finding(precision, miss) for precision in classes}
        errors = self.errors(outputs)
        return {each: self._judge(outputs, errors, each, whole and each is classes[0]) for each in classes}

    def _judge(
        self, outputs: list[Tensor], errors: list[Norms], precision: Precision, whole: bool
    ) -> Finding:
        limits = [Norms(0, 0)] * len(errors)
        for room in self._room(precision):
            limits = [limit.at_least(more) for limit, more in zip(limits, room, strict=True)]
            settled = all(map(Norms.within, errors, limits)) or not all(error.finite for error in errors)
            if settled and not whole:
                break
        worst = max(range(len(errors)), key=lambda at: _share(errors[at], limits[at]))
        error, limit, size = errors[worst], limits[worst], self.sizes[worst]
        miss = self._wrong_integers(outputs, precision) if error.within(limit) else Miss(worst, limit)
        if not self.truth[worst].is_floating_point():
            return self._finding(precision, miss)
        return self._finding(
            precision,
            miss,
            rms_error=_relative(error.rms, size.rms),
            rms_limit=_relative(limit.rms, size.rms),
            max_error=_relative(error.max, size.max),
            max_limit=_relative(limit.max, size.max),
        )

    def _finding(self, precision: Precision, miss: Miss | None, **figures: float | None) -> Finding:
        own = self._in_class(precision) if miss else None
        if own is not None and not (self.is_finite(own) and self.is_finite(self.truth)):
            return Finding(FamilyError(family=self.family, passed=True), excused=True)
        return Finding(FamilyError(family=self.family, passed=not miss, **figures), miss)

    def _room(self, precision: Precision) -> Iterator[list[Norms]]:
        """The terms of the limit, cheapest first. The limit is the largest."""
        least = Norms(SMALLEST_NORMAL, SMALLEST_NORMAL)
        yield [size.times(JITTER).at_least(least).times(JITTER_FACTOR) for size in self.sizes]
        if precision is not Precision.FP32 and (own := self._in_class(precision)):
            errors = self.errors(own, skip_non_finite=True)
            del own
            yield [error.times(CLASS_FACTOR) for error in errors]
        if precision is Precision.TF32:
            errors = self.errors(self._reference.rounded_to_tf32(self._case), skip_non_finite=True)
            yield [error.times(CLASS_FACTOR) for error in errors]
        for draw in range(JITTER_DRAWS):
            if draw == len(self._jitter_errors):
                self._jitter_errors.append(self.errors(self._reference.jittered(self._case, JITTER), True))
            yield [error.times(JITTER_FACTOR) for error in self._jitter_errors[draw]]

    def _in_class(self, precision: Precision) -> list[Tensor] | None:
        try:
            return self._reference.in_class(self._case, precision)
        except (RuntimeError, NotImplementedError) as error:
            if precision is self._reference.own_class or isinstance(error, torch.OutOfMemoryError):
                raise
            return None  # PyTorch cannot run the operator in this class, which then gives no extra room

    def _wrong_integers(self, outputs: list[Tensor], precision: Precision) -> Miss | None:
        """An integer must be right wherever jittered references all agree on it."""
        wrong = {
            at: as_numbers(output) != truth
            for at, (output, truth) in enumerate(zip(outputs, self.truth, strict=True))
            if not truth.is_floating_point()
        }
        for _ in range(INTEGER_DRAWS):
            if not any(mask.any() for mask in wrong.values()):
                break
            jittered = self._reference.jittered(self._case, INTEGER_JITTER[precision])
            for at, mask in wrong.items():
                mask &= jittered[at] == self.truth[at]
        return next((Miss(at, wrong=mask) for at, mask in wrong.items() if mask.any()), None)


def _share(error: Norms, limit: Norms) -> float:
    return max(error.rms / limit.rms, error.max / limit.max) if error.finite and limit.finite else math.inf


def _relative(value: float, size: float) -> float | None:
    ratio = value / (size or 1)
    return ratio if math.isfinite(ratio) else None
