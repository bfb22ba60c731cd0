from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Candidate:
    """A kernel that passed, and so could seed a round."""

    id: int
    time_ms: float
    round_number: int
    idea_id: int
    category: str = ""
    pinned: bool = False


@dataclass(frozen=True)
class Width:
    ideas: int  # 0: kernels are written with no idea first
    branches: int  # for each idea

    @property
    def kernels(self) -> int:
        return max(self.ideas, 1) * self.branches


@dataclass(frozen=True)
class Strategy:
    summary: str
    # From the candidates, best first, and the most seeds that the run allows.
    seeds: Callable[[list[Candidate], int], list[Candidate]]
    width: Callable[[Width], Width]  # from what the run's settings ask for
    feedback: bool = True  # whether a model learns how its kernels fared
