"""Launches an experiment: every arm on every operator, several times, under one budget."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from pydantic import BaseModel, Field, ValidationError

from search import engine
from search.errors import Conflict, Refused
from search.evidence.problems import describe
from search.models import Budget, Experiment, ExperimentRun, Operator, RunSettings
from search.models.experiment import MAX_ARM_NAME_CHARS, MAX_EXPERIMENT_NAME_CHARS

MAX_ARMS = 8
MAX_REPEATS = 20
MAX_RUNS = 200

# Arms that differed in these would spend different budgets, or solve different problems.
_SHARED = {*Budget.model_fields, "version", "target", "precision", "overrides", "environment", "transport"}
ARM_SETTINGS = tuple(name for name in RunSettings.model_fields if name not in _SHARED)


class Arm(BaseModel):
    name: str
    changes: dict[str, Any] = Field({}, description=f"New values for any of: {', '.join(ARM_SETTINGS)}.")


def launch_experiment(
    name: str,
    operators: Sequence[Operator],
    arms: Sequence[Arm],
    settings: RunSettings,
    *,
    repeats: int = 3,
    user: User | None = None,
) -> Experiment:
    """Launches all of its runs, or none."""
    _check_name(name, "An experiment", MAX_EXPERIMENT_NAME_CHARS, "name")
    cells = _cells(operators, arms, settings, repeats)
    with transaction.atomic():
        experiment = Experiment.objects.create(name=name, owner=user)
        # Repeat by repeat, so that no arm has the runners to itself first.
        for repeat in range(1, repeats + 1):
            for operator, arm, arm_settings in cells:
                run_name = f"{operator.name[:30]}, {arm.name}" + (f", repeat {repeat}" if repeats > 1 else "")
                run = engine.launch(operator, arm_settings, name=run_name, user=user)
                ExperimentRun.objects.create(experiment=experiment, run=run, arm=arm.name)
    return experiment


def estimate_experiment(
    operators: Sequence[Operator], arms: Sequence[Arm], settings: RunSettings, *, repeats: int = 3
) -> engine.Estimate:
    cells = _cells(operators, arms, settings, repeats)
    parts = [engine.estimate(operator, own) for operator, _, own in cells]
    noted: dict[str, dict[str, None]] = defaultdict(dict)  # a note, and the arms of which it is true
    for (_, arm, _), part in zip(cells, parts, strict=True):
        for note in part.notes:
            noted[note][arm.name] = None
    costs = [part.cost_usd for part in parts if part.cost_usd is not None]
    gpu_s = repeats * sum(part.gpu_s for part in parts)
    return engine.Estimate(
        calls=repeats * sum(part.calls for part in parts),
        branches=repeats * sum(part.branches for part in parts),
        tokens_in=repeats * sum(part.tokens_in for part in parts),
        tokens_out=repeats * sum(part.tokens_out for part in parts),
        cost_usd=repeats * sum(costs) if len(costs) == len(parts) else None,
        gpu_s=gpu_s,
        wall_s=max(gpu_s, *(part.wall_s for part in parts)),  # side by side, on one runner
        notes=[
            note if len(of) == len(arms) else f"For {', '.join(of)}: {note}" for note, of in noted.items()
        ],
    )


def cancel_experiment(experiment: Experiment) -> None:
    for member in experiment.members.select_related("run"):
        if not member.run.ended:
            with suppress(Conflict):  # it has ended since
                engine.cancel(member.run)


def _cells(
    operators: Sequence[Operator], arms: Sequence[Arm], settings: RunSettings, repeats: int
) -> list[tuple[Operator, Arm, RunSettings]]:
    _check_design(operators, arms, repeats)
    return [(operator, arm, _arm_settings(operator, arm, settings)) for operator in operators for arm in arms]


def _check_design(operators: Sequence[Operator], arms: Sequence[Arm], repeats: int) -> None:
    if not operators or len(set(operators)) < len(operators):
        raise Refused("An experiment needs at least one operator, and each only once.", "operators")
    if not 2 <= len(arms) <= MAX_ARMS:
        raise Refused(f"An experiment needs 2 to {MAX_ARMS} arms, not {len(arms)}.", "arms")
    if len({arm.name for arm in arms}) < len(arms):
        raise Refused("Each arm needs a name of its own.", "arms")
    if not 1 <= repeats <= MAX_REPEATS:
        raise Refused(f"An experiment has 1 to {MAX_REPEATS} repeats, not {repeats}.", "repeats")
    if (runs := len(operators) * len(arms) * repeats) > MAX_RUNS:
        raise Refused(f"That makes {runs} runs; an experiment may have {MAX_RUNS}.", "repeats")


def _arm_settings(operator: Operator, arm: Arm, settings: RunSettings) -> RunSettings:
    _check_name(arm.name, "An arm", MAX_ARM_NAME_CHARS, "arms")
    for setting in arm.changes:
        if setting not in ARM_SETTINGS:
            why = "all arms share it" if setting in _SHARED else f"an arm may set {', '.join(ARM_SETTINGS)}"
            raise Refused(f"Arm {arm.name!r} cannot set {setting!r}: {why}.", "arms")
    try:
        changed = settings.changed(**arm.changes)
        engine.check_launch(operator, changed)
    except ValidationError as error:
        raise Refused(f"Arm {arm.name!r}: {describe(error.errors())}", "arms") from None
    except Refused as error:
        field = "arms" if error.field in arm.changes else error.field
        raise Refused(f"Arm {arm.name!r} on {operator}: {error}", field) from None
    return changed


def _check_name(name: str, what: str, limit_chars: int, field: str) -> None:
    if not name.strip() or len(name) > limit_chars or not name.isprintable():
        raise Refused(f"{what} needs a name of 1 to {limit_chars} printable characters.", field)
