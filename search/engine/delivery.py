"""Sends work once its transaction has committed. A message may be lost; the sweep sends it again."""

import logging
from collections.abc import Callable
from functools import partial

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from gpu_runner import contracts
from gpu_runner.messages import UNREACHABLE
from search import broker
from search.engine import hosts
from search.engine.edit import Edit
from search.library import bank
from search.models import Exchange, ExchangeState, Job, JobKind, JobState, Kernel, Transport

logger = logging.getLogger(__name__)


def send_due(edit: Edit) -> None:
    if not hosts.sends_for(edit.run.host):
        return
    now = timezone.now()
    if edit.proposer.call:
        unsent = Exchange.objects.filter(run=edit.run, state=ExchangeState.OPEN, sent_at=None)
        if due := list(
            unsent.filter(Q(not_before=None) | Q(not_before__lte=now)).values_list("id", flat=True)
        ):
            _send(Exchange.objects.filter(id__in=due), partial(broker.send_calls, due))
    for job in Job.objects.filter(run=edit.run, state=JobState.OUT, sent_at=None):
        send_job(job)


def send_job(job: Job) -> None:
    if job.transport == Transport.BROKER and hosts.sends_for(job.host):
        _send(Job.objects.filter(pk=job.pk), partial(broker.send_job, message_for(job), job.environment_key))


def message_for(job: Job) -> contracts.Job:
    operator, incumbent = job.operator, job.incumbent
    kernels = job.kernels.select_related("kernel").order_by("id")
    return contracts.Job(
        id=str(job.uid),
        attempt=str(job.attempt),
        target=contracts.Target(job.target),
        operator=contracts.OperatorSpec(name=operator.name, source=operator.source, overrides=job.overrides),
        precision=contracts.Precision(job.precision) if job.precision else None,
        admission=job.admission.report if job.admission else None,
        stage=contracts.Stage.CONFIRM if job.kind == JobKind.CONFIRM else contracts.Stage.SCREEN,
        kernels=[_task(str(each.pk), each.kernel, each.params) for each in kernels],
        incumbent=_task("incumbent", incumbent.kernel, incumbent.params) if incumbent else None,
        confirm_best=job.confirm_best,
        profile=job.profile,
    )


def _task(task_id: str, kernel: Kernel, params: dict[str, int] | None) -> contracts.KernelTask:
    trusted = kernel.hash in bank.builtin_hashes()
    return contracts.KernelTask(id=task_id, source=kernel.source, params=params, trusted=trusted)


def _send(rows: QuerySet[Job] | QuerySet[Exchange], publish: Callable[[], None]) -> None:
    def publish_or_leave_unsent() -> None:
        try:
            publish()
        except UNREACHABLE as error:
            logger.warning("the broker cannot be reached, so work waits: %s", error)
            rows.update(sent_at=None)

    rows.update(sent_at=timezone.now())
    transaction.on_commit(publish_or_leave_unsent)
