"""Faster, same or slower, from calls that were timed in pairs."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

from gpu_runner.contracts import Comparison

CONFIDENCE = 0.99
MARGIN = 1.01  # a difference within 1% is "same": where a buffer or the code lies moves a time that much
_MATTERS = 1.04  # a difference past this should not be called "same" for want of pairs


def compare(against: str, kernel_ms: Sequence[float], other_ms: Sequence[float]) -> Comparison:
    """The median of the pairs' ratios, with the sign test's interval, which assumes nothing of the noise."""
    ratios = sorted(other / own for own, other in zip(kernel_ms, other_ms, strict=True))
    skipped = _outside_interval(len(ratios))
    low, high = ratios[skipped], ratios[-1 - skipped]
    outcome: Literal["faster", "same", "slower"] = (
        "faster" if low > MARGIN else "slower" if high < 1 / MARGIN else "same"
    )
    return Comparison(against=against, outcome=outcome, ratio=statistics.median(ratios), low=low, high=high)


def is_settled(comparison: Comparison) -> bool:
    """Whether more pairs would add little: the interval is narrow, in itself or beside the difference."""
    width = math.log(comparison.high / comparison.low)
    return width < 0.02 or width < min(0.1, abs(math.log(comparison.ratio)) / 3)


def is_undecided(comparison: Comparison) -> bool:
    """Whether it says "same" although its interval has room for a difference that matters."""
    return comparison.outcome == "same" and max(comparison.high, 1 / comparison.low) > _MATTERS


def _outside_interval(count: int) -> int:
    """How many of the lowest of `count` sorted values lie below the median's interval."""
    tail, skipped = 1, 0
    while (tail := tail + math.comb(count, skipped + 1)) / 2**count <= (1 - CONFIDENCE) / 2:
        skipped += 1
    return skipped
