"""Puts a run's kernels into jobs."""

import math

from search.engine import budget
from search.engine.edit import Edit
from search.models import Branch, BranchState, Job, JobKernel, JobKind, Runner, Transport
from search.models.choices import OPEN_JOB_STATES
from search.strategies import Candidate

MAX_KERNELS_A_JOB = 4  # a runner compiles a job's kernels side by side, but reports only at its end
_JOBS_A_RUNNER = 2  # one in hand and one to follow

# kind -> the state of a branch that waits for such a job, and of one that is in it
STATES = {
    JobKind.CONFIRM: (BranchState.SHORTLISTED, BranchState.CONFIRMING),
    JobKind.SCREEN: (BranchState.QUEUED, BranchState.SCREENING),
}


def create_for_broker(edit: Edit) -> None:
    """A run has only a few jobs out at a time, so runs that share a queue take turns."""
    due = _due(edit)
    if not any(due.values()):
        return
    free = _free_places(edit)
    for kind, waiting in due.items():
        branches = _affordable(edit, kind, waiting[: max(free, 0) * MAX_KERNELS_A_JOB])
        size = math.ceil(len(branches) / free) if branches else 1
        for start in range(0, len(branches), size):
            _create(edit, kind, branches[start : start + size])
            free -= 1


def _free_places(edit: Edit) -> int:
    """Of this run's share of the queue. A run that is alone has all the runners."""
    key = edit.admission.environment_key
    runners = Runner.objects.online().filter(environment_key=key).count()
    out = Job.objects.filter(environment_key=key, transport=Transport.BROKER, state__in=OPEN_JOB_STATES)
    owners = list(out.exclude(run=None).values_list("run", flat=True))
    share = math.ceil(max(runners, 1) / len({*owners, edit.run.pk}))
    return _JOBS_A_RUNNER * share - owners.count(edit.run.pk)


def create_for_files(edit: Edit) -> None:
    """All that waits goes on one trip, and the runner confirms the best few of what it screens."""
    for kind, waiting in _due(edit).items():
        if not (branches := _affordable(edit, kind, waiting)):
            continue
        job = _create(edit, kind, branches)
        if kind == JobKind.SCREEN:
            job.confirm_best = budget.affordable_kernels(edit, JobKind.CONFIRM, _seed_count(edit, branches))
            job.reserved_s += job.confirm_best * budget.expected_gpu_s(edit, JobKind.CONFIRM)
            job.save()


def _seed_count(edit: Edit, branches: list[Branch]) -> int:
    """How many of these the strategy could use, and at least the one that may lead."""
    hopefuls = [Candidate(branch.pk, 1, 1, branch.pk) for branch in branches]
    return max(len(edit.strategy.seeds(hopefuls, edit.settings.seeds)), 1)


def _due(edit: Edit) -> dict[JobKind, list[Branch]]:
    states = [waiting for waiting, _ in STATES.values()]
    branches = list(Branch.objects.filter(run=edit.run, state__in=states).order_by("id"))
    return {
        kind: [each for each in branches if each.state == waiting] for kind, (waiting, _) in STATES.items()
    }


def _affordable(edit: Edit, kind: JobKind, branches: list[Branch]) -> list[Branch]:
    room = budget.affordable_kernels(edit, kind, len(branches)) if branches else 0
    if branches and not room and not Job.objects.filter(run=edit.run, state__in=OPEN_JOB_STATES).exists():
        budget.stop_judging(edit, STATES[kind][0])
    return branches[:room]


def _create(edit: Edit, kind: JobKind, branches: list[Branch]) -> Job:
    run, settings, admission = edit.run, edit.settings, edit.admission
    confirms = kind == JobKind.CONFIRM or settings.transport == Transport.FILES
    job = Job.objects.create(
        run=run,
        kind=kind,
        transport=settings.transport,
        host=run.host,
        operator_id=run.operator_id,
        overrides=settings.overrides,
        target=admission.target,
        precision=admission.precision,
        environment_key=admission.environment_key,
        admission=admission,
        incumbent_id=run.best.result_id if confirms and run.best else None,
        profile=confirms and settings.profile,
        reserved_s=len(branches) * budget.expected_gpu_s(edit, kind),
    )
    JobKernel.objects.bulk_create(
        JobKernel(
            job=job, branch=each, kernel_id=each.kernel_id, params=each.result.params if each.result else None
        )
        for each in branches
    )
    for branch in branches:
        edit.update(branch, state=STATES[kind][1])
    return job
