"""What each model and each category of idea yielded in a run, and at what cost."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from django.db.models import Count, F, Max, Q, QuerySet, Sum
from pydantic import BaseModel, Field

from search.models import Branch, BranchStatus, Category, Exchange, ExchangeKind, Origin, Run

# Screens of one kernel differ by about this much, so a smaller gain is not counted as one.
_GAIN = 1.01
_NO_MODEL: dict[str, str] = {Origin.BANK: "the bank (no model)", Origin.PERSON: "people (no model)"}
_SPENDING = {
    "calls": Count("pk"),
    "tokens": Sum(F("tokens_in") + F("tokens_out")),
    "estimated": Count("pk", filter=Q(tokens_estimated=True)),
    "unpriced": Count("pk", filter=Q(cost_usd=None)),
    "usd": Sum("cost_usd"),
}


class Yield(BaseModel):
    name: str
    label: str
    ideas: int = 0
    branches: int = 0
    passed: int = 0
    confirmed: int = 0
    improved: int = Field(0, description="Beat the kernel above their idea by 1%, or PyTorch at the root.")
    best_speedup: float | None = Field(None, description="Of the confirmed kernels.")
    calls: int = 0
    tokens: int = 0
    tokens_estimated: bool = False
    cost_usd: float | None = Field(0.0, description="Null if some reply had no price.")


class RunYield(BaseModel):
    """Each list adds up to the run's branches and tokens. The best come first."""

    models: list[Yield]
    categories: list[Yield]


class _Table(dict[str, Yield]):
    def __init__(self, labels: dict[str, str]) -> None:
        self.labels = labels

    def __missing__(self, name: str) -> Yield:
        return self.setdefault(name, Yield(name=name, label=self.labels.get(name, name)))

    def ranked(self) -> list[Yield]:
        return sorted(self.values(), key=lambda row: (-(row.best_speedup or 0), -row.passed, row.name))


def run_yield(run: Run) -> RunYield:
    answered = run.exchanges.exclude(answered_at=None, tokens_in=0, tokens_out=0)
    return RunYield(models=_by_model(run, answered), categories=_by_category(run, answered))


def _by_model(run: Run, answered: QuerySet[Exchange]) -> list[Yield]:
    table = _Table(_NO_MODEL | {"": "unnamed model"})
    for group in run.ideas.values("origin", "exchange__model").annotate(count=Count("pk")):
        table[_writer(group["origin"], group["exchange__model"])].ideas += group["count"]
    for outcome in _outcomes(run.branches.all(), "origin", "model"):
        _add_outcome(table[_writer(outcome["origin"], outcome["model"])], outcome)
    for spending in answered.values("model").annotate(**_SPENDING):
        _add_spending(table[spending["model"]], spending)
    return table.ranked()


def _by_category(run: Run, answered: QuerySet[Exchange]) -> list[Yield]:
    """A call for ideas is shared evenly among the ideas that it gave."""
    table = _Table({name: str(label) for name, label in Category.choices} | {"": "no category"})
    given = defaultdict(list)
    for exchange_id, category in run.ideas.values_list("exchange_id", "category"):
        table[category].ideas += 1
        given[exchange_id].append(category)
    for outcome in _outcomes(run.branches.all(), "idea__category"):
        _add_outcome(table[outcome["idea__category"]], outcome)
    for_code = answered.exclude(kind=ExchangeKind.IDEAS).values("branch__idea__category")
    for spending in for_code.annotate(**_SPENDING):
        _add_spending(table[spending["branch__idea__category"] or ""], spending)
    for call in answered.filter(kind=ExchangeKind.IDEAS).values("pk").annotate(**_SPENDING):
        categories = given[call["pk"]] or [""]
        for index, category in enumerate(categories):
            _add_spending(table[category], _share(call, index, len(categories)))
    return table.ranked()


def _writer(origin: str, model: str | None) -> str:
    return origin if origin in _NO_MODEL else model or ""


def _outcomes(branches: QuerySet[Branch], *fields: str) -> list[dict[str, Any]]:
    passed = Q(status=BranchStatus.OK)
    beats_parent = Q(idea__parent__time_ms__gt=F("time_ms") * _GAIN)
    beats_pytorch = Q(idea__parent__time_ms=None, speedup__gt=_GAIN)
    groups = branches.values(*fields).annotate(
        count=Count("pk"),
        passed=Count("pk", filter=passed),
        confirmations=Count("pk", filter=Q(confirmed=True)),
        improved=Count("pk", filter=passed & (beats_parent | beats_pytorch)),
        best=Max("speedup", filter=Q(confirmed=True)),
    )
    return list(groups)


def _add_outcome(row: Yield, outcome: dict[str, Any]) -> None:
    row.branches += outcome["count"]
    row.passed += outcome["passed"]
    row.confirmed += outcome["confirmations"]
    row.improved += outcome["improved"]
    if outcome["best"] is not None:
        row.best_speedup = max(row.best_speedup or 0, outcome["best"])


def _add_spending(row: Yield, spending: Mapping[str, Any]) -> None:
    row.calls += spending["calls"]
    row.tokens += spending["tokens"]
    row.tokens_estimated |= spending["estimated"] > 0
    row.cost_usd = None if row.cost_usd is None or spending["unpriced"] else row.cost_usd + spending["usd"]


def _share(call: Mapping[str, Any], index: int, count: int) -> dict[str, Any]:
    """One of `count` parts of a call, in whole numbers that add up to it."""
    whole = {name: (call[name] + count - 1 - index) // count for name in ("calls", "tokens")}
    return dict(call) | whole | {"usd": (call["usd"] or 0) / count}
