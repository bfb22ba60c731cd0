"""What runners say through the broker."""

import logging
from datetime import timedelta

from django.conf import settings
from django.utils import timezone
from pydantic import ValidationError

from gpu_runner.contracts import Environment
from gpu_runner.messages import Heartbeat, Report, parse_message
from search.engine import results
from search.engine.edit import writing
from search.models import Job, JobState, Runner
from search.models.choices import OPEN_JOB_STATES
from search.text import shorten

logger = logging.getLogger(__name__)


def receive(text: str) -> None:
    try:
        message = parse_message(text)
        if isinstance(message, Report):
            results.accept_result(message.result)
        else:
            hear(message)
    except ValidationError as error:
        logger.warning("dropped a malformed message from a runner: %s", shorten(str(error), 300))
    except results.Dropped as error:
        logger.warning("dropped a runner's result: %s", error)


def hear(heartbeat: Heartbeat) -> None:
    """Notes that the runner lives, and renews the lease on the job that it has in hand."""
    now = timezone.now()
    job = results.find_job(heartbeat.job_id, heartbeat.attempt)
    idle = {"idle_at": now} if heartbeat.idle else {}
    with writing():
        runner = register(
            heartbeat.runner, heartbeat.environment, job=job, stopped=heartbeat.stopping, **idle
        )
        if not job:
            return
        held = Job.objects.filter(pk=job.pk, attempt=job.attempt, state__in=OPEN_JOB_STATES)
        if heartbeat.stopping:  # it was told to stop, so the attempt does not count against the job
            held.update(state=JobState.OUT, runner=None, lease_until=None, sent_at=None)
        else:
            held.update(
                state=JobState.RUNNING, runner=runner, lease_until=now + timedelta(seconds=settings.LEASE_S)
            )


def register(name: str, environment: Environment, **fields: object) -> Runner:
    facts = {
        "target": environment.device.target,
        "environment_key": environment.key,
        "environment_data": environment.model_dump(mode="json"),
        "seen_at": timezone.now(),
    }
    return Runner.objects.update_or_create(name=name, defaults=facts | fields)[0]
