"""Where a kernel stands, worked out from the decisions and verdicts on it. Nothing here is stored."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import TypeVar

from django.db.models import TextChoices, prefetch_related_objects

from gpu_runner.contracts import VerdictStatus
from search.models import Approval, BenchmarkResult, Branch, Decision, Job, JobKernel, Runner, Shape
from search.models.choices import OPEN_JOB_STATES
from search.review.staleness import Staleness, current_environments, environment_of, staleness

Row = TypeVar("Row", Approval, BenchmarkResult, Shape)


class State(TextChoices):
    ELSEWHERE = "elsewhere", "measured elsewhere"
    UNCONFIRMED = "unconfirmed", "not confirmed"
    MEASURING = "measuring", "being measured"
    FAILED = "failed", "failed a check"
    WAITING = "waiting", "waiting for review"
    NEEDS_SECOND = "needs_second", "needs a second approval"
    APPROVED = "approved", "approved"
    REJECTED = "rejected", "rejected"
    REVOKED = "revoked", "revoked"


@dataclass(frozen=True)
class ShapeStanding:
    """A kernel on one set of sizes: the run's own, where `shape` is None, or further ones."""

    shape: Shape | None
    overrides: dict[str, str]
    state: State
    message: str = ""  # why it has failed, or is not confirmed
    result: BenchmarkResult | None = None  # the latest verdict, which is the one that a decision is taken on
    approvals: list[Approval] = field(default_factory=list)  # since the last rejection or revocation
    stale: list[Staleness] = field(default_factory=list)

    @property
    def approvable(self) -> bool:
        decided = self.state in (State.APPROVED, State.ELSEWHERE)
        return not decided and self.result is not None and self.result.confirmed

    @property
    def changes(self) -> list[str]:
        """Why the approval is stale; empty if it is not."""
        return list(dict.fromkeys(change for each in self.stale for change in each.changes))


@dataclass(frozen=True)
class Standing:
    branch: Branch
    own: ShapeStanding
    further: list[ShapeStanding]
    history: list[Approval]  # every decision, oldest first
    measuring: bool  # a runner has, or is to get, a job with this kernel
    job: Job | None  # the latest measurement that someone asked for; its `error` says why it gave no verdict

    @property
    def state(self) -> State:
        return self.own.state

    @property
    def approved_shapes(self) -> list[ShapeStanding]:
        """What a package dispatches on. Further shapes count only while the kernel itself is approved."""
        shapes = [self.own, *self.further] if self.state is State.APPROVED else []
        return [shape for shape in shapes if shape.state is State.APPROVED]

    @property
    def changes(self) -> list[str]:
        return list(dict.fromkeys(change for shape in self.approved_shapes for change in shape.changes))

    @property
    def stale(self) -> bool:
        return bool(self.changes)


def standing_of(branch: Branch) -> Standing:
    return standings_of([branch])[0]


def standings_of(branches: Iterable[Branch]) -> list[Standing]:
    """The same few queries, however many branches there are."""
    branches = list(branches)
    prefetch_related_objects(branches, "run__admission")
    decided = Approval.objects.select_related("result__admission", "result__kernel", "shape")
    history = _by_branch(decided.filter(branch__in=branches).order_by("id"))
    judged = BenchmarkResult.objects.select_related("admission").exclude(status=VerdictStatus.RUNNER_ERROR)
    results = _by_branch(judged.filter(branch__in=branches).order_by("id"))
    shapes = _by_branch(
        Shape.objects.select_related("job__admission").filter(branch__in=branches).order_by("id")
    )
    in_jobs = JobKernel.objects.filter(branch__in=branches, job__state__in=OPEN_JOB_STATES)
    measuring = set(in_jobs.values_list("branch_id", flat=True))
    on_request = JobKernel.objects.filter(branch__in=branches, job__run=None).select_related("job")
    jobs = {each.branch_id: each.job for each in on_request.order_by("id")}
    runners = list(Runner.objects.all())
    return [
        Standing(
            branch=branch,
            own=_own(branch, history[branch.pk], results[branch.pk], runners),
            further=[
                _further(shape, history[branch.pk], results[branch.pk], runners)
                for shape in shapes[branch.pk]
            ],
            history=history[branch.pk],
            measuring=branch.pk in measuring,
            job=jobs.get(branch.pk),
        )
        for branch in branches
    ]


