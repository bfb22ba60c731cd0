"""What a run is likely to cost, before it is launched."""

from dataclasses import dataclass, field

from django.db.models import Avg

from search.engine import admissions
from search.engine.budget import PRIOR_GPU_S
from search.library import bank
from search.models import Exchange, ExchangeKind, ExchangeState, Operator, RunSettings
from search.proposers import PROPOSERS
from search.proposers.base import estimate_tokens
from search.strategies import STRATEGIES, Width

# Assumptions, for as long as nothing has been measured here.
_FAILING_SHARE = 0.35
_INSTRUCTION_TOKENS = 3000
_KERNEL_TOKENS = 2500
_REPLY_TOKENS = {ExchangeKind.IDEAS: 2500, ExchangeKind.CODE: 6000}  # thinking included
_TOKENS_PER_S = 60
_ADMISSION_S = 30
_BANK_KERNELS = 4
_MEASURED_REPLIES = 50


@dataclass(frozen=True)
class Estimate:
    calls: int
    branches: int
    tokens_in: int
    tokens_out: int
    cost_usd: float | None  # None where a model has no known price
    gpu_s: float
    wall_s: float
    notes: list[str] = field(default_factory=list)


def estimate(operator: Operator, settings: RunSettings) -> Estimate:
    """For settings that pass `check_launch`."""
    admission = admissions.find_admission(operator, settings)
    start = 1 if settings.start_kernel else 0
    if settings.use_bank and admission:
        start += len(bank.fitting(admission))
    elif settings.use_bank and bank.covers(operator, settings.target):
        start += _BANK_KERNELS
    admission_s = 0 if admission else _ADMISSION_S
    if PROPOSERS[settings.proposer].prompts:
        return _capped(_with_model(operator, settings, start, admission_s), settings)
    rounds = min(settings.rounds, 2) if start else 0
    branches = start + settings.seeds * max(rounds - 1, 0)
    gpu_s = _gpu_s(settings, branches, rounds)
    notes = ["No model is involved, so nothing is sent anywhere and nothing is paid."]
    return _capped(Estimate(0, branches, 0, 0, 0, gpu_s, gpu_s + admission_s, notes), settings)


def _with_model(operator: Operator, settings: RunSettings, start: int, admission_s: float) -> Estimate:
    strategy, proposer, rounds = STRATEGIES[settings.strategy], PROPOSERS[settings.proposer], settings.rounds
    width = strategy.width(Width(settings.ideas, settings.branches))
    repairs = (
        sum(_FAILING_SHARE**depth for depth in range(1, settings.repairs + 1)) if strategy.feedback else 0
    )
    idea_calls, code_calls = rounds * bool(width.ideas), round(rounds * width.kernels * (1 + repairs))
    opening = _INSTRUCTION_TOKENS + estimate_tokens(len(operator.source) + len(settings.guidance))
    opening += _KERNEL_TOKENS * settings.use_bank
    models = settings.code_models or [""]
    plan = [(settings.idea_model or models[0], ExchangeKind.IDEAS, float(idea_calls), settings.seeds + 1)]
    plan += [(model, ExchangeKind.CODE, code_calls / len(models), 1) for model in models]
    tokens_in = tokens_out = 0.0
    costs, reply_tokens = [], {}
    for model, kind, calls, kernels_shown in plan:
        prompt = min(opening + kernels_shown * _KERNEL_TOKENS, estimate_tokens(settings.max_prompt_chars))
        reply_tokens[kind] = reply = min(_usual_reply_tokens(model, kind), settings.max_reply_tokens)
        tokens_in += calls * prompt
        tokens_out += calls * reply
        cost = proposer.cost_usd(model, prompt, reply)
        costs.append(None if cost is None else cost * calls)
    gpu_s = _gpu_s(settings, start + code_calls, rounds)
    waves = -(-width.kernels // settings.parallel_calls) + bool(repairs)
    writing_s = (
        idea_calls * reply_tokens[ExchangeKind.IDEAS] + rounds * waves * reply_tokens[ExchangeKind.CODE]
    )
    notes = [
        "A rough guide: replies are taken to be as long as the model's earlier ones here, or a usual length."
    ]
    if None in costs:
        notes.append("A model has no known price, so there is no figure in dollars.")
    return Estimate(
        calls=idea_calls + code_calls,
        branches=start + code_calls,
        tokens_in=round(tokens_in),
        tokens_out=round(tokens_out),
        cost_usd=None if None in costs else sum(cost or 0 for cost in costs),
        gpu_s=gpu_s,
        wall_s=admission_s + gpu_s + writing_s / _TOKENS_PER_S,
        notes=notes,
    )


def _usual_reply_tokens(model: str, kind: ExchangeKind) -> int:
    used = Exchange.objects.filter(state=ExchangeState.USED, model=model, kind=kind).order_by("-id")
    return round(used[:_MEASURED_REPLIES].aggregate(mean=Avg("tokens_out"))["mean"] or _REPLY_TOKENS[kind])


def _gpu_s(settings: RunSettings, branches: int, rounds: int) -> float:
    screen_s, confirm_s = PRIOR_GPU_S[settings.target]
    return branches * screen_s + min(rounds * settings.seeds, branches) * confirm_s


def _capped(full: Estimate, settings: RunSettings) -> Estimate:
    """Scaled down to the cap that it would meet first."""
    needs = {
        "token": (full.tokens_in + full.tokens_out, settings.max_tokens),
        "dollar": (full.cost_usd, settings.max_usd),
        "GPU time": (full.gpu_s, settings.max_gpu_s),
        "wall time": (full.wall_s, settings.max_wall_s),
    }
    share, name = min(
        ((cap / need, name) for name, (need, cap) in needs.items() if cap and need), default=(1, "")
    )
    if share >= 1:
        return full
    return Estimate(
        calls=int(full.calls * share),
        branches=int(full.branches * share),
        tokens_in=int(full.tokens_in * share),
        tokens_out=int(full.tokens_out * share),
        cost_usd=None if full.cost_usd is None else full.cost_usd * share,
        gpu_s=full.gpu_s * share,
        wall_s=full.wall_s * share,
        notes=[*full.notes, f"The {name} cap is likely to stop it at about {share:.0%} of the search."],
    )
