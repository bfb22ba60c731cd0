"""The `agent` proposer over HTTP."""

from ninja import Query
from pydantic import Field

from search import engine
from search.api.auth import LAUNCHER, Request
from search.api.outputs import Claimed, ExchangeOut
from search.api.routes import Id, Input, Page, Paging, Routes
from search.api.views.tree import LONG_COLUMNS
from search.lookup import find, find_if_given
from search.models import Exchange, Run

router = Routes(tags=["agent prompts"])


class ClaimIn(Input):
    run_id: Id | None = Field(None, description="Null: any run.")
    prompt_id: Id | None = Field(None, description="Null: the oldest open prompt.")


class ReleaseIn(Input):
    attempt: str = Field("", description="The claim's. Without it, anyone's claim is released.")


class AnswerIn(Input):
    reply: str
    attempt: str = Field("", description="The claim's. An open prompt may be answered without one.")
    model: str = Field("", max_length=200, description="The model that wrote the reply.")
    tokens_in: int | None = Field(None, ge=0, le=10**8, description="Null: estimated, and marked so.")
    tokens_out: int | None = Field(None, ge=0, le=10**8)
    cost_usd: float | None = Field(None, ge=0, le=10**4)


@router.get("/prompts")
def list_prompts(request: Request, paging: Query[Paging], run_id: Id | None = None) -> Page[ExchangeOut]:
    """The open and the claimed prompts of runs whose proposer is `agent`. A prompt is an exchange."""
    return paging.of(engine.open_prompts(find_if_given(Run, run_id)).defer(*LONG_COLUMNS), ExchangeOut)


@router.post("/prompts/claim", auth=LAUNCHER)
def claim_prompt(request: Request, body: ClaimIn | None = None) -> Claimed:
    """Takes a prompt, so that no other agent answers it too. A claim does not expire."""
    body = body or ClaimIn()
    wanted, run = find_if_given(Exchange, body.prompt_id), find_if_given(Run, body.run_id)
    return Claimed.of(engine.claim_prompt(wanted, run=run, by=request.auth.username))


@router.post("/prompts/{int:prompt_id}/release", auth=LAUNCHER)
def release_prompt(request: Request, prompt_id: Id, body: ReleaseIn | None = None) -> ExchangeOut:
    """Gives a claimed prompt back unanswered."""
    return ExchangeOut.model_validate(
        engine.release_prompt(find(Exchange, prompt_id), body.attempt if body else "")
    )


@router.post("/prompts/{int:prompt_id}/answer", auth=LAUNCHER)
def answer_prompt(request: Request, prompt_id: Id, body: AnswerIn) -> ExchangeOut:
    """`state` is then used, or failed with an `error` if the reply held nothing of use."""
    return ExchangeOut.model_validate(engine.answer_prompt(find(Exchange, prompt_id), **body.model_dump()))
