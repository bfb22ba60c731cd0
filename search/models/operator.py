from functools import cached_property

from django.conf import settings
from django.db import models
from django.utils import timezone

from gpu_runner import contracts


class Operator(models.Model):
    """One version of a source file. Rows never change, except that an imported one may become permitted."""

    name = models.CharField(max_length=100)
    version = models.PositiveIntegerField(default=1)
    source = models.TextField()
    source_hash = models.CharField(max_length=64, db_index=True)
    builtin = models.BooleanField(default=False)
    # False for one that came with an imported run: no runner executes it until someone permitted adds it.
    permitted = models.BooleanField(default=True)
    added_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+"
    )
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["name", "version"], name="one_operator_version")]

    def __str__(self) -> str:
        return self.name if self.version == 1 else f"{self.name} v{self.version}"


class Admission(models.Model):
    """A runner's answer on an operator for one set of overrides, class and environment."""

    operator = models.ForeignKey(Operator, models.CASCADE, related_name="admissions")
    # Equal for admissions that were asked the same question. Empty for one measured elsewhere.
    request_key = models.CharField(max_length=64, blank=True, db_index=True)
    target = models.CharField(max_length=8)
    precision = models.CharField(max_length=8, blank=True)
    overrides = models.JSONField(default=dict)  # those in force
    environment_key = models.CharField(max_length=16, blank=True)
    device = models.CharField(max_length=200, blank=True)
    status = models.CharField(max_length=20)
    data = models.JSONField()
    elsewhere = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.operator} in {self.precision} on {self.device}"

    @classmethod
    def of(cls, operator: Operator, target: str, report: contracts.Admission) -> "Admission":
        """An unsaved row, with its columns filled from the report."""
        environment = report.environment
        return cls(
            operator=operator,
            target=target,
            precision=report.precision or "",
            overrides=report.overrides,
            environment_key=environment.key if environment else "",
            device=environment.device.name[:200] if environment else "",
            status=report.status,
            data=report.model_dump(mode="json"),
        )

    @cached_property
    def report(self) -> contracts.Admission:
        return contracts.Admission.model_validate(self.data)

    @property
    def ok(self) -> bool:
        return self.status == contracts.AdmissionStatus.OK
