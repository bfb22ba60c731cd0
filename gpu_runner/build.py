"""Compiles kernels, side by side and once each. Free of torch, and needs no GPU."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from gpu_runner.cache import cached_folder
from gpu_runner.contracts import JUDGE_VERSION, Device, Resources
from gpu_runner.limits import Limits
from gpu_runner.plan import Resolved
from gpu_runner.targets import compiler_for
from gpu_runner.targets.compiler import BuildError, Facts

__all__ = ["Build", "BuildError", "Builder"]


@dataclass(frozen=True)
class Build:
    binary: Path
    resolved: Resolved
    facts: Facts

    @property
    def resources(self) -> list[Resources]:
        return self.facts.resources


class Builder:
    """Safe to call from many threads."""

    def __init__(self, limits: Limits | None = None) -> None:
        self._limits = limits or Limits.from_environment()

    def build(self, source: str, resolved: Resolved, device: Device) -> Build:
        compiler = compiler_for(device.target)
        content = repr((JUDGE_VERSION, compiler.identity, source, resolved.model_dump_json()))

        def fill(folder: Path) -> None:
            facts = compiler.compile(source, resolved, folder / "binary", self._limits)
            (folder / "facts.json").write_text(facts.model_dump_json())

        folder = cached_folder(hashlib.sha256(content.encode()).hexdigest(), fill)
        return Build(
            folder / "binary", resolved, Facts.model_validate_json((folder / "facts.json").read_text())
        )
