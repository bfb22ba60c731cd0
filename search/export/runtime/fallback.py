"""What happens when a call is not one that was approved."""

import os
import warnings

import torch


class FallbackWarning(UserWarning):
    """PyTorch ran in place of the kernel. It is given once for each cause."""


class FallbackError(RuntimeError):
    """Strict mode is on, and PyTorch would have run in place of the kernel."""


_strict = os.environ.get("KERNELWEB_STRICT") == "1"
_warned: set[str] = set()


def set_strict(strict: bool = True) -> None:
    """Whether a call that the kernel cannot serve raises FallbackError. KERNELWEB_STRICT=1 sets it too."""
    global _strict
    _strict = strict


def fall_back(cause: str) -> None:
    if _strict:
        raise FallbackError(f"{__package__} cannot use its kernel: {cause}")
    _warn_once(cause)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _warn_once(cause: str) -> None:
    """torch.compile calls this while it traces, and leaves it out of the graph."""
    if cause not in _warned:
        _warned.add(cause)
        warnings.warn(f"{__package__} is using PyTorch: {cause}", FallbackWarning, stacklevel=3)
