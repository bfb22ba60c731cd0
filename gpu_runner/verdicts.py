"""Puts a passing kernel's time beside PyTorch's and the floor, in figures and in words."""

from collections.abc import Sequence

from gpu_runner.contracts import Admission, Flag, Timing, Verdict, VerdictStatus

# The ceilings are measured too, so a kernel has beaten them only when it is well past.
_BEATS_FLOOR = 1.15


def with_speed(
    verdict: Verdict, admission: Admission, baselines: Sequence[Timing], eager_ms: float | None
) -> Verdict:
    """`verdict.timings` starts with the kernel's own."""
    assert admission.floor and eager_ms
    time_ms, floor = verdict.timings[0].time_ms, admission.floor
    best = min(baselines, key=lambda timing: timing.time_ms)
    speedup, share = best.time_ms / time_ms, floor.time_ms / time_ms
    flags = [*verdict.flags, *([Flag.BEATS_FLOOR] if share > _BEATS_FLOOR else [])]
    if not any(timing.name.startswith("compile") for timing in baselines):
        flags.append(Flag.NO_COMPILED_BASELINE)
    interval = "".join(
        f", {c.outcome} ({c.low:.3g} to {c.high:.3g})" for c in verdict.comparisons if c.against == best.name
    )
    message = (
        f"{time_ms:.4g} ms: {speedup:.3g}× the fastest PyTorch in {admission.precision} "
        f"({best.name}, {best.time_ms:.4g} ms){interval}; {share:.0%} of the floor, which {floor.bound} sets"
    )
    figures = {
        "message": message,
        "flags": flags,
        "time_ms": time_ms,
        "baseline": best.name,
        "baseline_ms": best.time_ms,
        "speedup": speedup,
        "eager_ms": eager_ms,
        "speedup_eager": eager_ms / time_ms,
        "floor_share": share,
        "floor_bound": floor.bound,
    }
    return verdict.model_copy(update=figures)


def flagged(verdict: Verdict, *flags: Flag) -> Verdict:
    return verdict.model_copy(update={"flags": list(dict.fromkeys([*verdict.flags, *flags]))})


def failed(verdict: Verdict, status: VerdictStatus, message: str) -> Verdict:
    """A kernel that has failed keeps its evidence, but no figure that could be quoted."""
    evidence = {"stage", "params", "errors", "resources", "sanitizer"}
    return Verdict(status=status, message=message, **{name: getattr(verdict, name) for name in evidence})
