"""What differs between devices: how a kernel is compiled, and how it is run.

Each has a `compiler` module, free of torch, and a `backend` module, which only judging processes import.
"""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from gpu_runner.contracts import Target
from gpu_runner.limits import Limits
from gpu_runner.targets.compiler import Compiler

if TYPE_CHECKING:
    from gpu_runner.targets.backend import Backend


@cache
def compiler_for(target: Target) -> Compiler:
    compiler: Compiler = import_module(f"{__name__}.{target}.compiler").Compiler()
    return compiler


def backend_for(target: Target, limits: Limits) -> "Backend":
    backend: Backend = import_module(f"{__name__}.{target}.backend").Backend(limits)
    return backend
