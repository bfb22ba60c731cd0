"""The line from the root to a kernel, with what each step gained."""

from dataclasses import dataclass

from django.db.models.functions import Coalesce

from search.models import Branch, BranchStatus
from search.templatetags.figures import over


@dataclass(frozen=True)
class Step:
    branch: Branch
    before: Branch | None  # the step before it; None is PyTorch
    failures: int  # kernels between the two that did not pass

    @property
    def gain(self) -> float | None:
        """How many times faster it is than the step before.

        By their times, as the search ranks them, since each speed-up has the noise of its own baseline.
        """
        return over(self.before.time_ms, self.branch.time_ms) if self.before else self.branch.speedup


def story_of(last: Branch) -> list[Step]:
    earlier = Branch.objects.filter(run_id=last.run_id, pk__lte=last.pk)
    above = dict(earlier.values_list("pk", Coalesce("parent_id", "idea__parent_id")))
    line = [last.pk]
    while parent := above.get(line[-1]):
        line.append(parent)
    branches = Branch.objects.select_related("idea", "round").in_bulk(line)
    steps: list[Step] = []
    failures = 0
    for branch in (branches[pk] for pk in reversed(line)):
        if branch.status == BranchStatus.OK or branch == last:
            steps.append(Step(branch, steps[-1].branch if steps else None, failures))
            failures = 0
        else:
            failures += 1
    return steps
