"""Creates exchanges: gathers from the database what each prompt should show."""

import re
from collections import Counter, defaultdict
from functools import lru_cache

from gpu_runner.contracts import Stage
from search import prompts
from search.engine import tree
from search.engine.edit import Edit
from search.library import bank
from search.models import Admission, Branch, BranchStatus, Exchange, ExchangeKind, Idea, Origin
from search.text import shorten

_HISTORY_IDEAS = 250  # more than any prompt has room for
_Attempt = tuple[int, str, float | None, str]  # a branch's number, status, time and message


def ask_for_ideas(edit: Edit, seeds: list[Branch]) -> None:
    run, settings = edit.run, edit.settings
    shown = [_shown(seed) for seed in seeds]
    prompt = _writer(edit).ideas(edit.width.ideas, shown, _past(edit), (run.round_number, settings.rounds))
    model = settings.idea_model or _code_model(edit, 0)
    _ask(edit, ExchangeKind.IDEAS, f"r{run.round_number}/ideas", model, prompt)


def ask_for_kernels(edit: Edit, idea: Idea, count: int) -> None:
    """Opens `count` more branches of the idea."""
    mentioned = {int(number) for number in re.findall(r"\bkernel (\d{1,9})\b", idea.text, re.IGNORECASE)}
    others = Branch.objects.filter(run=edit.run, number__in=sorted(mentioned)[:8], kernel__isnull=False)
    references = [_shown(other) for other in others if other.pk != idea.parent_id]
    seed = _shown(idea.parent) if idea.parent and idea.parent.kernel_id else None
    attached = idea.bank_kernel.source if idea.bank_kernel else ""
    texts = _writer(edit).code(idea.text, seed, references, attached, count)
    for slot, prompt in enumerate(texts, start=idea.branches.count()):
        # Starting with the idea's number gives every model a turn even when an idea has one branch.
        model = _code_model(edit, idea.number - 1 + slot)
        branch = tree.add_branch(edit, idea, f"b{slot}", model=model)
        _ask(edit, ExchangeKind.CODE, branch.key, model, prompt, branch)


def ask_for_repair(edit: Edit, failed: Branch) -> None:
    """Unless the kernel is not a model's, or has had its repairs."""
    if (
        failed.status in tree.FAULTS
        and failed.origin in (Origin.MODEL, Origin.REPAIR)
        and failed.repairs < edit.settings.repairs
        and edit.strategy.feedback
        and not failed.pruned
    ):
        model = failed.model if edit.proposer.call else _code_model(edit, 0)
        branch = tree.add_branch(
            edit, failed, "fix", origin=Origin.REPAIR, model=model, repairs=failed.repairs + 1
        )
        _ask(edit, ExchangeKind.REPAIR, branch.key, model, _writer(edit).repair(_shown(failed)), branch)


def ask_again(edit: Edit, failed: Exchange) -> None:
    first_key = failed.key.partition("#")[0]
    first = Exchange.objects.get(run=edit.run, key=first_key)
    retries = failed.retries + 1
    prompt = prompts.retry_prompt(first.prompt, failed.error)
    _ask(
        edit,
        ExchangeKind(failed.kind),
        f"{first_key}#{retries}",
        failed.model,
        prompt,
        failed.branch,
        retries,
    )


def _ask(
    edit: Edit,
    kind: ExchangeKind,
    key: str,
    model: str,
    prompt: str,
    branch: Branch | None = None,
    retries: int = 0,
) -> None:
    assert edit.round
    edit.add(
        Exchange(
            run=edit.run,
            round_id=branch.round_id if branch else edit.round.pk,
            branch=branch,
            key=key,
            kind=kind,
            retries=retries,
            proposer=edit.settings.proposer,
            model=model,
            system=_writer(edit).system,
            prompt=prompt,
        )
    )


def _code_model(edit: Edit, turn: int) -> str:
    models = edit.settings.code_models
    return models[turn % len(models)] if models else ""


def _writer(edit: Edit) -> prompts.Writer:
    settings = edit.settings
    facts = (edit.run.admission_id, settings.guidance, settings.use_bank, settings.max_prompt_chars)
    return _run_writer(str(edit.run.uid), *facts)


@lru_cache(maxsize=64)
def _run_writer(
    run_uid: str, admission_id: int, guidance: str, use_bank: bool, max_chars: int
) -> prompts.Writer:
    """Kept for each run, so that its prompts open alike even when the bank grows."""
    admission = Admission.objects.get(pk=admission_id)
    related = bank.related(admission) if use_bank else []
    examples = [prompts.Example(kernel.operator, kernel.idea, kernel.source) for kernel in related]
    return prompts.Writer(
        prompts.Task(admission.operator.source, admission.report, guidance, examples), max_chars
    )


def _shown(branch: Branch) -> prompts.ShownKernel:
    assert branch.kernel
    verdict = branch.result.verdict if branch.result else None
    trials = verdict.trials if verdict else []
    if not trials and (screen := branch.results.filter(stage=Stage.SCREEN).order_by("id").first()):
        trials = screen.verdict.trials
    return prompts.ShownKernel(branch.number, branch.idea.text, branch.kernel.source, verdict, trials)


def _past(edit: Edit) -> list[prompts.PastIdea]:
    recent = Idea.objects.filter(run=edit.run).order_by("-id")[:_HISTORY_IDEAS]
    ideas = list(recent.values_list("id", "round__number", "category", "text", "parent__number", "pruned"))
    attempts: dict[int, list[_Attempt]] = defaultdict(list)
    branches = Branch.objects.filter(idea__in=[idea[0] for idea in ideas]).order_by("id")
    for row in branches.values_list("idea", "number", "status", "time_ms", "message"):
        attempts[row[0]].append(row[1:])
    return [
        prompts.PastIdea(round_number, category, text, seed, _outcome(attempts[idea_id], pruned))
        for idea_id, round_number, category, text, seed, pruned in reversed(ideas)
    ]


def _outcome(attempts: list[_Attempt], pruned: bool) -> str:
    if pruned:
        return "The person who runs the search dropped it."
    faults = [(status, message) for _, status, _, message in attempts if status in tree.FAULTS]
    failures = ", ".join(f"{times} {status}" for status, times in Counter(each for each, _ in faults).items())
    cause = shorten(faults[-1][1], 200) if faults else ""
    if passed := [(time_ms, number) for number, status, time_ms, _ in attempts if status == BranchStatus.OK]:
        time_ms, number = min(passed)
        best = f"{time_ms:.4g} ms at best (kernel {number})"
        return f"{best}; {failures}: {cause}" if faults else f"{best}."
    return f"No kernel passed ({failures}): {cause}" if faults else "Not judged."
