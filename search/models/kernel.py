from functools import cached_property

from django.db import models
from django.utils import timezone

from gpu_runner import contracts
from search.models.choices import Category


class Kernel(models.Model):
    """An immutable source, named by the hash of its plan and tokens. Runs share it."""

    target = models.CharField(max_length=8)
    hash = models.CharField(max_length=64)
    source = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["target", "hash"], name="one_kernel_a_hash")]

    def __str__(self) -> str:
        return self.hash[:12]


class BenchmarkResult(models.Model):
    """One verdict on one kernel, under one admission."""

    kernel = models.ForeignKey(Kernel, models.PROTECT, related_name="results")
    admission = models.ForeignKey("search.Admission", models.CASCADE, related_name="results")
    # It may be under another admission than its branch's run: more shapes, or a check after an upgrade.
    branch = models.ForeignKey("search.Branch", models.SET_NULL, null=True, related_name="results")
    job = models.ForeignKey("search.Job", models.SET_NULL, null=True, related_name="results")
    stage = models.CharField(max_length=8)
    status = models.CharField(max_length=20)
    params = models.JSONField(null=True)
    time_ms = models.FloatField(null=True)
    speedup = models.FloatField(null=True)
    data = models.JSONField()
    environment = models.JSONField(null=True)  # the runner's contracts.Environment, driver included
    elsewhere = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.stage} of {self.kernel}: {self.status}"

    @classmethod
    def of(cls, verdict: contracts.Verdict, **fields: object) -> "BenchmarkResult":
        """An unsaved row, with its columns filled from the verdict."""
        return cls(
            stage=verdict.stage,
            status=verdict.status,
            params=verdict.params,
            time_ms=verdict.time_ms,
            speedup=verdict.speedup,
            data=verdict.model_dump(mode="json"),
            **fields,
        )

    @cached_property
    def verdict(self) -> contracts.Verdict:
        return contracts.Verdict.model_validate(self.data)

    @property
    def confirmed(self) -> bool:
        return self.stage == contracts.Stage.CONFIRM and self.status == contracts.VerdictStatus.OK


class BankEntry(models.Model):
    """An approved kernel in the bank. The built-in kernels are files; search.library.bank joins the two."""

    result = models.OneToOneField(BenchmarkResult, models.CASCADE, related_name="bank_entry")
    idea = models.TextField()
    category = models.CharField(max_length=20, choices=Category, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.idea
