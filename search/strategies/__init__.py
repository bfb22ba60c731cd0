"""Which kernels seed a round, and how wide it is: plain functions of plain data."""

from search.strategies import best_of_n, branching, sequential
from search.strategies.base import Candidate, Strategy, Width

STRATEGIES: dict[str, Strategy] = {
    "branching": branching.STRATEGY,
    "sequential": sequential.STRATEGY,
    "best-of-n": best_of_n.STRATEGY,
}

__all__ = ["STRATEGIES", "Candidate", "Strategy", "Width"]
