"""Rows as the API, the MCP server and the command line show them. Those of the tree extend its events."""

from datetime import datetime
from typing import Any
from uuid import UUID

from pydantic import AliasPath, BaseModel, ConfigDict, Field, model_validator

from gpu_runner import contracts
from search import engine
from search.engine import events
from search.models import Exchange, Job, RunSettings


def via(*path: str, **options: Any) -> Any:
    """A field that is read through a relation, and is null where that is."""
    return Field(None, validation_alias=AliasPath(*path), **options)


class Output(BaseModel):
    model_config = ConfigDict(from_attributes=True, populate_by_name=True)


class OperatorOut(Output):
    id: int
    name: str
    version: int
    builtin: bool
    permitted: bool = Field(description="False: it came with an imported run, and no runner executes it.")
    created_at: datetime


class OperatorDetail(OperatorOut):
    source: str


class AdmissionOut(Output):
    id: int
    operator_id: int
    elsewhere: bool
    report: contracts.Admission


class ResultOut(Output):
    id: int
    admission_id: int
    elsewhere: bool = Field(description="It came with an imported or recorded run.")
    verdict: contracts.Verdict
    environment: contracts.Environment | None
    created_at: datetime


class JobOut(Output):
    id: int
    kind: str
    state: str
    error: str
    admission_id: int | None
    waiting_for: str

    @model_validator(mode="before")
    @classmethod
    def _from_row(cls, job: Any) -> Any:
        return vars(job) | {"waiting_for": engine.job_waits_for(job)} if isinstance(job, Job) else job


class RunnerOut(Output):
    id: int
    name: str
    online: bool
    environment_key: str = Field(description="For a run's `environment` setting.")
    environment: contracts.Environment
    seen_at: datetime


class RunOut(events.RunChange, Output):
    uid: UUID
    name: str
    operator_id: int
    provenance: str = Field(description="local, imported or recorded.")
    ended: bool
    device: str | None = via("admission", "device")
    best_speedup: float | None = via("best", "speedup", description="Confirmed.")
    cost_unknown: bool
    last_event: int
    created_at: datetime
    ended_at: datetime | None


class RunDetail(RunOut):
    settings: RunSettings


class RoundOut(events.RoundChange):
    best_speedup: float | None


class IdeaOut(events.IdeaChange):
    run_id: int
    exchange_id: int | None


class BranchOut(events.BranchChange):
    run_id: int
    model: str
    message: str
    duplicate_of_id: int | None
    at_tokens: int


class BranchDetail(BranchOut, Output):
    waiting_for: str | None = via("run", "waiting_for", description="What its run waits for.")
    kernel_hash: str | None = via("kernel", "hash")
    source: str | None = via("kernel", "source")
    result: ResultOut | None


class EventOut(Output):
    number: int
    kind: str
    data: dict[str, Any] = Field(description="The whole new state of the run, round, idea or branch.")
    created_at: datetime


class ExchangeOut(events.ExchangeChange):
    run_id: int
    round_id: int
    model: str
    claimed_by: str
    error: str
    tokens_in: int
    tokens_out: int
    tokens_estimated: bool
    cost_usd: float | None


class ExchangeDetail(ExchangeOut):
    system: str
    prompt: str
    reply: str
    reasoning: str


class Claim(events.ExchangeChange):
    run_id: int
    attempt: str = Field(description="Give it back with the answer, or to release the prompt.")
    max_reply_tokens: int
    system: str
    prompt: str


class Claimed(Output):
    claim: Claim | None = Field(description="Null: no prompt is open just now.")

    @classmethod
    def of(cls, exchange: Exchange | None) -> "Claimed":
        return cls(claim=Claim.model_validate(exchange) if exchange else None)
