"""Every limit on what a runner accepts. docs/runner.md lists them."""

import os
from dataclasses import dataclass, fields

MAX_SOURCE_BYTES = 256 * 1024
MAX_PLAN_BYTES = 32 * 1024
MAX_EXPRESSION_CHARS = 500
MAX_LAUNCHES = 64
MAX_WORKSPACES = 32
MAX_WORKSPACE_BYTES = 8 * 2**30
MAX_TUNING_PRODUCT = 4096  # combinations that `requires` is asked about
MAX_VARIANTS = 16  # of those that pass, the ones that are compiled and timed
MAX_BINARY_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Limits:
    """The limits that depend on the host. GPU_RUNNER_<NAME> in the environment sets each."""

    compile_timeout_s: float = 60
    compile_memory_gib: float = 4
    call_timeout_s: float = 10  # one call of a kernel
    stage_timeout_s: float = 900  # a whole admission, screen or confirmation
    tool_timeout_s: float = 30  # one run of compute-sanitizer or Nsight Compute
    confirm_s: float = 8  # one spell of a confirmation's timing; an undecided one has up to five
    memory_gib: float = 0  # caps the device's memory; 0 leaves it as it is
    torch_compile: float = 1  # 0 leaves out the torch.compile baseline, and flags every verdict
    allow_unconfined: float = 0  # 1 runs any cpu kernel on a host that cannot confine it

    @classmethod
    def from_environment(cls) -> "Limits":
        values = {}
        for field in fields(cls):
            variable = f"GPU_RUNNER_{field.name.upper()}"
            if text := os.environ.get(variable):
                try:
                    values[field.name] = float(text)
                except ValueError:
                    raise ValueError(f"{variable} must be a number, not {text!r}") from None
        return cls(**values)
