"""Independent attempts: the baseline that shows what ideas and feedback are worth."""

from search.strategies.base import Candidate, Strategy, Width


def seeds(candidates: list[Candidate], count: int) -> list[Candidate]:
    """Only what the run started from, or what a person pinned."""
    starts = [each for each in candidates if each.pinned or each.round_number == 0]
    return sorted(starts, key=lambda each: not each.pinned)[:1]


STRATEGY = Strategy(
    summary="Independent attempts, with no ideas, no feedback and no repairs.",
    seeds=seeds,
    width=lambda asked: Width(ideas=0, branches=asked.kernels),
    feedback=False,
)
