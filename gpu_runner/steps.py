"""The steps that a judging process announces, so that its death is blamed on the right party."""

INCUMBENT_STEP = "incumbent"
_KERNEL = "kernel "


def kernel_step(variant: int = 0) -> str:
    return f"{_KERNEL}{variant}"


def variant_of(step: str) -> int | None:
    """Which of a task's builds was running, if any was."""
    return int(step.removeprefix(_KERNEL)) if step.startswith(_KERNEL) else None
