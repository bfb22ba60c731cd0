import uuid
from datetime import timedelta
from functools import cached_property

from django.conf import settings
from django.db import models
from django.utils import timezone

from gpu_runner import contracts
from search.models.choices import OPEN_JOB_STATES, JobKind, JobState, Transport


class RunnerQuerySet(models.QuerySet["Runner"]):
    def online(self) -> "RunnerQuerySet":
        since = timezone.now() - timedelta(seconds=settings.LEASE_S)
        return self.filter(transport=Transport.BROKER, stopped=False, seen_at__gte=since)


class Runner(models.Model):
    """A runner's latest heartbeat, or the host that last answered jobs in files."""

    name = models.CharField(max_length=200, unique=True)
    transport = models.CharField(max_length=10, choices=Transport, default=Transport.BROKER)
    target = models.CharField(max_length=8)
    environment_key = models.CharField(max_length=16)
    environment_data = models.JSONField()
    job = models.ForeignKey("search.Job", models.SET_NULL, null=True, related_name="+")  # in hand
    stopped = models.BooleanField(default=False)
    seen_at = models.DateTimeField(default=timezone.now)
    idle_at = models.DateTimeField(null=True)  # when it last said that its queues were empty

    objects = RunnerQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    @cached_property
    def environment(self) -> contracts.Environment:
        return contracts.Environment.model_validate(self.environment_data)

    @property
    def online(self) -> bool:
        recent = (timezone.now() - self.seen_at).total_seconds() <= settings.LEASE_S
        return self.transport == Transport.BROKER and not self.stopped and recent


class Job(models.Model):
    """Work for a runner. One with no run is an admission, which runs share, or a measurement on request."""

    uid = models.UUIDField(default=uuid.uuid4, unique=True)  # its id in messages and files
    run = models.ForeignKey("search.Run", models.CASCADE, null=True, related_name="jobs", db_index=False)
    kind = models.CharField(max_length=10, choices=JobKind)
    transport = models.CharField(max_length=10, choices=Transport, default=Transport.BROKER)
    requested_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")

    operator = models.ForeignKey("search.Operator", models.CASCADE, related_name="jobs")
    overrides = models.JSONField(default=dict)
    target = models.CharField(max_length=8)
    precision = models.CharField(max_length=8, blank=True)  # empty: the operator's own
    environment_key = models.CharField(max_length=16, blank=True)  # empty: any runner of the target
    request_key = models.CharField(max_length=64, blank=True, db_index=True)  # as an Admission's
    # Null asks the runner to admit the operator first; its answer is then stored here.
    admission = models.ForeignKey("search.Admission", models.CASCADE, null=True, related_name="jobs")
    incumbent = models.ForeignKey("search.BenchmarkResult", models.SET_NULL, null=True, related_name="+")
    confirm_best = models.PositiveIntegerField(default=0)
    profile = models.BooleanField(default=False)

    state = models.CharField(max_length=10, choices=JobState, default=JobState.OUT)
    error = models.TextField(blank=True)
    attempt = models.UUIDField(default=uuid.uuid4)
    attempts = models.PositiveIntegerField(default=1)  # this one included
    host = models.CharField(max_length=32, blank=True)  # the embedded process that sends it
    runner = models.ForeignKey(Runner, models.SET_NULL, null=True, related_name="jobs")
    reserved_s = models.FloatField(default=0)  # of its run's GPU time, while it is open
    elapsed_s = models.FloatField(default=0)
    created_at = models.DateTimeField(default=timezone.now)
    sent_at = models.DateTimeField(null=True)
    lease_until = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["state", "run"]), models.Index(fields=["run", "kind"])]

    def __str__(self) -> str:
        return f"{self.kind} job {self.pk}"

    @property
    def open(self) -> bool:
        return self.state in OPEN_JOB_STATES


class JobKernel(models.Model):
    """One kernel of a job."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="kernels")
    kernel = models.ForeignKey("search.Kernel", models.PROTECT, related_name="+")
    branch = models.ForeignKey("search.Branch", models.CASCADE, null=True, related_name="job_kernels")
    params = models.JSONField(null=True)  # null: the runner tunes it

    def __str__(self) -> str:
        return f"{self.kernel} in {self.job}"
