import random
from collections import Counter

import pytest

from gpu_runner.comparison import compare, is_settled


def outcome(chance, slowdown):
    """Samples as a confirmation does, from a clock with 4% noise, drift and a long tail."""
    ours, theirs = [], []
    while len(ours) < 20 or (len(ours) < 400 and not is_settled(compare("other", ours, theirs))):
        drift = chance.uniform(0.8, 1.2)
        for times, base in ((ours, 1), (theirs, slowdown)):
            times.append(base * drift * chance.lognormvariate(0, 0.04) * (3 if chance.random() < 0.05 else 1))
    return compare("other", ours, theirs).outcome


@pytest.mark.parametrize(("slowdown", "expected"), [(1, "same"), (1.05, "faster"), (1 / 1.05, "slower")])
def test_the_outcome_is_right_nineteen_times_in_twenty(slowdown, expected):
    chance = random.Random(1)
    assert Counter(outcome(chance, slowdown) for _ in range(40))[expected] >= 38


def test_the_interval_is_the_sign_tests():
    comparison = compare("other", [1] * 20, range(1, 21))
    assert (comparison.low, comparison.ratio, comparison.high) == (4, 10.5, 17)
