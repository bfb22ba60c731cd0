"""The sweep: advances active runs, and sends again the work that was lost on its way or with its worker."""

import logging
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import TypeVar

from django.conf import settings
from django.db import Error as DatabaseFault
from django.db.models import Q, QuerySet
from django.utils import timezone

from search.engine import budget, calls, delivery, hosts, lifecycle, replies, results
from search.engine.advancing import advance
from search.engine.edit import editing, writing
from search.models import Exchange, ExchangeState, Job, JobState, Provenance, Run, Runner, RunState, Transport
from search.models.choices import ACTIVE_RUN_STATES, OPEN_JOB_STATES
from search.proposers.base import Reply

logger = logging.getLogger(__name__)

_FORGET_RUNNERS_AFTER = timedelta(days=7)
_Row = TypeVar("_Row", Job, Run)


def sweep() -> None:
    """Safe to call from any number of processes at once."""
    now = timezone.now()
    jobs = _ours(Job.objects.filter(transport=Transport.BROKER, state__in=OPEN_JOB_STATES))
    for job in jobs.filter(state=JobState.RUNNING, lease_until__lt=now):
        results.lose(job, "The runner fell silent while it had the job")
    _mark_lost_messages(jobs)
    for job_id in jobs.filter(run=None, state=JobState.OUT, sent_at=None).values_list("id", flat=True):
        with writing():
            for job in Job.objects.select_for_update(no_key=True).filter(pk=job_id, sent_at=None):
                delivery.send_job(job)
    _recover_calls(now)
    unparsed = Exchange.objects.filter(state=ExchangeState.ANSWERED).values("run")
    due = _ours(
        Run.objects.filter(Q(state__in=ACTIVE_RUN_STATES) | Q(id__in=unparsed), provenance=Provenance.LOCAL)
    )
    for run_id in due.values_list("id", flat=True):
        _advance_or_pause(run_id)
    if (
        gone := Runner.objects.filter(transport=Transport.BROKER, seen_at__lt=now - _FORGET_RUNNERS_AFTER)
    ).exists():
        gone.delete()


def extend_leases() -> None:
    """After an outage, gives all who hold work one lease to connect again, and one to say that they live."""
    until = timezone.now() + timedelta(seconds=2 * settings.LEASE_S)
    for held in (
        Job.objects.filter(state=JobState.RUNNING),
        Exchange.objects.filter(state=ExchangeState.CLAIMED),
    ):
        held.filter(lease_until__lt=until).update(lease_until=until)


def adopt(run_ids: Collection[int] | None = None) -> None:
    """Takes over the work that has no living host: all of it, or that of these runs and its own."""
    runs = Run.objects.filter(state__in=ACTIVE_RUN_STATES, provenance=Provenance.LOCAL).exclude(
        host=hosts.current()
    )
    jobs = Job.objects.filter(run=None, transport=Transport.BROKER, state__in=OPEN_JOB_STATES)
    if run_ids is not None:
        runs, jobs = runs.filter(id__in=run_ids), jobs.filter(admitted_runs__host=hosts.current())
    afresh: dict[str, object] = {
        "host": hosts.current(),
        "state": JobState.OUT,
        "sent_at": None,
        "lease_until": None,
        "runner": None,
    }
    for run_id, host in runs.values_list("id", "host"):
        if not hosts.is_alive(host):
            _adopt_run(run_id, host, afresh)
    for job_id, host in jobs.exclude(host=hosts.current()).values_list("id", "host"):
        if not hosts.is_alive(host):
            Job.objects.filter(pk=job_id, host=host, state__in=OPEN_JOB_STATES).update(**afresh)


def _adopt_run(run_id: int, dead_host: str, afresh: dict[str, object]) -> None:
    with editing(run_id) as edit:
        if edit.run.host != dead_host:
            return  # another process was quicker
        budget.leave_out_downtime(edit)
        edit.run.host = hosts.current()
        Job.objects.filter(run=run_id, transport=Transport.BROKER, state__in=OPEN_JOB_STATES).update(**afresh)
        if edit.proposer.call:
            for exchange in edit.run.exchanges.filter(state__in=(ExchangeState.OPEN, ExchangeState.CLAIMED)):
                calls.reopen(edit, exchange)


def _ours(rows: QuerySet[_Row]) -> QuerySet[_Row]:
    return rows.filter(host=hosts.current()) if settings.EMBEDDED else rows


def _mark_lost_messages(open_jobs: QuerySet[Job]) -> None:
    """A job may wait in a queue for any time. It is lost only if a runner has since got past its place."""
    jobs = list(open_jobs.exclude(sent_at=None))
    if not jobs:
        return
    passed = [(job.target, job.environment_key, job.sent_at) for job in jobs if job.state == JobState.RUNNING]
    for target, key, idle_at in Runner.objects.exclude(idle_at=None).values_list(
        "target", "environment_key", "idle_at"
    ):
        passed += [(target, key, idle_at), (target, "", idle_at)]
    margin = timedelta(seconds=settings.LEASE_S / 4)  # a heartbeat is noted some time after it was true
    for job in jobs:
        times = [at for *queue, at in passed if at and queue == [job.target, job.environment_key]]
        if job.state == JobState.OUT and job.sent_at and any(at > job.sent_at + margin for at in times):
            Job.objects.filter(pk=job.pk, state=JobState.OUT, sent_at=job.sent_at).update(sent_at=None)


def _recover_calls(now: datetime) -> None:
    unclaimed = Exchange.objects.filter(
        state=ExchangeState.OPEN, sent_at__lt=now - timedelta(seconds=settings.LEASE_S)
    )
    if unclaimed.exists():
        unclaimed.update(sent_at=None)
    expired = Exchange.objects.filter(state=ExchangeState.CLAIMED, lease_until__lt=now)
    for exchange_id, run_id in expired.values_list("id", "run"):
        with editing(run_id) as edit:
            for exchange in expired.filter(pk=exchange_id):
                if exchange.lost + 1 < results.MAX_ATTEMPTS:
                    calls.reopen(edit, exchange, lost=exchange.lost + 1)
                else:
                    silence = f"Its worker fell silent in each of {results.MAX_ATTEMPTS} calls."
                    replies.store(edit, exchange, Reply("", error=silence, retry=False))


def _advance_or_pause(run_id: int) -> None:
    """A fault in one run must neither stop the others nor be met again at every sweep."""
    try:
        advance(run_id)
    except DatabaseFault:
        raise
    except Exception as error:
        logger.exception("could not advance run %s", run_id)
        with editing(run_id) as edit:
            if edit.run.active:
                lifecycle.set_state(edit, RunState.PAUSED, f"A fault in KernelWeb paused it: {error!r}")
