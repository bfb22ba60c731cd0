"""The data that static/js/charts.js draws, and the geometry of timing distributions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from gpu_runner import contracts
from search.evidence.comparison import OperatorComparison
from search.models import Round, Run
from search.templatetags.parts import baseline

MAX_DOTS = 200
MIN_REACH = 0.01


@dataclass(frozen=True)
class Chart:
    id: str
    title: str
    data: dict[str, Any]


@dataclass(frozen=True)
class Distribution:
    """One contender's timed calls. Places are percentages of an axis, from its left end."""

    timing: contracts.Timing
    comparison: contracts.Comparison | None
    median_at: float  # on an axis from zero, which all contenders share
    samples_at: list[float]  # on an axis that has the median in its middle
    reach: float  # how far that axis goes to each side, as a share of the median


def best_so_far(run: Run, rounds: Sequence[Round]) -> list[Chart]:
    """Confirmed speed-ups against rounds, tokens and time. Empty until there is one."""
    columns = ("round__number", "at_tokens", "at_wall_s", "time_ms", "speedup")
    confirmed = list(run.branches.filter(confirmed=True, pruned=False).values_list(*columns))
    if not confirmed or not run.admission:
        return []
    marks = _marks(run.admission.report)
    axes: list[tuple[str, str, str, list[float]]] = [
        ("rounds", "Round", "count", [each.number for each in rounds]),
        ("tokens", "Tokens", "count", [run.tokens]),
        ("time", "Wall time", "seconds", [round(run.wall_s, 1)]),
    ]
    charts = []
    for index, (name, label, unit, ends) in enumerate(axes):
        if name != "tokens" or run.tokens:
            best = _running_best([(row[index], row[3] or inf, row[4] or 0) for row in confirmed], ends)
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
    """A GPU's calls differ by a percent or so, which an axis from zero would draw as one dot.

    So each contender's are drawn around its median, all on one scale. Strays pile up at the ends.
    """
    timings = sorted(verdict.timings, key=lambda timing: (timing.name != "kernel", timing.time_ms))
    slowest_ms = max((timing.time_ms for timing in timings), default=0) or inf
    offsets = [
        [sample_ms / timing.time_ms - 1 for sample_ms in timing.samples_ms[:MAX_DOTS] if timing.time_ms]
        for timing in timings
    ]
    usual = [sorted(map(abs, each))[len(each) * 9 // 10] for each in offsets if each]
    reach = max(MIN_REACH, 1.25 * max(usual, default=0))
    comparisons = {comparison.against: comparison for comparison in verdict.comparisons}
    return [
        Distribution(
            timing,
            comparisons.get(timing.name),
            round(100 * timing.time_ms / slowest_ms, 2),
            [round(50 + 50 * max(-1.0, min(1.0, offset / reach)), 2) for offset in own],
            reach,
        )
        for timing, own in zip(timings, offsets, strict=True)
    ]


def _running_best(kernels: list[tuple[float, float, float]], ends: Iterable[float]) -> dict[float, float]:
    """From (x, time_ms, speed-up): the best's speed-up where it changed and at `ends`.

    The best is the fastest, as in the run's heading, since each speed-up has the noise of its own baseline.
    """
    best: dict[float, float] = {}
    fastest_ms, speedup = inf, 0.0
    for x, time_ms, its_speedup in sorted([*kernels, *((end, inf, 0.0) for end in ends)]):
        if time_ms < fastest_ms:
            fastest_ms, speedup = time_ms, its_speedup
            best[x] = speedup
        elif time_ms == inf and speedup:
            best[x] = speedup
    return best


def _marks(report: contracts.Admission) -> list[dict[str, Any]]:
    levels = {baseline(timing.name): timing.time_ms for timing in report.baselines}
    if report.floor:
        levels["floor"] = report.floor.time_ms
    fastest = report.baseline_ms or 0
    return [{"label": label, "value": fastest / time_ms} for label, time_ms in levels.items() if time_ms]
