"""Finds the axes that operands are contracted over, for the scaled-axis family."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from gpu_runner.contracts import SharedAxis
from gpu_runner.families import Family
from gpu_runner.judge.inputs import Cases
from gpu_runner.judge.norms import distance, size_of
from gpu_runner.judge.reference import Reference

_MOST_TRIALS = 24


def find_shared_axes(cases: Cases, reference: Reference) -> list[SharedAxis]:
    """Two operands share an axis if scaling them inversely along it leaves the answer alone."""

    def answer(axes: list[SharedAxis]) -> list[Tensor]:
        cases.shared_axes = axes
        return reference.in_class(cases.draw(Family.SCALED_AXIS, seed=1), reference.own_class)

    plain = answer([])
    found: list[SharedAxis] = []
    for pair in itertools.islice(_candidates(dict(cases.operands)), _MOST_TRIALS):
        taken = {name for other in found for name in (other.first, other.second)}
        if taken.isdisjoint((pair.first, pair.second)) and agree(answer([pair]), plain, 1e-2):
            found.append(pair)
    cases.shared_axes = found
    return found


def agree(ours: list[Tensor], theirs: list[Tensor], tolerance: float) -> bool:
    return all(
        a.shape == b.shape and distance(a, b).rms <= tolerance * size_of(b).rms
        for a, b in zip(ours, theirs, strict=True)
    )


def _candidates(operands: dict[str, torch.Size]) -> Iterator[SharedAxis]:
    for (first, left), (second, right) in itertools.combinations(operands.items(), 2):
        if first.startswith("draw "):
            for first_axis, second_axis in itertools.product(
                reversed(range(len(left))), reversed(range(len(right)))
            ):
                if left[first_axis] == right[second_axis] > 1:
                    yield SharedAxis(
                        first=first, first_axis=first_axis, second=second, second_axis=second_axis
                    )
