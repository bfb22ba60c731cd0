import random
from collections import Counter
from functools import partial

import pytest

from gpu_runner.comparison import compare, is_settled, is_undecided
from gpu_runner.judge.timing import in_spells


def compared(samples):
    return compare("other", samples["kernel"], samples["other"])


def spell(chance, slowdown, noise):
    """Samples as a confirmation does, from a clock with noise, drift and a long tail."""
    samples = {"kernel": [], "other": []}
    for turn in range(1, 201):
        drift = chance.uniform(0.8, 1.2)
        for times, base in zip(samples.values(), (1, slowdown), strict=True):
            times.append(
                base * drift * chance.lognormvariate(0, noise) * (3 if chance.random() < 0.05 else 1)
            )
        if turn % 20 == 0 and is_settled(compared(samples)):
            break
    return samples


@pytest.mark.parametrize("noise", [0.04, 0.12])
@pytest.mark.parametrize(("slowdown", "expected"), [(1, "same"), (1.05, "faster"), (1 / 1.05, "slower")])
def test_the_outcome_is_right_nineteen_times_in_twenty(slowdown, expected, noise):
    draw = partial(spell, random.Random(1), slowdown, noise)
    found = [in_spells(draw, lambda samples: is_undecided(compared(samples)), 60) for _ in range(40)]
    assert Counter(compared(samples).outcome for samples in found)[expected] >= 38


@pytest.mark.parametrize(("undecided", "spell_s", "spells"), [(False, 60, 1), (True, 60, 5), (True, 0, 1)])
def test_spells_end_with_a_decision_or_their_count_or_their_time(undecided, spell_s, spells):
    assert in_spells(lambda: {"kernel": [1]}, lambda _: undecided, spell_s) == {"kernel": [1] * spells}


def test_the_interval_is_the_sign_tests():
    comparison = compare("other", [1] * 20, range(1, 21))
    assert (comparison.low, comparison.ratio, comparison.high) == (4, 10.5, 17)
