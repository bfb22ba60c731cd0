import uuid

from django.conf import settings as django_settings
from django.db import models
from django.utils import timezone

from search.models.choices import (
    ACTIVE_RUN_STATES,
    ENDED_RUN_STATES,
    EventKind,
    Provenance,
    RoundState,
    RunState,
)
from search.models.run_settings import RunSettings


class Run(models.Model):
    """Only search.engine writes a run that was launched here, and only while it holds the row's lock."""

    uid = models.UUIDField(default=uuid.uuid4, unique=True)  # the same wherever the run is imported
    name = models.CharField(max_length=200)
    operator = models.ForeignKey("search.Operator", models.PROTECT, related_name="runs")
    admission = models.ForeignKey("search.Admission", models.PROTECT, null=True, related_name="runs")
    admission_job = models.ForeignKey("search.Job", models.SET_NULL, null=True, related_name="admitted_runs")
    settings_data = models.JSONField()
    owner = models.ForeignKey(django_settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    provenance = models.CharField(max_length=10, choices=Provenance, default=Provenance.LOCAL)
    cloned_from = models.ForeignKey("self", models.SET_NULL, null=True, related_name="clones")

    state = models.CharField(max_length=10, choices=RunState, default=RunState.ADMITTING, db_index=True)
    reason = models.TextField(blank=True)  # why it is paused or has ended
    waiting_for = models.TextField(blank=True)  # a runner, an agent or files, in a sentence
    # Once these are set no round opens, and the run ends so when its work has. Steering keeps them.
    ends_as = models.CharField(max_length=10, choices=RunState, blank=True)
    ends_because = models.TextField(blank=True)
    # "Search on from here": seeds are this branch and those of `focus_round` and later.
    focus = models.ForeignKey("search.Branch", models.SET_NULL, null=True, related_name="+")
    focus_round = models.PositiveIntegerField(default=0)
    host = models.CharField(max_length=32, blank=True)  # the embedded process that does its work

    best = models.ForeignKey("search.Branch", models.SET_NULL, null=True, related_name="+")  # confirmed
    round_number = models.PositiveIntegerField(default=0)  # of the latest round
    idea_count = models.PositiveIntegerField(default=0)
    branch_count = models.PositiveIntegerField(default=0)
    last_event = models.PositiveIntegerField(default=0)

    tokens_in = models.BigIntegerField(default=0)
    tokens_out = models.BigIntegerField(default=0)
    tokens_estimated = models.BooleanField(default=False)  # some of them are
    cost_usd = models.FloatField(default=0)
    cost_unknown = models.BooleanField(default=False)  # some reply had no price
    gpu_s = models.FloatField(default=0)
    banked_wall_s = models.FloatField(default=0)  # up to `running_since`
    running_since = models.DateTimeField(null=True)

    created_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.name

    @property
    def settings(self) -> RunSettings:
        return RunSettings.model_validate(self.settings_data)

    @property
    def tokens(self) -> int:
        return self.tokens_in + self.tokens_out

    @property
    def wall_s(self) -> float:
        since = self.running_since
        return self.banked_wall_s + ((timezone.now() - since).total_seconds() if since else 0)

    @property
    def active(self) -> bool:
        return self.state in ACTIVE_RUN_STATES

    @property
    def ended(self) -> bool:
        return self.state in ENDED_RUN_STATES

    @property
    def elsewhere(self) -> bool:
        return self.provenance != Provenance.LOCAL


class Round(models.Model):
    """Round 0, where there is one, holds what a model starts from: the user's kernel and the bank's."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="rounds")
    number = models.PositiveIntegerField()
    state = models.CharField(max_length=10, choices=RoundState, default=RoundState.IDEAS)
    seeds = models.ManyToManyField("search.Branch", related_name="seeded_rounds")
    note = models.TextField(blank=True)  # such as the repeated ideas that were dropped
    shortlists = models.PositiveIntegerField(default=0)  # how often it has picked kernels to confirm
    grace_until = models.DateTimeField(null=True)
    best_speedup = models.FloatField(null=True)  # the run's, when this round closed
    opened_at = models.DateTimeField(default=timezone.now)
    closed_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "number"], name="one_round_a_number")]

    def __str__(self) -> str:
        return f"round {self.number}"


class Event(models.Model):
    """A change that a page shows. A run's events are numbered 1, 2, 3, … with no gap."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="events", db_index=False)
    number = models.PositiveIntegerField()
    kind = models.CharField(max_length=10, choices=EventKind)
    data = models.JSONField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "number"], name="one_event_a_number")]

    def __str__(self) -> str:
        return f"{self.kind} event {self.number}"
