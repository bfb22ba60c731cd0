"""Keeps a run within its caps. What is under way counts, at the most that it could come to."""

import math
from dataclasses import dataclass

from django.db.models import Count, Sum
from django.db.models.functions import Length
from django.utils import timezone

from gpu_runner.contracts import Target
from search.engine import hosts, lifecycle, tree
from search.engine.edit import Edit
from search.models import (
    Branch,
    BranchState,
    Exchange,
    ExchangeState,
    Job,
    JobKind,
    JobState,
    RunState,
    Transport,
)
from search.models.choices import OPEN_JOB_STATES

# Fewer than any tokenizer gets for code and English, so that a reservation is not too small.
_CHARS_PER_RESERVED_TOKEN = 2.5
_SHORTEST_USEFUL_REPLY_TOKENS = 2048
# What a kernel is taken to cost a runner until the run has measured it: (screen, confirmation).
PRIOR_GPU_S = {Target.CPU: (2.0, 4.0), Target.CUDA: (4.0, 20.0)}

TOKENS_SPENT = "The token budget has no room for another call."
DOLLARS_SPENT = "The dollar budget has no room for another call."
GPU_TIME_SPENT = "The GPU time budget has no room for another kernel."
WALL_TIME_SPENT = "The wall time budget is spent."


@dataclass
class _Calls:
    """The calls that are open or under way."""

    count: int
    tokens: int
    usd: float


def open_prompts(edit: Edit) -> None:
    """Reserves budget for the prompts that wait, as far as it goes, and opens them."""
    waiting = Exchange.objects.filter(run=edit.run, state=ExchangeState.WAITING)
    if not waiting.exists():
        return
    out = Exchange.objects.filter(run=edit.run, state__in=(ExchangeState.OPEN, ExchangeState.CLAIMED))
    sums = out.aggregate(count=Count("id"), tokens=Sum("reserved_tokens"), usd=Sum("reserved_usd"))
    calls = _Calls(sums["count"], sums["tokens"] or 0, sums["usd"] or 0)
    room = None if edit.proposer.outside else max(edit.settings.parallel_calls - calls.count, 0)
    sized = waiting.defer("system", "prompt").annotate(chars=Length("system") + Length("prompt"))
    for exchange in sized.order_by("id")[:room]:
        if shortfall := _open(edit, exchange, math.ceil(exchange.chars / _CHARS_PER_RESERVED_TOKEN), calls):
            if not calls.count:  # otherwise a call that ends may give most of its reservation back
                _stop_writing(edit, shortfall, BranchState.WRITING)
            return


def _open(edit: Edit, exchange: Exchange, tokens_in: int, calls: _Calls) -> str:
    """Says which budget is short, if one is. The last call may have a shorter reply than the others."""
    run, settings = edit.run, edit.settings
    tokens_out = settings.max_reply_tokens
    while True:
        usd = (edit.proposer.cost_usd(exchange.model, tokens_in, tokens_out) or 0) if settings.max_usd else 0
        if run.tokens + calls.tokens + tokens_in + tokens_out > (settings.max_tokens or math.inf):
            shortfall = TOKENS_SPENT
        elif run.cost_usd + calls.usd + usd > (settings.max_usd or math.inf):
            shortfall = DOLLARS_SPENT
        else:
            break
        tokens_out = tokens_out * 3 // 4
        if calls.count or tokens_out < _SHORTEST_USEFUL_REPLY_TOKENS:
            return shortfall
    reserved = {"reserved_tokens": tokens_in + tokens_out, "reserved_usd": usd}
    edit.update(exchange, state=ExchangeState.OPEN, max_reply_tokens=tokens_out, **reserved)
    calls.count += 1
    calls.tokens += exchange.reserved_tokens
    calls.usd += usd
    return ""


def expected_gpu_s(edit: Edit, kind: JobKind) -> float:
    """For one kernel: the most that one took lately. Zero where no cap makes it matter."""
    caps = [cap for cap in (edit.settings.max_gpu_s, edit.settings.max_wall_s) if cap]
    if not caps:
        return 0
    done = Job.objects.filter(run=edit.run, kind=kind, state=JobState.DONE).order_by("-id")
    if lately := [job.elapsed_s / job.kernels.count() for job in done[:5]]:
        return max(lately)
    return min(PRIOR_GPU_S[edit.settings.target][kind == JobKind.CONFIRM], min(caps) / 4)


def affordable_kernels(edit: Edit, kind: JobKind, wanted: int) -> int:
    """Screens leave room for one confirmation, without which the run would have nothing to show."""
    if not edit.settings.max_gpu_s:
        return wanted
    reserved = Job.objects.filter(run=edit.run, state__in=OPEN_JOB_STATES).aggregate(s=Sum("reserved_s"))
    left_s = edit.settings.max_gpu_s - edit.run.gpu_s - (reserved["s"] or 0)
    if kind == JobKind.SCREEN:
        left_s -= expected_gpu_s(edit, JobKind.CONFIRM)
    return max(min(wanted, int(left_s / max(expected_gpu_s(edit, kind), 1e-3))), 0)


def stop_judging(edit: Edit, state: BranchState) -> None:
    """Gives up the branches in this state, and the kernels not yet written, for want of GPU time."""
    _stop_writing(edit, GPU_TIME_SPENT, BranchState.WRITING, state)


def leave_out_downtime(edit: Edit) -> None:
    """Nothing happens to a run whose host has died, so its clock stood from its last event until now."""
    run = edit.run
    waits_outside = edit.proposer.outside or edit.settings.transport == Transport.FILES
    if waits_outside or not run.running_since or not hosts.has_died(run.host):
        return
    if last := run.events.filter(number=run.last_event).first():
        run.banked_wall_s += max((last.created_at - run.running_since).total_seconds(), 0)
        run.running_since = timezone.now()


def watch_clock(edit: Edit) -> None:
    """Stops the search in time to confirm its best kernel, and stops everything at the cap."""
    if not (cap_s := edit.settings.max_wall_s):
        return
    if edit.run.wall_s >= cap_s:
        lifecycle.end(edit, RunState.FINISHED, WALL_TIME_SPENT)
    elif edit.run.wall_s >= cap_s - min(2 * expected_gpu_s(edit, JobKind.CONFIRM), cap_s / 4):
        _stop_writing(edit, WALL_TIME_SPENT, BranchState.WRITING, BranchState.QUEUED)


def reached_cap(edit: Edit, *, needs_model: bool) -> str:
    """Why the run can do no more, if that is so."""
    run, settings = edit.run, edit.settings
    caps = [
        (run.wall_s, settings.max_wall_s, WALL_TIME_SPENT),
        (run.gpu_s, settings.max_gpu_s, GPU_TIME_SPENT),
    ]
    if needs_model:
        caps += [
            (run.tokens, settings.max_tokens, TOKENS_SPENT),
            (run.cost_usd, settings.max_usd, DOLLARS_SPENT),
        ]
    return next((why for spent, cap, why in caps if cap and spent >= cap), "")


def _stop_writing(edit: Edit, why: str, *states: BranchState) -> None:
    lifecycle.stop_asking(edit, why)
    tree.cancel_branches(edit, Branch.objects.filter(run=edit.run, state__in=states), why)
    lifecycle.wind_down(edit, why)
