"""An experiment's result: for each operator and arm, the best speed-up against tokens spent."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from pydantic import BaseModel, Field

from search.models import Branch, Experiment, Run

CURVE_STEPS = 50


class Spread(BaseModel):
    """Over an arm's repeats. With so few, the extremes say more than an interval would."""

    low: float
    median: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread":
        ordered = sorted(values)
        return cls(low=ordered[0], median=median(ordered), high=ordered[-1])


class ArmResult(BaseModel):
    """Speed-ups are confirmed ones. A run that has none yet counts as 0."""

    name: str
    run_ids: list[int]
    ended_runs: int
    curve: list[Spread] = Field(description="One for each of `tokens`; a run stays level past its end.")
    at_common_tokens: Spread
    final: Spread
    tokens: Spread
    tokens_estimated: bool
    cost_usd: float | None = Field(description="Of all its runs; null if some reply had no price.")


class OperatorComparison(BaseModel):
    operator: str
    device: str
    tokens: list[int]
    common_tokens: int = Field(description="What every run that asked a model has spent at least.")
    arms: list[ArmResult]


class Comparison(BaseModel):
    ended: bool
    operators: list[OperatorComparison]


@dataclass(frozen=True)
class _Progress:
    run: Run
    confirmed: list[tuple[int, float]]  # the tokens spent by then, and the speed-up

    def best_at(self, tokens: int) -> float:
        return max((speedup for spent, speedup in self.confirmed if spent <= tokens), default=0.0)


def compare_arms(experiment: Experiment) -> Comparison:
    """Runs on different devices or software are never compared: each has an entry of its own."""
    confirmed = defaultdict(list)
    branches = Branch.objects.filter(run__membership__experiment=experiment, confirmed=True, pruned=False)
    for run_id, tokens, speedup in branches.values_list("run_id", "at_tokens", "speedup"):
        confirmed[run_id].append((tokens, speedup or 0.0))
    members = list(experiment.members.select_related("run__operator", "run__admission").order_by("pk"))
    groups: dict[tuple[int, str], dict[str, list[_Progress]]] = defaultdict(lambda: defaultdict(list))
    for member in members:
        run = member.run
        key = (run.operator_id, run.admission.environment_key if run.admission else "")
        groups[key][member.arm].append(_Progress(run, confirmed[run.pk]))
    return Comparison(
        ended=all(member.run.ended for member in members),
        operators=[_compare(arms) for arms in groups.values()],
    )


def _compare(arms: dict[str, list[_Progress]]) -> OperatorComparison:
    runs = [repeat.run for repeats in arms.values() for repeat in repeats]
    spent = [run.tokens for run in runs if run.tokens] or [0]
    axis = sorted({max(spent) * step // CURVE_STEPS for step in range(CURVE_STEPS + 1)})
    return OperatorComparison(
        operator=str(runs[0].operator),
        device=runs[0].admission.device if runs[0].admission else "",
        tokens=axis,
        common_tokens=min(spent),
        arms=[_arm_result(name, repeats, axis, min(spent)) for name, repeats in arms.items()],
    )


def _arm_result(name: str, repeats: list[_Progress], axis: list[int], common_tokens: int) -> ArmResult:
    runs = [repeat.run for repeat in repeats]
    curve = [Spread.of(repeat.best_at(tokens) for repeat in repeats) for tokens in axis]
    return ArmResult(
        name=name,
        run_ids=[run.pk for run in runs],
        ended_runs=sum(run.ended for run in runs),
        curve=curve,
        at_common_tokens=Spread.of(repeat.best_at(common_tokens) for repeat in repeats),
        final=curve[-1],
        tokens=Spread.of(run.tokens for run in runs),
        tokens_estimated=any(run.tokens_estimated for run in runs),
        cost_usd=None if any(run.cost_unknown for run in runs) else sum(run.cost_usd for run in runs),
    )
