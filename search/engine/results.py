"""Takes in a runner's result, or the loss of a job. A result counts only for a job that is out."""

import json
import logging
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from django.dispatch import Signal
from django.utils import timezone

from gpu_runner.contracts import CONFIRMATION_TRIES, JobResult, Stage, Verdict, VerdictStatus
from search.engine import asking, delivery, events, tree
from search.engine.advancing import advance_unless_queued
from search.engine.edit import Edit, editing, writing
from search.models import (
    Admission,
    BenchmarkResult,
    Branch,
    BranchState,
    BranchStatus,
    Job,
    JobKernel,
    JobKind,
    JobState,
    RunState,
)
from search.text import cut_middle, storable

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 3
job_ended = Signal()  # with `job`, inside the transaction that stores its results

_IN_JOB = (BranchState.SCREENING, BranchState.CONFIRMING)


class Dropped(ValueError):
    """The result was not asked for, or does not answer its job."""


def accept_result(result: JobResult) -> Job:
    """Raises Dropped, having changed nothing, unless this attempt at the job is out."""
    result = _storable(result)
    with _holding(result.job_id, result.attempt) as (job, edit):
        if not result.error:
            _check(job, result)
        job.elapsed_s += max(result.elapsed_s, 0)
        if edit:
            edit.run.gpu_s += max(result.elapsed_s, 0)
        if result.error:
            _retry_or_fail(job, edit, cut_middle(result.error, 4000))
        else:
            _store(job, edit, result)
    _advance_runs(job)
    return job


def lose(job: Job, cause: str) -> None:
    """Counts this attempt as failed, unless its result came after all."""
    try:
        with _holding(str(job.uid), str(job.attempt)) as (held, edit):
            _retry_or_fail(held, edit, cause)
    except Dropped:
        return
    _advance_runs(held)


def find_job(job_id: str, attempt: str) -> Job | None:
    try:
        return Job.objects.filter(uid=uuid.UUID(job_id), attempt=uuid.UUID(attempt)).first()
    except ValueError:
        return None


@contextmanager
def _holding(job_id: str, attempt: str) -> Iterator[tuple[Job, Edit | None]]:
    """Locks the job's run, if it has one, and then the job."""
    if not (found := find_job(job_id, attempt)):
        raise Dropped(f"no attempt {attempt[:40]!r} at a job {job_id[:40]!r} is out")
    with editing(found.run_id) if found.run_id else writing() as edit:
        job = Job.objects.select_for_update(no_key=True).get(pk=found.pk)
        if not job.open or job.attempt != found.attempt:
            raise Dropped(f"{job} is {job.state} already")
        yield job, edit


def _check(job: Job, result: JobResult) -> None:
    environment, report = result.environment, result.admission
    if not environment or environment.device.target != job.target:
        raise Dropped(f"the result of {job} is not from a {job.target} runner")
    if job.environment_key not in ("", environment.key):
        raise Dropped(f"the result of {job} is from another device or software than its admission")
    if not job.admission_id:
        if not report or (
            report.status == "ok" and not (report.signature and report.environment and report.precision)
        ):
            raise Dropped(f"the result of {job} holds no whole admission")
        if report.status != "ok":
            return
    _check_verdicts(job, result)


def _check_verdicts(job: Job, result: JobResult) -> None:
    hashes = {str(pk): digest for pk, digest in job.kernels.order_by("id").values_list("id", "kernel__hash")}
    first, more = result.verdicts[: len(hashes)], result.verdicts[len(hashes) :]
    most_confirmations = CONFIRMATION_TRIES * job.confirm_best
    if [each.kernel_id for each in first] != list(hashes) or len(more) > most_confirmations:
        raise Dropped(f"{job} did not get one verdict for each of its kernels")
    for each in result.verdicts:
        if each.kernel_id not in hashes or each.kernel_hash not in (None, hashes[each.kernel_id]):
            raise Dropped(f"a verdict of {job} is for another kernel")
    if job.kind == JobKind.SCREEN and any(each.stage == Stage.CONFIRM for each in first):
        raise Dropped(f"{job} asked for screens")
    if any(
        each.status == VerdictStatus.OK and not (each.time_ms and each.time_ms > 0)
        for each in result.verdicts
    ):
        raise Dropped(f"a verdict of {job} is ok but has no time")


