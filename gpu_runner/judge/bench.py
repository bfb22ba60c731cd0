from dataclasses import dataclass

from gpu_runner.isolation.watch import Watch
from gpu_runner.limits import Limits
from gpu_runner.targets.backend import Backend


@dataclass(frozen=True)
class Bench:
    """What a task is handed in its fresh process."""

    backend: Backend
    limits: Limits
    watch: Watch
    successor: Watch  # busy while the next process starts on the same device
