from datetime import datetime

from ninja import Query
from pydantic import Field

from search import review
from search.api.auth import APPROVER, Request, Token
from search.api.inputs import Reason
from search.api.outputs import BranchOut, JobOut, Output, via
from search.api.routes import Id, Input, Limit, Page, Paging, Routes
from search.lookup import find
from search.models import Branch

router = Routes(tags=["review"])

PARTICIPANT = Token(review.can_take_part, "the launcher or the approver role")


class DecisionOut(Output):
    id: int
    decision: str
    final: bool = Field(description="False for the first of two approvals.")
    username: str
    reason: str
    result_id: int
    shape_id: int | None
    created_at: datetime


class ShapeOut(Output):
    shape_id: int | None = via("shape", "pk", description="Null for the run's own sizes.")
    overrides: dict[str, str]
    state: review.State
    message: str
    result_id: int | None = via("result", "pk", description="The verdict that a decision is taken on.")
    speedup: float | None = via("result", "speedup")
    approvable: bool


class StandingOut(Output):
    branch: BranchOut
    state: review.State
    measuring: bool
    job: JobOut | None = Field(description="The latest measurement that someone asked for.")
    stale: bool
    changes: list[str] = Field(description="Why its approval is stale.")
    own: ShapeOut
    further: list[ShapeOut]
    history: list[DecisionOut]


class CommentOut(Output):
    id: int
    username: str
    text: str
    created_at: datetime


class CommentIn(Input):
    text: str


class ApproveIn(Reason):
    result_id: Id | None = Field(None, description="The result that you read; refused if there is a newer.")


class TurnDownIn(Reason):
    shape_id: Id | None = Field(None, description="Null: the kernel on all of its sizes.")


class ShapesIn(Input):
    sizes: list[dict[str, str]] = Field(examples=[[{"batch_size": "512"}]], max_length=review.MAX_SHAPES)


class ApproveShapesIn(Reason):
    shape_ids: list[Id] | None = Field(None, description="Null: all that passed.")


@router.get("/review/queue")
def list_waiting_for_review(request: Request, limit: Limit = 50) -> list[StandingOut]:
    """Newest first: each run's undecided best, and approvals that are stale, have failed or lack someone."""
    return [StandingOut.model_validate(standing) for standing in review.queue(limit)]


@router.get("/review/approved")
def list_approved(request: Request) -> list[StandingOut]:
    """Newest first, stale ones included."""
    return [StandingOut.model_validate(standing) for standing in review.approved()]


@router.post("/review/check-again", auth=PARTICIPANT)
def check_all_stale_approvals(request: Request) -> list[JobOut]:
    return [JobOut.model_validate(job) for job in review.check_all_again(user=request.auth)]


@router.get("/branches/{int:branch_id}/review")
def get_standing(request: Request, branch_id: Id) -> StandingOut:
    """Where the kernel stands, with every decision on it."""
    return _standing(branch_id)


@router.post("/branches/{int:branch_id}/approve", auth=APPROVER)
def approve_kernel(request: Request, branch_id: Id, body: ApproveIn) -> StandingOut:
    """The kernel must have been confirmed here."""
    review.approve(find(Branch, branch_id), user=request.auth, reason=body.reason, result_id=body.result_id)
    return _standing(branch_id)


@router.post("/branches/{int:branch_id}/reject", auth=APPROVER)
def reject_kernel(request: Request, branch_id: Id, body: TurnDownIn) -> StandingOut:
    review.reject(find(Branch, branch_id), user=request.auth, reason=body.reason, shape_id=body.shape_id)
    return _standing(branch_id)


@router.post("/branches/{int:branch_id}/revoke", auth=APPROVER)
def revoke_approval(request: Request, branch_id: Id, body: TurnDownIn) -> StandingOut:
    review.revoke(find(Branch, branch_id), user=request.auth, reason=body.reason, shape_id=body.shape_id)
    return _standing(branch_id)


@router.get("/branches/{int:branch_id}/comments")
def list_comments(request: Request, branch_id: Id, paging: Query[Paging]) -> Page[CommentOut]:
    return paging.of(find(Branch, branch_id).comments.all(), CommentOut)


@router.post("/branches/{int:branch_id}/comments", auth=PARTICIPANT)
def add_comment(request: Request, branch_id: Id, body: CommentIn) -> CommentOut:
    return CommentOut.model_validate(
        review.comment(find(Branch, branch_id), user=request.auth, text=body.text)
    )


@router.post("/branches/{int:branch_id}/measure", auth=PARTICIPANT)
def measure_again(request: Request, branch_id: Id) -> JobOut:
    """Confirms the kernel once more, at no model's cost."""
    return JobOut.model_validate(review.measure_again(find(Branch, branch_id), user=request.auth))


@router.post("/branches/{int:branch_id}/check-again", auth=PARTICIPANT)
def check_stale_approval(request: Request, branch_id: Id) -> list[JobOut]:
    """Confirms an approved kernel on the software that its runners have now."""
    return [
        JobOut.model_validate(job) for job in review.check_again(find(Branch, branch_id), user=request.auth)
    ]


@router.post("/branches/{int:branch_id}/shapes", auth=PARTICIPANT)
def try_more_shapes(request: Request, branch_id: Id, body: ShapesIn) -> StandingOut:
    """Tunes and confirms an approved kernel on further sizes, each given as changes to the run's."""
    review.try_shapes(find(Branch, branch_id), body.sizes, user=request.auth)
    return _standing(branch_id)


@router.post("/branches/{int:branch_id}/shapes/approve", auth=APPROVER)
def approve_shapes(request: Request, branch_id: Id, body: ApproveShapesIn) -> StandingOut:
    branch = find(Branch, branch_id)
    review.approve_shapes(branch, user=request.auth, reason=body.reason, shape_ids=body.shape_ids)
    return _standing(branch_id)


def _standing(branch_id: int) -> StandingOut:
    return StandingOut.model_validate(review.standing_of(find(Branch, branch_id)))
