"""Has a kernel confirmed on request, outside any round or budget."""

from search.engine import admissions, control, delivery, events
from search.engine.edit import Actor, writing
from search.errors import Conflict
from search.models import Admission, Branch, Job, JobKernel, JobKind, Run, Runner, RunSettings, Transport


def measure(
    branch: Branch,
    *,
    overrides: dict[str, str] | None = None,
    params: dict[str, int] | None = None,
    retune: bool = False,
    fresh_admission: bool = False,
    environment: str = "",
    user: Actor = None,
) -> Job:
    """By default under the run's admission and with the branch's tuning, which renews the branch's verdict.

    `overrides` replace the run's. With them or with `retune` the kernel is tuned first, unless `params`
    freeze it. `fresh_admission` admits the operator again, on a runner with that `environment` or on any.
    """
    branch = Branch.objects.select_related("run__admission", "result").get(pk=branch.pk)
    run, pinned = branch.run, branch.run.admission
    if run.elsewhere:
        raise Conflict("This run was measured elsewhere. Clone it to measure its kernels here.")
    if not branch.kernel_id or not pinned:
        raise Conflict("This branch has no kernel.")
    if params is None and not retune and overrides is None and branch.result:
        params = branch.result.params
    settings = _settings(run, overrides, environment or ("" if fresh_admission else pinned.environment_key))
    admissions.check_question(run.operator, settings)
    job = admissions.job_asking(
        run.operator, settings, kind=JobKind.CONFIRM, requested_by=user, profile=settings.profile
    )
    job.admission = None if fresh_admission else _known_admission(run, pinned, job, settings)
    with writing():
        job.save()
        JobKernel.objects.create(job=job, kernel_id=branch.kernel_id, branch=branch, params=params)
        delivery.send_job(job)
        events.review_changed(branch)
    return job


def _settings(run: Run, overrides: dict[str, str] | None, environment: str) -> RunSettings:
    settings = run.settings
    runners = Runner.objects.online().filter(target=settings.target)
    online = (runners.filter(environment_key=environment) if environment else runners).exists()
    return control.changed(
        settings,
        overrides=settings.overrides if overrides is None else overrides,
        environment=environment,
        transport=Transport.BROKER if online else settings.transport,
    )


def _known_admission(run: Run, pinned: Admission, job: Job, settings: RunSettings) -> Admission | None:
    if (job.request_key, job.environment_key) == (pinned.request_key, pinned.environment_key):
        return pinned
    known = admissions.find_admission(run.operator, settings)
    return known if known and known.ok else None
