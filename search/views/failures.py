"""A run's failed kernels, grouped by cause."""

import re
from collections import defaultdict
from dataclasses import dataclass

from django.db.models.functions import Substr

from search.models import BranchStatus, Run
from search.text import shorten

MAX_CAUSES = 12
MAX_EXAMPLES = 6
_READ_CHARS = 600
_COMPILER_ERROR = re.compile(r"\berror(?: #[\w-]+)?: *(.+)")
# Two messages that differ only in these have one cause.
_DETAILS = re.compile(
    r"""["'‘`][^"'’`]*["'’`]|\[[^]]*]|\([^)]*\)|[-+]?\b(?:\d[\d.,]*(?:e[-+]?\d+)?|nan|inf)\b"""
)


@dataclass(frozen=True)
class Cause:
    status: str
    example: str
    count: int
    kernels: list[tuple[int, int]]  # the first few, as id and number


@dataclass(frozen=True)
class Failures:
    total: int
    causes: list[Cause]  # the commonest first
    others: int


def failures_of(run: Run) -> Failures:
    failed = run.branches.exclude(status__in=["", BranchStatus.OK]).order_by("pk")
    groups = defaultdict(list)
    for pk, number, status, message in failed.values_list(
        "pk", "number", "status", Substr("message", 1, _READ_CHARS)
    ):
        gist = _gist(status, message)
        groups[status, _DETAILS.sub("", gist)].append((pk, number, gist))
    causes = [
        Cause(status, members[0][2], len(members), [(pk, number) for pk, number, _ in members[:MAX_EXAMPLES]])
        for (status, _), members in groups.items()
    ]
    causes.sort(key=lambda cause: -cause.count)
    counts = [cause.count for cause in causes]
    return Failures(sum(counts), causes[:MAX_CAUSES], sum(counts[MAX_CAUSES:]))


def _gist(status: str, message: str) -> str:
    """The compiler's first error, or else the first sentence."""
    error = _COMPILER_ERROR.search(message) if status == BranchStatus.COMPILE_ERROR else None
    return shorten(error[1] if error else re.split(r"\n|\. ", message.strip())[0], 220)
