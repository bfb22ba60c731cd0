"""What every target offers the judge."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import torch

from gpu_runner.build import Build
from gpu_runner.contracts import Environment, Precision, Resources

if TYPE_CHECKING:
    from gpu_runner.judge.arena import Arena

Action = Callable[[], object]


class Memory(Protocol):
    """Bytes that both the judge and a kernel can reach."""

    data: torch.Tensor


class Program(Protocol):
    """A loaded kernel, bound to its buffers."""

    resources: list[Resources]

    def call(self) -> None:
        """Clears the zeroed workspaces and makes every launch. Raises KernelFailure."""

    def close(self) -> None: ...


class Backend(Protocol):
    device: torch.device
    generator: torch.Generator  # the device's default one
    probe_bytes: int  # a copy of this size shows the bandwidth

    @property
    def budget_bytes(self) -> int:
        """How much memory judging may take."""

    def environment(self) -> Environment: ...

    def allocate(self, size_bytes: int) -> Memory: ...

    def load(self, build: Build, buffers: "Arena", workspace: "Arena") -> Program: ...

    def time_call(self, name: str, prepare: Action, call: Action, collect: Action) -> float:
        """Prepares, empties the cache, times `call` in milliseconds, collects, and waits for all of it."""

    def synchronize(self) -> None: ...

    def enter_thread(self) -> None:
        """Lets the calling thread use the device."""

    def flops_per_s(self, precision: Precision) -> float:
        """The measured rate of the fastest unit that could serve the class."""
