"""Grows a run's tree, and keeps its branches' states and its best kernel right."""

from django.db.models import QuerySet

from gpu_runner.contracts import VerdictStatus
from gpu_runner.plan import kernel_hash
from search.engine.edit import Edit
from search.library.bank import BankKernel
from search.models import (
    BenchmarkResult,
    Branch,
    BranchState,
    BranchStatus,
    Exchange,
    ExchangeState,
    Idea,
    Kernel,
    Origin,
)
from search.text import cut_middle, storable

FAULTS = (
    BranchStatus.WRONG,
    BranchStatus.INVALID,
    BranchStatus.COMPILE_ERROR,
    BranchStatus.CRASHED,
    BranchStatus.TIMEOUT,
)
UNANSWERED = (ExchangeState.WAITING, ExchangeState.OPEN, ExchangeState.CLAIMED)
_MAX_MESSAGE_CHARS = 8000


def add_idea(edit: Edit, slot: str, text: str, **fields: object) -> Idea:
    """An idea in the latest round."""
    run = edit.run
    run.idea_count += 1
    key = f"r{run.round_number}/{slot}"
    idea = Idea(run=run, round=edit.round, number=run.idea_count, key=key, text=text, **fields)
    edit.add(idea)
    return idea


def add_branch(edit: Edit, under: Idea | Branch, slot: str, **fields: object) -> Branch:
    """A branch in the latest round. It has no kernel yet."""
    run = edit.run
    run.branch_count += 1
    place = {"idea": under} if isinstance(under, Idea) else {"idea_id": under.idea_id, "parent": under}
    # Edits of edits may go on for ever, so only a repair's key, whose depth is bounded, holds its parent's.
    key = f"{under.key}/{slot}" if slot else f"k{run.branch_count}"
    branch = Branch(run=run, round=edit.round, number=run.branch_count, key=key, **place, **fields)
    edit.add(branch)
    return branch


def add_bank_kernel(edit: Edit, kernel: BankKernel) -> None:
    stored = store_kernel(kernel.target, kernel.source)
    described = {"category": kernel.category, "origin": Origin.BANK, "bank_kernel": stored}
    idea = add_idea(edit, stored.hash[:12], kernel.idea, **described)
    give_kernel(edit, add_branch(edit, idea, "b0", origin=Origin.BANK), stored)


def store_kernel(target: str, source: str) -> Kernel:
    source = storable(source)
    digest = kernel_hash(source)
    return Kernel.objects.get_or_create(target=target, hash=digest, defaults={"source": source})[0]


def original_of(edit: Edit, kernel: Kernel) -> Branch | None:
    """The branch that has this kernel judged, or will."""
    unjudged = (BranchStatus.DUPLICATE, BranchStatus.RUNNER_ERROR)
    same = Branch.objects.filter(run=edit.run, kernel=kernel).exclude(state=BranchState.CANCELLED)
    return same.exclude(status__in=unjudged).first()


def give_kernel(edit: Edit, branch: Branch, kernel: Kernel) -> None:
    if original := original_of(edit, kernel):
        edit.update(branch, kernel=kernel, duplicate_of=original)
        end_branch(
            edit, branch, BranchStatus.DUPLICATE, f"The same code as {original}, so it is not run again."
        )
    else:
        # A person waits for their kernel's whole verdict, and one job can screen and confirm it.
        state = BranchState.SHORTLISTED if branch.origin == Origin.PERSON else BranchState.QUEUED
        edit.update(branch, kernel=kernel, state=state)


def end_branch(edit: Edit, branch: Branch, status: BranchStatus, message: str) -> None:
    edit.update(branch, state=BranchState.DONE, status=status, message=message)


def cancel_branches(edit: Edit, branches: QuerySet[Branch], why: str) -> None:
    """One that has passed its screen keeps that verdict."""
    cancel_exchanges(edit, Exchange.objects.filter(run=edit.run, branch__in=branches), why)
    for branch in branches:
        if branch.status:
            edit.update(branch, state=BranchState.DONE)
        else:
            edit.update(branch, state=BranchState.CANCELLED, message=why)


def cancel_exchanges(edit: Edit, exchanges: QuerySet[Exchange], why: str) -> None:
    """A call to an endpoint that is under way is left to end, since it has to be paid for and counted."""
    states = UNANSWERED if edit.proposer.outside else (ExchangeState.WAITING, ExchangeState.OPEN)
    for exchange in exchanges.filter(state__in=states).defer("system", "prompt"):
        edit.update(exchange, state=ExchangeState.CANCELLED, error=why)


def record(edit: Edit, branch: Branch, result: BenchmarkResult) -> None:
    run = edit.run
    spent = {f"at_{name}": getattr(run, name) for name in ("tokens", "cost_usd", "gpu_s", "wall_s")}
    passed = result.status == VerdictStatus.OK
    edit.update(
        branch,
        state=BranchState.DONE,
        result=result,
        status=result.status,
        message=cut_middle(result.data["message"], _MAX_MESSAGE_CHARS),
        time_ms=result.time_ms if passed else None,
        speedup=result.speedup if passed else None,
        confirmed=result.confirmed,
        **({} if branch.status else spent),
    )
    if branch.pk == run.best_id and not branch.confirmed:
        choose_best(edit)
    elif branch.confirmed and not branch.pruned and (branch.pk == run.best_id or _beats(branch, run.best)):
        run.best = branch


def _beats(challenger: Branch, best: Branch | None) -> bool:
    """A machine's speed drifts between confirmations, so timing the two side by side has the last word."""
    result = challenger.result
    if not best or not result:
        return True
    if result.job and result.job.incumbent_id == best.result_id:
        for comparison in result.verdict.comparisons:
            if comparison.against == "incumbent" and comparison.outcome != "same":
                return comparison.outcome == "faster"
    return (challenger.time_ms, challenger.pk) < (best.time_ms, best.pk)


def passing(edit: Edit) -> QuerySet[Branch]:
    """Fastest first."""
    return Branch.objects.filter(run=edit.run, status=BranchStatus.OK, pruned=False).order_by("time_ms", "id")


def choose_best(edit: Edit) -> None:
    edit.run.best = passing(edit).filter(confirmed=True).first()
