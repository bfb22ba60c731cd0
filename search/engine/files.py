"""The file transport, for a GPU host that can reach no broker. Work handed to files does not expire."""

from dataclasses import dataclass
from pathlib import Path

from django.db.models import Q
from django.utils import timezone

from gpu_runner import messages
from gpu_runner.contracts import JobResult
from search.engine import delivery, jobs, results, runners
from search.engine.advancing import move
from search.engine.edit import editing
from search.errors import Refused
from search.models import Job, Provenance, Run, RunState, Transport
from search.models.choices import ACTIVE_RUN_STATES, OPEN_JOB_STATES


@dataclass(frozen=True)
class Imported:
    path: Path
    job: Job | None  # None if the file was dropped
    problem: str = ""
    known: bool = False  # it had been imported before


def export_jobs(folder: Path, runs: list[Run] | None = None) -> list[Job]:
    """Writes every job that is out, so a trip that was lost is simply made again.

    The folder's job files from earlier trips are removed.
    """
    active = Run.objects.filter(state__in=ACTIVE_RUN_STATES, provenance=Provenance.LOCAL).order_by("id")
    for run in active if runs is None else active.filter(id__in=[run.pk for run in runs]):
        if run.settings.transport == Transport.FILES:
            _gather(run)
    out = Job.objects.filter(transport=Transport.FILES, state__in=OPEN_JOB_STATES).order_by("id")
    out = out.exclude(run__state=RunState.PAUSED)
    if runs is not None:
        out = out.filter(
            Q(run__in=runs) | Q(admitted_runs__in=runs) | Q(run=None, kernels__branch__run__in=runs)
        )
    exported = list(out.distinct())
    folder.mkdir(parents=True, exist_ok=True)
    names = {job: f"{job.pk:06}-{job.uid.hex[:8]}-{job.attempts}{messages.JOB_SUFFIX}" for job in exported}
    for job, name in names.items():
        messages.write_file(folder / name, delivery.message_for(job))
    for path in folder.glob(f"*{messages.JOB_SUFFIX}"):
        if path.name not in names.values():
            path.unlink()
    Job.objects.filter(id__in=[job.pk for job in exported], sent_at=None).update(sent_at=timezone.now())
    return exported


def import_results(folder: Path) -> list[Imported]:
    """Stores each result that answers a job that is out, and advances its run."""
    paths = sorted(folder.glob(f"[!.]*{messages.RESULT_SUFFIX}"))
    if not paths:
        raise Refused(f"{folder} holds no *{messages.RESULT_SUFFIX} files, which `gpu-runner batch` writes.")
    return [_import(path) for path in paths]


def _gather(run: Run) -> None:
    with editing(run.pk) as edit:
        move(edit)
        # Giving kernels up for want of GPU time can close a round, which shortlists its best.
        for _ in range(2):
            if edit.run.state == RunState.RUNNING:
                jobs.create_for_files(edit)
                move(edit)


def _import(path: Path) -> Imported:
    try:
        result = messages.read_file(path, JobResult)
    except (OSError, ValueError) as error:
        return Imported(path, None, str(error))
    if (job := results.find_job(result.job_id, result.attempt)) and not job.open:
        return Imported(path, job, known=True)
    try:
        job = results.accept_result(result)
    except results.Dropped as error:
        return Imported(path, None, str(error))
    if result.environment and not result.error:
        runners.register(f"files:{job.target}", result.environment, transport=Transport.FILES)
    return Imported(path, job, result.error)
