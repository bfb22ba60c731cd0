"""Checks that a run file's records make one tree, of the kind that every page relies on."""

from collections import Counter
from collections.abc import Hashable, Iterable

from gpu_runner.contracts import Stage, VerdictStatus
from search.evidence.run_file.reading import Contents, Malformed
from search.evidence.run_file.records import (
    AdmissionRecord,
    BranchRecord,
    ExchangeRecord,
    IdeaRecord,
    ResultRecord,
    RoundRecord,
    RunRecord,
)


def check(contents: Contents) -> None:
    _check_references(contents)
    _check_unique("run", (None for _ in contents.of(RunRecord)))
    _check_unique("round number", (record.number for record in contents.of(RoundRecord)))
    _check_unique("idea key", (record.key for record in contents.of(IdeaRecord)))
    _check_unique("branch key", (record.key for record in contents.of(BranchRecord)))
    _check_unique("exchange key", (record.key for record in contents.of(ExchangeRecord)))
    _check_run(contents)
    for number, branch in enumerate(contents.of(BranchRecord)):
        _check_place(contents, number, branch)
        _check_figures(contents, number, branch)


def _check_references(contents: Contents) -> None:
    for found in contents.by_type.values():
        for number, record in enumerate(found):
            for field, kind in record.REFERS_TO.items():
                value = getattr(record, field)
                for target in value if isinstance(value, list) else [value]:
                    if target is not None and target >= len(contents.by_type.get(kind, [])):
                        raise Malformed(f"{record.TYPE} {number} refers to {kind} {target}, which it lacks")


def _check_unique(what: str, values: Iterable[Hashable]) -> None:
    for value, count in Counter(values).most_common(1):
        if count > 1:
            raise Malformed(f"it holds the {what}{'' if value is None else f' {value!r}'} twice")


def _check_run(contents: Contents) -> None:
    run = contents.of(RunRecord)[0]
    if run.best_id is not None and not contents.of(BranchRecord)[run.best_id].confirmed:
        raise Malformed("the run's best branch is not confirmed")
    if run.admission_id is None and contents.of(ResultRecord):
        raise Malformed("the run has results but no admission")
    for number, admission in enumerate(contents.of(AdmissionRecord)):
        report = admission.report
        if report.status == "ok" and not (report.environment and report.signature and report.precision):
            raise Malformed(f"admission {number} lacks its device, signature or precision class")


def _check_place(contents: Contents, number: int, branch: BranchRecord) -> None:
    """Whatever is above a branch comes before it, which rules out a cycle."""
    branches = contents.of(BranchRecord)
    above = (branch.parent_id, contents.of(IdeaRecord)[branch.idea_id].parent_id)
    if any(other is not None and other >= number for other in above):
        raise Malformed(f"branch {number} hangs under itself or a later branch")
    if branch.duplicate_of_id is not None and branches[branch.duplicate_of_id].duplicate_of_id is not None:
        raise Malformed(f"branch {number} repeats a branch that is itself a repeat")


def _check_figures(contents: Contents, number: int, branch: BranchRecord) -> None:
    result = None if branch.result_id is None else contents.of(ResultRecord)[branch.result_id]
    if result and result.kernel_id != branch.kernel_id:
        raise Malformed(f"branch {number} has the result of another kernel")
    if not branch.confirmed:
        return
    verdict = result.verdict if result else None
    if not verdict or (verdict.stage, verdict.status) != (Stage.CONFIRM, VerdictStatus.OK):
        raise Malformed(f"branch {number} is marked as confirmed, and has no confirmation")
    if not branch.time_ms or (branch.time_ms, branch.speedup) != (verdict.time_ms, verdict.speedup):
        raise Malformed(f"the figures of branch {number} are not those of its verdict")
