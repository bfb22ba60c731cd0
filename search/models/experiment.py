import uuid

from django.conf import settings
from django.db import models
from django.utils import timezone

MAX_EXPERIMENT_NAME_CHARS = 100
MAX_ARM_NAME_CHARS = 60


class Experiment(models.Model):
    """Runs that compare arms, which are strategies or models, on the same operators at one budget."""

    uid = models.UUIDField(default=uuid.uuid4, unique=True)  # the same wherever its runs are imported
    name = models.CharField(max_length=MAX_EXPERIMENT_NAME_CHARS)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    elsewhere = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.name


class ExperimentRun(models.Model):
    """One repeat of one arm on one operator. The arm's settings are the run's."""

    experiment = models.ForeignKey(Experiment, models.CASCADE, related_name="members")
    run = models.OneToOneField("search.Run", models.CASCADE, related_name="membership")
    arm = models.CharField(max_length=MAX_ARM_NAME_CHARS)

    def __str__(self) -> str:
        return f"{self.arm} in {self.experiment}"
