"""The record of how an approved kernel was judged, and of who approved it."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from django.template import Context, Engine

from gpu_runner.contracts import Admission, Document, Environment, Record, Signature, Verdict
from search.models import Approval
from search.review import ShapeStanding, Standing
from search.review.staleness import environment_of

_TEMPLATES = Engine(dirs=[str(Path(__file__).parent / "templates")])


class Decided(Record):
    decision: str
    by: str
    at: datetime
    reason: str
    sizes: str  # empty for the kernel itself
    params: dict[str, int] | None
    environment: Environment


class ShapeEvidence(Record):
    overrides: dict[str, str]
    signature: Signature
    environment: Environment
    admission: Admission
    verdict: Verdict  # the latest confirmation
    measured_at: datetime
    stale: list[str]

    @property
    def sizes(self) -> str:
        return _assignments(self.overrides)

    @property
    def tuning(self) -> str:
        return _assignments(self.verdict.params or {})


class Evidence(Document):
    package: str
    operator: str
    run: str
    idea: str
    origin: str
    model: str  # that wrote the kernel
    kernel_hash: str
    shapes: list[ShapeEvidence]
    decisions: list[Decided]

    def render(self, template: str) -> str:
        return _TEMPLATES.get_template(template).render(Context({"evidence": self}))


def evidence_of(standing: Standing, package: str) -> Evidence:
    branch = standing.branch
    return Evidence(
        package=package,
        operator=str(branch.run.operator),
        run=branch.run.name,
        idea=branch.idea.text,
        origin=branch.origin,
        model=branch.model,
        kernel_hash=standing.own.approvals[-1].result.kernel.hash,
        shapes=[_shape(shape) for shape in standing.approved_shapes],
        decisions=[_decided(approval) for approval in standing.history],
    )


def _assignments(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _shape(shape: ShapeStanding) -> ShapeEvidence:
    result = shape.result
    assert result and result.admission.report.signature, "an approved shape has a confirmed result"
    return ShapeEvidence(
        overrides=result.admission.overrides,
        signature=result.admission.report.signature,
        environment=environment_of(result),
        admission=result.admission.report,
        verdict=result.verdict,
        measured_at=result.created_at,
        stale=shape.changes,
    )


def _decided(approval: Approval) -> Decided:
    return Decided(
        decision=approval.get_decision_display(),
        by=approval.username,
        at=approval.created_at,
        reason=approval.reason,
        sizes=str(approval.shape or ""),
        params=approval.result.params,
        environment=environment_of(approval.result),
    )
