"""No model: the bank's kernels are offered under the ideas that they embody, then tuned further."""

import re
from dataclasses import dataclass

from gpu_runner.contracts import Device, Signature
from gpu_runner.plan import Plan, PlanError, parse_plan, resolve
from search.proposers.base import Proposer

PROPOSER = Proposer(summary="No model is involved: the bank's kernels are tried and tuned.", prompts=False)

NOTHING_FITS = (
    "The bank has no kernel for this operator on this device, and no model is connected. To connect one, set "
    "OPENAI_BASE_URL and OPENAI_API_KEY and choose the openai proposer, or choose the agent proposer."
)
NOTHING_LEFT = "Every bank kernel that fits has been tried and tuned; new ideas need a model."


@dataclass(frozen=True)
class Retuning:
    idea: str
    source: str


def retunings(source: str, params: dict[str, int], signature: Signature, device: Device) -> list[Retuning]:
    """For each tuning value that won at an end of its list, the kernel with the next values beyond it."""
    try:
        plan = parse_plan(source)
    except PlanError:
        return []
    found = []
    for name, best in params.items():
        beyond = _beyond(plan.tune.get(name, []), best)
        allowed = [value for value in beyond if _allows(plan, params | {name: value}, signature, device)]
        lists = {other: [value] for other, value in params.items()} | {name: allowed}
        if allowed and (retuned := _with_lists(source, lists)):
            idea = f"{name} was best at {best}, an end of its list: try {' and '.join(map(str, allowed))}."
            found.append(Retuning(idea, retuned))
    return found


def _allows(plan: Plan, params: dict[str, int], signature: Signature, device: Device) -> bool:
    """Whether the plan's `requires` and the device's limits admit these values."""
    offering = plan.model_copy(update={"tune": {name: [value] for name, value in params.items()}})
    try:
        resolve(offering, signature, device, params)
    except PlanError:
        return False
    return True


def _beyond(offered: list[int], best: int) -> list[int]:
    """Only lists of sizes are extended. Others hold switches, or values that the code names one by one."""
    if len(offered) < 2 or any(value < 2 or value & (value - 1) for value in offered):
        return []
    if best == max(offered):
        return [best * 2, best * 4]
    return [value for value in (best // 2, best // 4) if value >= 2] if best == min(offered) else []


def _with_lists(source: str, lists: dict[str, list[int]]) -> str | None:
    for name, values in lists.items():
        source = re.sub(rf"\b{name}\s*=\s*\[[\d\s,_-]*\]", f"{name} = {values}", source, count=1)
    try:
        return source if parse_plan(source).tune == lists else None
    except PlanError:
        return None
