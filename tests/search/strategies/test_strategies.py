import random

import pytest

from search.strategies import STRATEGIES, Candidate, Width

branching = STRATEGIES["branching"].seeds


def ids(candidates):
    return [each.id for each in candidates]


@pytest.mark.parametrize("strategy", STRATEGIES.values(), ids=STRATEGIES)
def test_every_strategy_picks_distinct_candidates_and_honours_a_pin(strategy):
    draw = random.Random(0)
    assert strategy.seeds([], 3) == []
    assert 1 <= strategy.width(Width(4, 2)).kernels <= 8
    for _ in range(200):
        size, count = draw.randint(1, 12), draw.randint(1, 4)
        pinned = draw.randrange(2 * size)
        pool = [
            Candidate(at, 1 + at, draw.randint(0, 3), draw.randint(0, 5), draw.choice("ab"), at == pinned)
            for at in range(size)
        ]
        seeds = strategy.seeds(pool, count)
        assert len(set(seeds)) == len(seeds) <= count and set(seeds) <= set(pool)
        assert pinned >= size or pinned in ids(seeds)


def test_branching_takes_one_kernel_of_each_idea():
    pool = [Candidate(1, 1.0, 1, 1), Candidate(2, 1.1, 1, 1), Candidate(3, 1.2, 1, 2)]

    assert ids(branching(pool, 2)) == [1, 3]


def test_branching_leaves_room_for_a_slower_kernel_of_a_new_kind():
    tuned = [Candidate(at, 1 + at / 10, 2, at, "memory") for at in (1, 2, 3)]

    assert ids(branching([*tuned, Candidate(4, 2.5, 2, 4, "precision")], 3)) == [1, 2, 4]
    assert ids(branching([*tuned, Candidate(4, 50, 2, 4, "precision")], 3)) == [1, 2, 3]
    assert ids(branching([*tuned, Candidate(4, 2.5, 1, 4, "precision")], 3)) == [1, 2, 3]
    assert ids(branching([*tuned, Candidate(4, 2.5, 2, 4, "precision")], 1)) == [1]
