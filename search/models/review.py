from django.conf import settings
from django.db import models
from django.utils import timezone


class Decision(models.TextChoices):
    APPROVE = "approve", "approved"
    REJECT = "reject", "rejected"
    REVOKE = "revoke", "revoked"


class Shape(models.Model):
    """Further sizes for an approved kernel, with the job that tunes and confirms it on them."""

    branch = models.ForeignKey("search.Branch", models.CASCADE, related_name="shapes")
    overrides = models.JSONField()  # all that are in force, the run's own included
    job = models.ForeignKey("search.Job", models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.overrides.items())


class Approval(models.Model):
    """One person's decision. Rows are only ever added; search.review reads a kernel's standing from them.

    The result holds what was decided on: the kernel's hash, its tuning, the device and the software.
    """

    branch = models.ForeignKey("search.Branch", models.PROTECT, related_name="approvals")
    shape = models.ForeignKey(Shape, models.PROTECT, null=True, related_name="+")  # null: the run's own
    result = models.ForeignKey("search.BenchmarkResult", models.PROTECT, related_name="approvals")
    decision = models.CharField(max_length=10, choices=Decision)
    # Whether it took effect. Only the first of two approvals does not, where a second person is required.
    final = models.BooleanField(default=True)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    username = models.CharField(max_length=150)  # outlives the account
    reason = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.get_decision_display()} by {self.username}"


class Comment(models.Model):
    branch = models.ForeignKey("search.Branch", models.CASCADE, related_name="comments")
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    username = models.CharField(max_length=150)
    text = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.text
