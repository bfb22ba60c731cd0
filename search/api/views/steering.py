from typing import Literal

from django.db import transaction
from pydantic import Field

from search import engine
from search.api.auth import LAUNCHER, Request
from search.api.outputs import BranchDetail, BranchOut, IdeaOut, RunDetail
from search.api.routes import Id, Input
from search.api.views.tree import router  # the methods of one path must be on one router
from search.lookup import find, find_if_given
from search.models import Branch, Category, Idea, Run

TAGS = ["steering"]


class IdeaIn(Input):
    text: str
    parent_id: Id | None = Field(None, description="The branch to improve; null: the root.")
    category: Category | Literal[""] = ""
    bank_kernel: str = Field("", description="The key of a bank kernel to attach.")


class BankKernelIn(Input):
    key: str


class KernelIn(Input):
    source: str
    parent_id: Id | None = Field(None, description="The branch of which this is an edit.")
    idea_id: Id | None = Field(None, description="The idea that it carries out.")
    text: str = Field("", description="Its idea in your own words, if it has neither of those.")
    category: Category | Literal[""] = ""


class Marks(Input):
    pinned: bool | None = Field(None, description="A pinned kernel seeds the next rounds.")
    pruned: bool | None = Field(None, description="Nothing more grows from a pruned node.")


class SearchOnIn(Input):
    rounds: int = Field(1, ge=1, le=1000)


@router.post("/runs/{int:run_id}/ideas", auth=LAUNCHER, tags=TAGS)
def add_idea(request: Request, run_id: Id, body: IdeaIn) -> IdeaOut:
    """An idea in your own words, which the run's model then implements."""
    idea = engine.add_idea(
        find(Run, run_id),
        body.text,
        parent=find_if_given(Branch, body.parent_id),
        category=body.category,
        bank_kernel=body.bank_kernel,
        user=request.auth,
    )
    return IdeaOut.model_validate(idea)


@router.post("/ideas/{int:idea_id}/bank-kernel", auth=LAUNCHER, tags=TAGS)
def attach_bank_kernel(request: Request, idea_id: Id, body: BankKernelIn) -> IdeaOut:
    return IdeaOut.model_validate(engine.attach_bank_kernel(find(Idea, idea_id), body.key, user=request.auth))


@router.post("/runs/{int:run_id}/kernels", auth=LAUNCHER, tags=TAGS)
def submit_kernel(request: Request, run_id: Id, body: KernelIn) -> BranchDetail:
    """Has a kernel screened and confirmed, during the run or after it. Poll the branch until it is done."""
    branch = engine.submit_kernel(
        find(Run, run_id),
        body.source,
        parent=find_if_given(Branch, body.parent_id),
        idea=find_if_given(Idea, body.idea_id),
        text=body.text,
        category=body.category,
        user=request.auth,
    )
    return BranchDetail.model_validate(branch)


@router.patch("/ideas/{int:idea_id}", auth=LAUNCHER, tags=TAGS)
def pin_or_prune_idea(request: Request, idea_id: Id, body: Marks) -> IdeaOut:
    _mark(find(Idea, idea_id), body)
    return IdeaOut.model_validate(find(Idea, idea_id))


@router.patch("/branches/{int:branch_id}", auth=LAUNCHER, tags=TAGS)
def pin_or_prune_branch(request: Request, branch_id: Id, body: Marks) -> BranchOut:
    _mark(find(Branch, branch_id), body)
    return BranchOut.model_validate(find(Branch, branch_id))


@router.post("/ideas/{int:idea_id}/search-on", auth=LAUNCHER, tags=TAGS)
def search_on_from_idea(request: Request, idea_id: Id, body: SearchOnIn | None = None) -> RunDetail:
    """More rounds, seeded from this idea's best kernel."""
    return RunDetail.model_validate(engine.search_on(find(Idea, idea_id), rounds=body.rounds if body else 1))


@router.post("/branches/{int:branch_id}/search-on", auth=LAUNCHER, tags=TAGS)
def search_on_from_branch(request: Request, branch_id: Id, body: SearchOnIn | None = None) -> RunDetail:
    """More rounds, seeded from this kernel."""
    run = engine.search_on(find(Branch, branch_id), rounds=body.rounds if body else 1)
    return RunDetail.model_validate(run)


@transaction.atomic
def _mark(node: Idea | Branch, marks: Marks) -> None:
    if marks.pruned is not None:
        engine.prune(node, marks.pruned)
    if marks.pinned is not None:
        engine.pin(node, marks.pinned)
