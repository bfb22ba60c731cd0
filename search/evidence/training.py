"""Training data as JSON Lines, streamed: chat examples, better/worse pairs, or plain records."""

import json
from collections.abc import Callable, Iterator
from enum import StrEnum
from itertools import permutations
from typing import Any

from django.db.models import Prefetch, Q, QuerySet
from pydantic import BaseModel, ConfigDict, Field

from search.engine.tree import FAULTS
from search.errors import Refused
from search.evidence.batches import ids_of, in_batches
from search.models import Branch, BranchStatus, Exchange, ExchangeKind, ExchangeState, Idea, Run

VERSION = 1
JSON_LINES = "application/x-ndjson"
# Two kernels that pass make a pair only if one is this much faster: well beyond a screen's noise.
PAIR_MARGIN = 1.05

Line = dict[str, Any]


class TrainingFormat(StrEnum):
    CHAT = "chat"
    PAIRS = "pairs"
    RECORDS = "records"


class TrainingFilter(BaseModel):
    """Picks branches. A prompt for ideas passes if a branch under them does, a pair if its better does."""

    model_config = ConfigDict(allow_inf_nan=False)

    format: TrainingFormat = TrainingFormat.CHAT
    runs: list[int] = Field([], max_length=500, description="Run ids; empty: every run.")
    statuses: list[BranchStatus] = Field([], description="Empty: any status.")
    min_speedup: float | None = Field(None, ge=0)

    def branches(self, run: Run) -> QuerySet[Branch]:
        branches = run.branches.exclude(status="")
        if self.statuses:
            branches = branches.filter(status__in=set(self.statuses))
        if self.min_speedup is not None:
            branches = branches.filter(status=BranchStatus.OK, speedup__gte=self.min_speedup)
        return branches


def training_lines(wanted: TrainingFilter) -> Iterator[bytes]:
    """Refuses an unknown run at once, before anything is sent."""
    known = ids_of(Run.objects.all())
    if missing := set(wanted.runs).difference(known):
        raise Refused(f"There is no run {min(missing)}.", "runs")
    return _lines(wanted, sorted(set(wanted.runs)) or known)


def _lines(wanted: TrainingFilter, run_ids: list[int]) -> Iterator[bytes]:
    for run in in_batches(Run.objects.select_related("operator", "admission"), run_ids):
        source = _source(run)
        for line in _WRITERS[wanted.format](run, wanted.branches(run)):
            # Escaped to ASCII, since some readers also end a line at U+2028.
            yield json.dumps({"version": VERSION, **line, "run": source}).encode() + b"\n"


def _chats(run: Run, branches: QuerySet[Branch]) -> Iterator[Line]:
    used = run.exchanges.filter(state=ExchangeState.USED)
    fruitful = Idea.objects.filter(pk__in=branches.values("idea")).values("exchange")
    ids = ids_of(used.filter(Q(branch__in=branches) | Q(pk__in=fruitful)))
    ideas = Prefetch("ideas", Idea.objects.order_by("pk").prefetch_related("branches"))
    for exchange in in_batches(used.select_related("branch__idea").prefetch_related(ideas), ids):
        line = {
            "messages": exchange.messages + _reply(exchange),
            "kind": exchange.kind,
            "model": exchange.model,
        }
        if branch := exchange.branch:
            yield line | {"ideas": [_idea(branch.idea)], "outcome": _outcome(branch)}
        else:
            given = exchange.ideas.all()
            best = max((branch for idea in given for branch in idea.branches.all()), key=_merit)
            yield line | {"ideas": [_idea(idea) for idea in given], "outcome": _outcome(best)}


def _pairs(run: Run, branches: QuerySet[Branch]) -> Iterator[Line]:
    """Two answers to one idea, of which the chosen passed, and the rejected failed or was slower."""
    eligible = branches.filter(status=BranchStatus.OK)
    eligible_ids = set(ids_of(eligible))
    answers = Exchange.objects.filter(kind=ExchangeKind.CODE, state=ExchangeState.USED).order_by("pk")
    ideas = Idea.objects.prefetch_related(Prefetch("branches__exchanges", answers))
    for idea in in_batches(ideas, ids_of(run.ideas.filter(pk__in=eligible.values("idea")))):
        attempts = [(branch, answer) for branch in idea.branches.all() for answer in branch.exchanges.all()]
        attempts.sort(key=lambda attempt: attempt[0].pk)
        for (better, chosen), (worse, rejected) in permutations(attempts, 2):
            if better.pk in eligible_ids and _beats(better, worse):
                yield {
                    "prompt": chosen.messages,
                    "chosen": _reply(chosen),
                    "rejected": _reply(rejected),
                    "idea": _idea(idea),
                    "chosen_outcome": _outcome(better) | {"model": chosen.model},
                    "rejected_outcome": _outcome(worse) | {"model": rejected.model},
                }


def _records(run: Run, branches: QuerySet[Branch]) -> Iterator[Line]:
    rows = Branch.objects.select_related("idea__parent", "parent", "kernel", "result")
    rows = rows.prefetch_related(Prefetch("exchanges", Exchange.objects.order_by("pk")))
    for branch in in_batches(rows, ids_of(branches)):
        parent = branch.parent or branch.idea.parent
        yield {
            "origin": branch.origin,
            "parent": parent.number if parent else None,
            "idea": _idea(branch.idea),
            "source": branch.kernel.source if branch.kernel else None,
            "outcome": _outcome(branch),
            "verdict": branch.result.data if branch.result else None,
            "exchanges": [_exchange(exchange) for exchange in branch.exchanges.all()],
        }


_WRITERS: dict[TrainingFormat, Callable[[Run, QuerySet[Branch]], Iterator[Line]]] = {
    TrainingFormat.CHAT: _chats,
    TrainingFormat.PAIRS: _pairs,
    TrainingFormat.RECORDS: _records,
}


def _beats(better: Branch, worse: Branch) -> bool:
    if worse.status == BranchStatus.OK and better.time_ms and worse.time_ms:
        return worse.time_ms >= PAIR_MARGIN * better.time_ms
    return worse.status in FAULTS


def _merit(branch: Branch) -> tuple[bool, float, bool]:
    return branch.status == BranchStatus.OK, branch.speedup or 0, bool(branch.status)


def _source(run: Run) -> Line:
    admission = run.admission
    return {
        "uid": str(run.uid),
        "operator": run.operator.name,
        "device": admission.device if admission else None,
        "precision": admission.precision if admission else None,
        "measured_elsewhere": run.elsewhere,
    }


def _reply(exchange: Exchange) -> list[dict[str, str]]:
    return [{"role": "assistant", "content": exchange.reply}]


def _idea(idea: Idea) -> Line:
    return {"text": idea.text, "category": idea.category}


def _outcome(branch: Branch) -> Line:
    names = ("status", "message", "time_ms", "speedup", "confirmed")
    return {"branch": branch.number} | {name: getattr(branch, name) for name in names}


def _exchange(exchange: Exchange) -> Line:
    names = ("kind", "model", "system", "prompt", "reply", "reasoning", "error")
    spending = ("tokens_in", "tokens_out", "tokens_estimated", "cost_usd")
    return {name: getattr(exchange, name) for name in names + spending}
