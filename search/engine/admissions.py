"""An operator is admitted once for each question and environment; runs share the answer."""

import hashlib
import json

from django.db.models import QuerySet

from gpu_runner.contracts import OperatorSpec
from gpu_runner.operator_source import OperatorError, effective_overrides, override_tree
from search.engine import delivery, hosts
from search.engine.edit import Actor, writing
from search.errors import Refused
from search.models import Admission, Job, JobKind, Operator, Runner, RunSettings, Transport
from search.models.choices import OPEN_JOB_STATES


def check_question(operator: Operator, settings: RunSettings) -> None:
    if not operator.permitted:
        raise Refused(
            f"{operator.name} was imported, and is not executed until someone permitted adds it.",
            "operator",
        )
    try:
        override_tree(operator.source, _overrides(operator, settings))
    except OperatorError as error:
        raise Refused(f"{operator.name}: {error}.", "overrides") from None


def find_admission(operator: Operator, settings: RunSettings) -> Admission | None:
    """The latest admission from a runner that could take this run's jobs now."""
    keys = [settings.environment] if settings.environment else _runners(settings).values("environment_key")
    asked = Admission.objects.filter(request_key=_request_key(operator, settings), environment_key__in=keys)
    return asked.order_by("id").last()


def request_admission(operator: Operator, settings: RunSettings, *, user: Actor = None) -> Job:
    """Asks a runner, unless the same question is out already. The answer is the job's `admission`."""
    check_question(operator, settings)
    job = job_asking(operator, settings, kind=JobKind.ADMIT, requested_by=user)
    same = {name: getattr(job, name) for name in ("request_key", "kind", "transport", "environment_key")}
    with writing():
        if out := Job.objects.filter(state__in=OPEN_JOB_STATES, **same).first():
            return out
        job.save()
        delivery.send_job(job)
    return job


def job_asking(operator: Operator, settings: RunSettings, **fields: object) -> Job:
    """An unsaved job that belongs to no run, and has the runner admit the operator."""
    return Job(
        operator=operator,
        overrides=settings.overrides,
        target=settings.target,
        precision=settings.precision or "",
        environment_key=settings.environment,
        request_key=_request_key(operator, settings),
        transport=settings.transport,
        host=hosts.current(),
        **fields,
    )


def _runners(settings: RunSettings) -> QuerySet[Runner]:
    runners = Runner.objects.filter(target=settings.target)
    if settings.transport == Transport.FILES:
        return runners.filter(transport=Transport.FILES)
    return runners.online()


def _overrides(operator: Operator, settings: RunSettings) -> dict[str, str]:
    spec = OperatorSpec(name=operator.name, source=operator.source, overrides=settings.overrides)
    return effective_overrides(spec, settings.target)


def _request_key(operator: Operator, settings: RunSettings) -> str:
    question = [operator.pk, _overrides(operator, settings), settings.target, settings.precision]
    return hashlib.sha256(json.dumps(question, sort_keys=True).encode()).hexdigest()