def _store(job: Job, edit: Edit | None, result: JobResult) -> None:
    assert result.environment
    if not job.admission and result.admission:
        job.admission = Admission.of(job.operator, job.target, result.admission)
        job.admission.request_key = job.request_key
        job.admission.save()
        if not job.admission.ok:
            job.error = f"The operator was not admitted ({job.admission.status}): {result.admission.message}"
    kernels = {str(each.pk): each for each in job.kernels.select_related("branch")}
    environment = result.environment.model_dump(mode="json")
    for verdict in [] if job.error else result.verdicts:
        _store_verdict(job, edit, kernels[verdict.kernel_id], verdict, environment)
    if edit:
        for each in kernels.values():
            if each.branch:
                asking.ask_for_repair(edit, each.branch)
    _end(job, JobState.DONE)


def _store_verdict(
    job: Job, edit: Edit | None, asked: JobKernel, verdict: Verdict, environment: object
) -> None:
    branch = asked.branch
    row = BenchmarkResult.of(
        verdict,
        kernel_id=asked.kernel_id,
        admission=job.admission,
        branch=branch,
        job=job,
        environment=environment,
    )
    row.save()
    if branch and edit:
        tree.record(edit, branch, row)
    elif branch:
        _record_on_request(branch, asked, row)


def _record_on_request(branch: Branch, asked: JobKernel, row: BenchmarkResult) -> None:
    """A measurement replaces the branch's own only if it asked the same question."""
    with editing(branch.run_id) as edit:
        branch.refresh_from_db()
        same = (
            row.admission_id == edit.run.admission_id
            and branch.result
            and asked.params == branch.result.params
        )
        if same and branch.state == BranchState.DONE and row.status != VerdictStatus.RUNNER_ERROR:
            tree.record(edit, branch, row)


def _retry_or_fail(job: Job, edit: Edit | None, cause: str) -> None:
    kernels = list(job.kernels.select_related("branch").order_by("id"))
    if job.attempts >= MAX_ATTEMPTS:
        job.error = f"{cause} ({job.attempts} attempts)"
        for each in kernels:
            if edit and each.branch and each.branch.state in _IN_JOB:
                tree.end_branch(edit, each.branch, BranchStatus.RUNNER_ERROR, job.error)
        _end(job, JobState.FAILED)
        return
    logger.warning("%s is tried again: %s", job, cause)
    job.attempts += 1
    job.attempt, job.state = uuid.uuid4(), JobState.OUT
    job.sent_at = job.lease_until = job.runner = None
    if not job.confirm_best:
        _split(job, kernels)
    job.save()
    if not job.run_id:
        delivery.send_job(job)


def _split(job: Job, kernels: list[JobKernel]) -> None:
    """One kernel may be what kills runners, so each goes on in a job of its own."""
    job.reserved_s /= max(len(kernels), 1)
    for kernel in kernels[1:]:
        alone = Job(**{field.attname: getattr(job, field.attname) for field in Job._meta.concrete_fields})
        alone.pk, alone.uid, alone.elapsed_s = None, uuid.uuid4(), 0
        alone.save()
        kernel.job = alone
        kernel.save()


def _end(job: Job, state: JobState) -> None:
    job.state, job.ended_at = state, timezone.now()
    job.save()
    job_ended.send(Job, job=job)
    if not job.run_id:
        for branch in Branch.objects.filter(job_kernels__job=job):
            events.review_changed(branch)


def _advance_runs(job: Job) -> None:
    waiting = job.admitted_runs.filter(state=RunState.ADMITTING).values_list("id", flat=True)
    for run_id in [job.run_id] if job.run_id else waiting:
        advance_unless_queued(run_id)


def _storable(result: JobResult) -> JobResult:
    """A compiler's log or an operator's exception can hold any character."""
    text = storable(json.dumps(result.model_dump(), ensure_ascii=False))
    return JobResult.model_validate_json(re.sub(r"(\\\\)|\\u0000", r"\1", text))