def _by_branch(rows: Iterable[Row]) -> dict[int | None, list[Row]]:
    groups: dict[int | None, list[Row]] = defaultdict(list)
    for row in rows:
        groups[row.branch_id].append(row)
    return groups


def _own(
    branch: Branch, history: list[Approval], results: list[BenchmarkResult], runners: Sequence[Runner]
) -> ShapeStanding:
    overrides = branch.run.admission.overrides if branch.run.admission else {}
    results = [result for result in results if result.admission.overrides == overrides]
    latest = results[-1] if results else None
    if branch.run.elsewhere or any(result.elsewhere for result in results):
        message = "it was measured elsewhere; submit the kernel to a run on your own device to decide on it"
        return ShapeStanding(None, overrides, State.ELSEWHERE, message, latest)
    if not latest:
        return ShapeStanding(None, overrides, State.UNCONFIRMED, branch.message or "it has no verdict yet")
    return _replay(None, overrides, [each for each in history if each.shape is None], results, runners)


def _further(
    shape: Shape, history: list[Approval], results: list[BenchmarkResult], runners: Sequence[Runner]
) -> ShapeStanding:
    job, admission = shape.job, shape.job.admission
    if job.open:
        return ShapeStanding(shape, shape.overrides, State.MEASURING)
    results = [
        result for result in results if admission and result.admission.overrides == admission.overrides
    ]
    if not results:
        refusal = admission.report.message if admission and not admission.ok else ""
        message = refusal or job.error or "the runner could not judge it; try these sizes again"
        return ShapeStanding(shape, shape.overrides, State.FAILED, message)
    # Turning the kernel down also turns down every further shape that had been decided on by then.
    first_id = next((each.pk for each in history if each.shape == shape), None)
    decisions = [
        each
        for each in history
        if each.shape == shape
        or (first_id and each.pk > first_id and each.shape is None and each.decision != Decision.APPROVE)
    ]
    return _replay(shape, shape.overrides, decisions, results, runners)


def _replay(
    shape: Shape | None,
    overrides: dict[str, str],
    decisions: list[Approval],
    results: list[BenchmarkResult],
    runners: Sequence[Runner],
) -> ShapeStanding:
    latest = results[-1]
    approvals = list(takewhile(lambda each: each.decision == Decision.APPROVE, reversed(decisions)))[::-1]
    if decisions and not approvals:
        state = State.REJECTED if decisions[-1].decision == Decision.REJECT else State.REVOKED
        return ShapeStanding(shape, overrides, state, result=latest)
    since = [
        result for result in results if result.pk >= (approvals[-1].result_id if approvals else latest.pk)
    ]
    # A later pass does not undo a failure, which may be a race: a person has to approve again.
    if failures := [result for result in since if result.status != VerdictStatus.OK]:
        return ShapeStanding(shape, overrides, State.FAILED, failures[-1].verdict.message, latest, approvals)
    if not approvals:
        if latest.confirmed:
            return ShapeStanding(shape, overrides, State.WAITING, result=latest)
        return ShapeStanding(shape, overrides, State.UNCONFIRMED, "it has only passed a screen", latest)

    signed = approvals[-1].result
    evidence = [result for result in since if result.confirmed and result.params == signed.params]
    if not approvals[-1].final:
        return ShapeStanding(shape, overrides, State.NEEDS_SECOND, "", evidence[-1], approvals)
    confirmed_on = [environment_of(result) for result in evidence]
    stale = staleness(confirmed_on, current_environments(confirmed_on[0].device, runners))
    return ShapeStanding(shape, overrides, State.APPROVED, "", evidence[-1], approvals, stale)
