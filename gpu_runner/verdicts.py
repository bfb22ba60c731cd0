"""Completes a passing verdict: its time beside PyTorch's and the floor, and what the sanitizer found."""

from collections.abc import Sequence

from gpu_runner.contracts import Admission, Flag, Sanitizer, Timing, Verdict, VerdictStatus

# The ceilings are measured too, so a kernel has beaten them only when it is well past.
_BEATS_FLOOR = 1.15
_NOISY = 1.5  # an interval's upper end over its lower


def with_speed(
    verdict: Verdict, admission: Admission, baselines: Sequence[Timing], eager_ms: float | None
) -> Verdict:
    """`verdict.timings` starts with the kernel's own."""
    assert admission.floor and eager_ms
    time_ms, floor = verdict.timings[0].time_ms, admission.floor
    best = min(baselines, key=lambda timing: timing.time_ms)
    comparison = next((each for each in verdict.comparisons if each.against == best.name), None)
    is_noisy = comparison is not None and comparison.high > _NOISY * comparison.low
    # Whatever slowed the device down must not be credited to the kernel.
    baseline_ms = min(best.samples_ms) if is_noisy else best.time_ms
    speedup, share = baseline_ms / time_ms, floor.time_ms / time_ms
    facts = {
        Flag.NOISY: is_noisy,
        Flag.BEATS_FLOOR: share > _BEATS_FLOOR,
        Flag.NO_COMPILED_BASELINE: not any(timing.name.startswith("compile") for timing in baselines),
    }
    interval = f", {comparison.outcome} ({comparison.low:.3g} to {comparison.high:.3g})" if comparison else ""
    message = (
        f"{time_ms:.4g} ms: {speedup:.3g}× the fastest PyTorch in {admission.precision} "
        f"({best.name}, {baseline_ms:.4g} ms){interval}; {share:.0%} of the floor, which {floor.bound} sets"
    )
    figures = {
        "message": message,
        "time_ms": time_ms,
        "baseline": best.name,
        "baseline_ms": baseline_ms,
        "speedup": speedup,
        "eager_ms": eager_ms,
        "speedup_eager": eager_ms / time_ms,
        "floor_share": share,
        "floor_bound": floor.bound,
    }
    return flagged(verdict.model_copy(update=figures), *(flag for flag, holds in facts.items() if holds))


def flagged(verdict: Verdict, *flags: Flag) -> Verdict:
    return verdict.model_copy(update={"flags": list(dict.fromkeys([*verdict.flags, *flags]))})


def with_sanitizer(verdict: Verdict, sanitizer: Sanitizer, uses_mbarriers: bool) -> Verdict:
    verdict = verdict.model_copy(update={"sanitizer": sanitizer})
    if sanitizer.status != "errors":
        return verdict if sanitizer.status == "clean" else flagged(verdict, Flag.NOT_SANITIZED)
    # racecheck does not follow order through a warp's barrier to the one lane that arrives for it, which is
    # how pipelines are written. So there its word counts only if the answer also moves.
    if (
        sanitizer.message.startswith("racecheck")
        and uses_mbarriers
        and Flag.NOT_REPEATABLE not in verdict.flags
    ):
        return flagged(verdict, Flag.POSSIBLE_RACE)
    # It keeps its evidence, but no figure that could be quoted.
    evidence = {name: getattr(verdict, name) for name in ("params", "errors", "resources", "sanitizer")}
    return Verdict(status=VerdictStatus.WRONG, message=f"compute-sanitizer's {sanitizer.message}", **evidence)
