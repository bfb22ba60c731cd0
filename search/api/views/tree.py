"""Reading a run: an idea hangs under a branch or the root, a branch under its idea or the one it revises."""

from ninja import Query

from search.api import outputs
from search.api.auth import Request
from search.api.routes import Id, Page, Paging, Routes
from search.lookup import find
from search.models import Branch, BranchStatus, Exchange, Idea, Run

router = Routes(tags=["tree"])

LONG_COLUMNS = ("system", "prompt", "reply", "reasoning")


@router.get("/runs/{int:run_id}/rounds")
def list_rounds(request: Request, run_id: Id, paging: Query[Paging]) -> Page[outputs.RoundOut]:
    return paging.of(find(Run, run_id).rounds.all(), outputs.RoundOut)


@router.get("/runs/{int:run_id}/ideas")
def list_ideas(request: Request, run_id: Id, paging: Query[Paging]) -> Page[outputs.IdeaOut]:
    """An idea's `parent_id` is the branch above it; null at the root."""
    return paging.of(find(Run, run_id).ideas.all(), outputs.IdeaOut)


@router.get("/runs/{int:run_id}/branches")
def list_branches(
    request: Request,
    run_id: Id,
    paging: Query[Paging],
    status: BranchStatus | None = None,
    confirmed: bool | None = None,
) -> Page[outputs.BranchOut]:
    """A branch's `parent_id` is the branch that it repairs or edits."""
    branches = find(Run, run_id).branches.all()
    if status:
        branches = branches.filter(status=status)
    if confirmed is not None:
        branches = branches.filter(confirmed=confirmed)
    return paging.of(branches, outputs.BranchOut)


@router.get("/runs/{int:run_id}/events")
def list_events(request: Request, run_id: Id, paging: Query[Paging]) -> Page[outputs.EventOut]:
    """Events are numbered 1, 2, 3 and so on with no gap, and here `after` is such a number."""
    return paging.of(find(Run, run_id).events.all(), outputs.EventOut, key="number")


@router.get("/runs/{int:run_id}/exchanges")
def list_exchanges(
    request: Request, run_id: Id, paging: Query[Paging], branch_id: Id | None = None
) -> Page[outputs.ExchangeOut]:
    """Every prompt, with what its reply cost."""
    exchanges = find(Run, run_id).exchanges.defer(*LONG_COLUMNS)
    return paging.of(exchanges.filter(branch_id=branch_id) if branch_id else exchanges, outputs.ExchangeOut)


@router.get("/exchanges/{int:exchange_id}")
def get_exchange(request: Request, exchange_id: Id) -> outputs.ExchangeDetail:
    """A prompt and its reply."""
    return outputs.ExchangeDetail.model_validate(find(Exchange, exchange_id))


@router.get("/ideas/{int:idea_id}")
def get_idea(request: Request, idea_id: Id) -> outputs.IdeaOut:
    return outputs.IdeaOut.model_validate(find(Idea, idea_id))


@router.get("/branches/{int:branch_id}")
def get_branch(request: Request, branch_id: Id) -> outputs.BranchDetail:
    """Its kernel and its latest verdict, which is final once `state` is done."""
    return outputs.BranchDetail.model_validate(find(Branch, branch_id))


@router.get("/branches/{int:branch_id}/results")
def list_results(request: Request, branch_id: Id, paging: Query[Paging]) -> Page[outputs.ResultOut]:
    """Every verdict that was measured for this branch."""
    return paging.of(find(Branch, branch_id).results.all(), outputs.ResultOut)
