"""The tree: an idea hangs under a branch or the root, a branch under its idea or the branch it revises.

A `key` names a node's place, such as "r2/i3/b1/fix". It is unique in its run, so no work is created twice.
"""

from typing import TYPE_CHECKING

from django.conf import settings
from django.db import models
from django.utils import timezone

from search.models.choices import BranchState, BranchStatus, Category, Origin

if TYPE_CHECKING:
    from search.models.exchange import Exchange


class Idea(models.Model):
    run = models.ForeignKey("search.Run", models.CASCADE, related_name="ideas")
    round = models.ForeignKey("search.Round", models.CASCADE, related_name="ideas")
    number = models.PositiveIntegerField()  # 1, 2, 3, … in its run
    key = models.CharField(max_length=100)
    parent = models.ForeignKey("search.Branch", models.CASCADE, null=True, related_name="ideas")
    text = models.TextField()
    category = models.CharField(max_length=20, choices=Category, blank=True)
    origin = models.CharField(max_length=10, choices=Origin, default=Origin.MODEL)
    author = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    exchange = models.ForeignKey("search.Exchange", models.SET_NULL, null=True, related_name="ideas")
    bank_kernel = models.ForeignKey("search.Kernel", models.PROTECT, null=True, related_name="+")
    pruned = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "key"], name="one_idea_a_key")]

    def __str__(self) -> str:
        return self.text


class Branch(models.Model):
    """One attempt at an idea. Its status and figures are copies of its `result`'s."""

    run = models.ForeignKey("search.Run", models.CASCADE, related_name="branches", db_index=False)
    round = models.ForeignKey("search.Round", models.CASCADE, related_name="branches")
    idea = models.ForeignKey(Idea, models.CASCADE, related_name="branches")
    number = models.PositiveIntegerField()  # 1, 2, 3, … in its run; prompts and pages call it "kernel 7"
    key = models.CharField(max_length=100)
    # The branch that this one repairs or edits. It has the same idea.
    parent = models.ForeignKey("self", models.CASCADE, null=True, related_name="children")
    origin = models.CharField(max_length=10, choices=Origin, default=Origin.MODEL)
    author = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    model = models.CharField(max_length=200, blank=True)  # that wrote it
    repairs = models.PositiveIntegerField(default=0)  # in a row, that led to it
    kernel = models.ForeignKey("search.Kernel", models.PROTECT, null=True, related_name="branches")
    duplicate_of = models.ForeignKey("self", models.SET_NULL, null=True, related_name="duplicates")

    state = models.CharField(max_length=12, choices=BranchState, default=BranchState.WRITING)
    status = models.CharField(max_length=20, choices=BranchStatus, blank=True)
    message = models.TextField(blank=True)
    # Its latest confirmation under the run's admission, or else its screen.
    result = models.ForeignKey("search.BenchmarkResult", models.SET_NULL, null=True, related_name="+")
    time_ms = models.FloatField(null=True)
    speedup = models.FloatField(null=True)
    confirmed = models.BooleanField(default=False)
    pinned = models.BooleanField(default=False)
    pruned = models.BooleanField(default=False)

    # What the run had spent at this branch's screen, for charts of the best so far.
    at_tokens = models.BigIntegerField(default=0)
    at_cost_usd = models.FloatField(default=0)
    at_gpu_s = models.FloatField(default=0)
    at_wall_s = models.FloatField(default=0)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "key"], name="one_branch_a_key")]
        indexes = [
            models.Index(fields=["run", "state"]),
            models.Index(fields=["run", "status", "time_ms"]),
            models.Index(fields=["run", "kernel"]),
        ]

    def __str__(self) -> str:
        return f"kernel {self.number}"

    @property
    def exchange(self) -> "Exchange | None":
        """The latest prompt for its kernel. Earlier ones had replies that were of no use."""
        return self.exchanges.order_by("id").last()
