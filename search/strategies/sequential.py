"""One kernel, revised again and again."""

from search.strategies.base import Candidate, Strategy, Width


def seeds(candidates: list[Candidate], count: int) -> list[Candidate]:
    """The latest revision that passed, even if an earlier one was faster."""
    return sorted(candidates, key=lambda each: (not each.pinned, -each.round_number, each.time_ms))[:1]


STRATEGY = Strategy(
    summary="One kernel is revised again and again: one idea and one branch a round.",
    seeds=seeds,
    width=lambda asked: Width(ideas=1, branches=1),
)
