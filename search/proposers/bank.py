"""No model: the bank's kernels are offered under the ideas that they embody, then tuned further."""

import re
from dataclasses import dataclass

from gpu_runner.plan import PlanError, parse_plan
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


def retunings(source: str, params: dict[str, int]) -> list[Retuning]:
    """For each tuning value that won at an end of its list, the kernel with the next values beyond it."""
    try:
        tune = parse_plan(source).tune
    except PlanError:
        return []
    found = []
    for name, offered in tune.items():
        if name in params and (beyond := _beyond(offered, params[name])):
            lists = {other: [value] for other, value in params.items()} | {name: beyond}
            if retuned := _with_lists(source, lists):
                values = " and ".join(map(str, beyond))
                idea = f"{name} was best at {params[name]}, an end of its list: try {values}."
                found.append(Retuning(idea, retuned))
    return found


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
