"""Opens a run's next round, or says why there is none."""

from gpu_runner.plan import kernel_hash
from search.engine import asking, budget, lifecycle, replies, seeding, stopping, tree
from search.engine.edit import Edit
from search.library import bank
from search.models import Branch, BranchState, BranchStatus, Origin, Round, RoundState, RunState
from search.proposers.bank import NOTHING_FITS, NOTHING_LEFT, Retuning, retunings

MAX_STARTING_KERNELS = 8
_RUNNER_ERRORS_TO_FAIL = 4


def open_next(edit: Edit) -> None:
    if edit.round and (failure := _failure(edit, edit.round)):
        lifecycle.wind_down(edit, failure, RunState.FAILED)
    elif edit.round and (reason := _reason_to_stop(edit)):
        lifecycle.wind_down(edit, reason)
    elif not edit.proposer.prompts:
        _open_from_bank(edit)
    elif edit.round or not _open_start(edit):
        _open_for_model(edit)


def begin(edit: Edit, number: int, state: RoundState = RoundState.BRANCHES) -> Round:
    edit.run.round_number = number
    edit.round = Round(run=edit.run, number=number, state=state)
    edit.add(edit.round)
    return edit.round


def _open_for_model(edit: Edit) -> None:
    opened = begin(edit, edit.run.round_number + 1, RoundState.IDEAS)
    seeds = seeding.seeds(edit)
    opened.seeds.add(*seeds)
    if edit.width.ideas:
        asking.ask_for_ideas(edit, seeds)
    else:
        replies.branch_without_ideas(edit, seeds)


def _open_start(edit: Edit) -> bool:
    """Round 0: what there is for a model to start from, if anything."""
    kernels = _untried(edit)[:MAX_STARTING_KERNELS]
    if not kernels and not edit.settings.start_kernel:
        return False
    begin(edit, 0)
    _add_start_kernel(edit)
    for kernel in kernels:
        tree.add_bank_kernel(edit, kernel)
    return True


def _open_from_bank(edit: Edit) -> None:
    first = edit.round is None
    kernels = _untried(edit)[: edit.width.kernels]
    retuned = _retunings(edit)[: edit.width.kernels - len(kernels)]
    if not kernels and not retuned and not (first and edit.settings.start_kernel):
        lifecycle.wind_down(edit, *((NOTHING_FITS, RunState.FAILED) if first else (NOTHING_LEFT,)))
        return
    begin(edit, edit.run.round_number + 1).seeds.add(*(seed for seed, _ in retuned))
    if first:
        _add_start_kernel(edit)
    for kernel in kernels:
        tree.add_bank_kernel(edit, kernel)
    for slot, (seed, retuning) in enumerate(retuned):
        idea = tree.add_idea(
            edit, f"t{slot}", retuning.idea, parent=seed, category=seed.idea.category, origin=Origin.BANK
        )
        branch = tree.add_branch(edit, idea, "b0", origin=Origin.BANK)
        tree.give_kernel(edit, branch, tree.store_kernel(edit.settings.target, retuning.source))


def _add_start_kernel(edit: Edit) -> None:
    if source := edit.settings.start_kernel:
        by = {"origin": Origin.PERSON, "author_id": edit.run.owner_id}
        idea = tree.add_idea(edit, "own", "The kernel that the search was given to start from.", **by)
        tree.give_kernel(
            edit, tree.add_branch(edit, idea, "b0", **by), tree.store_kernel(edit.settings.target, source)
        )


def _untried(edit: Edit) -> list[bank.BankKernel]:
    """Those made for the run's class come before those of a stricter one, which are slower."""
    fitting = bank.fitting(edit.admission) if edit.settings.use_bank else []
    unique = {kernel_hash(kernel.source): kernel for kernel in fitting}
    kernels = [kernel for digest, kernel in unique.items() if not _tried(edit, digest)]
    return sorted(kernels, key=lambda kernel: kernel.precision != edit.admission.precision)


def _retunings(edit: Edit) -> list[tuple[Branch, Retuning]]:
    report = edit.admission.report
    assert report.signature and report.environment
    device = report.environment.device
    return [
        (seed, retuning)
        for seed in (seeding.seeds(edit) if edit.round else [])
        if seed.kernel and seed.result and not _lost_to_its_seed(seed)
        for retuning in retunings(seed.kernel.source, seed.result.params or {}, report.signature, device)
        if not _tried(edit, kernel_hash(retuning.source))
    ]


def _lost_to_its_seed(branch: Branch) -> bool:
    seed = branch.idea.parent
    return bool(seed and seed.time_ms and branch.time_ms and branch.time_ms >= seed.time_ms)


def _tried(edit: Edit, digest: str) -> bool:
    return (
        Branch.objects.filter(run=edit.run, kernel__hash=digest).exclude(state=BranchState.CANCELLED).exists()
    )


def _reason_to_stop(edit: Edit) -> str:
    run, settings = edit.run, edit.settings
    if run.focus_id and run.focus_round > run.round_number:
        return budget.reached_cap(edit, needs_model=True)  # a person asked for this round
    latest = run.rounds.filter(number__gte=run.focus_round).order_by("-number")[
        : (settings.plateau_rounds or 0) + 1
    ]
    speedups = list(latest.values_list("best_speedup", flat=True))[::-1]
    floor_share = run.best.result.verdict.floor_share if run.best and run.best.result else None
    reason = stopping.reason_to_stop(settings, run.round_number, speedups, floor_share)
    return reason or budget.reached_cap(edit, needs_model=True)


def _failure(edit: Edit, closed: Round) -> str:
    """A round in which nothing could be written, or nothing judged, would only be followed by more."""
    if closed.closed_at and edit.run.running_since and closed.closed_at < edit.run.running_since:
        return ""  # it was resumed since, perhaps with the cause mended
    outcomes = list(closed.branches.exclude(status="").values_list("status", "message"))
    statuses = {status for status, _ in outcomes}
    if statuses == {BranchStatus.RUNNER_ERROR} and len(outcomes) >= _RUNNER_ERRORS_TO_FAIL:
        return f"The runner could judge none of the kernels of {closed}: {outcomes[-1][1]}"
    written = Branch.objects.filter(run=edit.run, origin=Origin.MODEL, kernel__isnull=False)
    if statuses == {BranchStatus.NO_KERNEL} and not written.exists():
        return f"No reply held a kernel. {outcomes[-1][1]}"
    return ""
