"""The data that static/js/charts.js draws, and the geometry of timing distributions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpu_runner import contracts
from search.evidence.comparison import OperatorComparison
from search.models import Round, Run
from search.templatetags.parts import baseline

MAX_DOTS = 200


@dataclass(frozen=True)
class Chart:
    id: str
    title: str
    data: dict[str, Any]


@dataclass(frozen=True)
class Distribution:
    """One contender's timed calls. Places are percentages of an axis that starts at zero."""

    timing: contracts.Timing
    comparison: contracts.Comparison | None
    median_at: float
    samples_at: list[float] = field(default_factory=list)


def best_so_far(run: Run, rounds: Sequence[Round]) -> list[Chart]:
    """Confirmed speed-ups against rounds, tokens and time. Empty until there is one."""
    confirmed = list(run.branches.filter(confirmed=True).values_list("round__number", "at_tokens", "at_wall_s", "speedup"))
    if not confirmed or not run.admission:
        return []
    marks = _marks(run.admission.report)
    axes = [
        ("rounds", "Round", "count", [each.number for each in rounds]),
        ("tokens", "Tokens", "count", [run.tokens]),
        ("time", "Wall time", "seconds", [round(run.wall_s, 1)]),
    ]
    charts = []
    for index, (name, label, unit, ends) in enumerate(axes):
        if name != "tokens" or run.tokens:
            best = _running_best([(row[index], row[3] or 0) for row in confirmed], ends)
            series = [{"label": "Best", "values": list(best.values())}]
            data = {"x": list(best), "x_label": label, "x_unit": unit, "series": series, "marks": marks}
            charts.append(Chart(f"best-by-{name}", f"Best speed-up against {name}", data))
    return charts


def arms_against_tokens(index: int, comparison: OperatorComparison) -> Chart:
    series = [
        {
            "label": arm.name,
            "values": [spread.median for spread in arm.curve],
            "low": [spread.low for spread in arm.curve],
            "high": [spread.high for spread in arm.curve],
        }
        for arm in comparison.arms
    ]
    marks = [{"label": "fastest PyTorch", "value": 1}]
    data = {"x": comparison.tokens, "x_label": "Tokens", "x_unit": "count", "series": series, "marks": marks}
    return Chart(f"arms-{index}", f"Best speed-up against tokens on {comparison.operator}", data)


def distributions(verdict: contracts.Verdict) -> list[Distribution]:
    """All on one axis, which stray slow calls do not stretch: they pile up at its end."""
    slowest = max((timing.time_ms for timing in verdict.timings), default=0)
    comparisons = {comparison.against: comparison for comparison in verdict.comparisons}

    def place(time_ms: float) -> float:
        return round(min(100.0, 100 * time_ms / (1.15 * slowest)), 2) if slowest else 0

    return [
        Distribution(timing, comparisons.get(timing.name), place(timing.time_ms), [*map(place, timing.samples_ms[:MAX_DOTS])])
        for timing in sorted(verdict.timings, key=lambda timing: (timing.name != "kernel", timing.time_ms))
    ]


def _running_best(points: list[tuple[float, float]], ends: Iterable[float]) -> dict[float, float]:
    """The points at which the best changed, and those at `ends`."""
    best: dict[float, float] = {}
    so_far = 0.0
    for x, speedup in sorted([*points, *((end, 0.0) for end in ends)]):
        if speedup > so_far or (so_far and not speedup):
            so_far = best[x] = max(so_far, speedup)
    return best


def _marks(report: contracts.Admission) -> list[dict[str, Any]]:
    levels = {baseline(timing.name): timing.time_ms for timing in report.baselines}
    if report.floor:
        levels["floor"] = report.floor.time_ms
    fastest = report.baseline_ms or 0
    return [{"label": label, "value": fastest / time_ms} for label, time_ms in levels.items() if time_ms]
