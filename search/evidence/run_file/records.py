"""The lines of a run file. They are spelt out here, so that the format holds still when the tables change.

Each kind of line is numbered from 0 in the order of the file, and a field that ends in `_id` holds such a
number. Unknown fields and kinds of line are ignored, since later releases may add some.
"""

from datetime import UTC, datetime
from typing import Annotated, ClassVar, Literal
from uuid import UUID

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from gpu_runner import contracts
from gpu_runner.limits import MAX_SOURCE_BYTES
from search.models import (
    BranchState,
    BranchStatus,
    Category,
    ExchangeKind,
    ExchangeState,
    Origin,
    RoundState,
    RunSettings,
    RunState,
)
from search.models.experiment import MAX_ARM_NAME_CHARS, MAX_EXPERIMENT_NAME_CHARS

FORMAT = "kernelweb-run"
VERSION = 1
SUFFIX = ".run.jsonl.xz"
CONTENT_TYPE = "application/x-xz"

Count = Annotated[int, Field(ge=0, lt=2**31)]
Tokens = Annotated[int, Field(ge=0, le=10**13)]
Amount = Annotated[float, Field(ge=0, le=1e15)]
Name = Annotated[str, Field(max_length=200)]
Source = Annotated[str, Field(max_length=MAX_SOURCE_BYTES)]
Moment = Annotated[
    AwareDatetime, Field(gt=datetime(1970, 1, 1, tzinfo=UTC), lt=datetime(3000, 1, 1, tzinfo=UTC))
]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, from_attributes=True)

    TYPE: ClassVar[str]
    REFERS_TO: ClassVar[dict[str, str]] = {}  # field -> the type of line that it numbers


class OperatorPart(Record):
    name: Annotated[str, Field(max_length=100)]
    source: Source


class ExperimentPart(Record):
    uid: UUID
    name: Annotated[str, Field(max_length=MAX_EXPERIMENT_NAME_CHARS)]


class MembershipPart(Record):
    experiment: ExperimentPart
    arm: Annotated[str, Field(max_length=MAX_ARM_NAME_CHARS)]


class RunRecord(Record):
    TYPE = "run"
    REFERS_TO = {"admission_id": "admission", "best_id": "branch"}

    uid: UUID
    name: Name
    operator: OperatorPart
    settings: RunSettings
    membership: MembershipPart | None = None
    admission_id: Count | None
    best_id: Count | None
    state: RunState
    reason: str
    tokens_in: Tokens
    tokens_out: Tokens
    tokens_estimated: bool
    cost_usd: Amount
    cost_unknown: bool
    gpu_s: Amount
    wall_s: Amount
    created_at: Moment
    ended_at: Moment | None


class AdmissionRecord(Record):
    TYPE = "admission"

    report: contracts.Admission
    created_at: Moment


class KernelRecord(Record):
    """It carries no hash: runs share kernels by hash, so the importer works that out for itself."""

    TYPE = "kernel"

    source: Source


class RoundRecord(Record):
    TYPE = "round"
    REFERS_TO = {"seed_ids": "branch"}

    number: Count
    state: RoundState
    seed_ids: list[Count]
    note: str
    best_speedup: Amount | None
    opened_at: Moment
    closed_at: Moment | None


class IdeaRecord(Record):
    TYPE = "idea"
    REFERS_TO = {
        "round_id": "round",
        "parent_id": "branch",
        "exchange_id": "exchange",
        "bank_kernel_id": "kernel",
    }

    number: Count
    key: Annotated[str, Field(max_length=100)]
    round_id: Count
    parent_id: Count | None
    exchange_id: Count | None
    bank_kernel_id: Count | None
    text: str
    category: Category | Literal[""]
    origin: Origin
    pruned: bool
    created_at: Moment


class BranchRecord(Record):
    TYPE = "branch"
    REFERS_TO = {
        "round_id": "round",
        "idea_id": "idea",
        "parent_id": "branch",
        "kernel_id": "kernel",
        "duplicate_of_id": "branch",
        "result_id": "result",
    }

    number: Count
    key: Annotated[str, Field(max_length=100)]
    round_id: Count
    idea_id: Count
    parent_id: Count | None
    kernel_id: Count | None
    duplicate_of_id: Count | None
    result_id: Count | None
    origin: Origin
    model: Name
    repairs: Count
    state: BranchState
    status: BranchStatus | Literal[""]
    message: str
    time_ms: Amount | None
    speedup: Amount | None
    confirmed: bool
    pinned: bool
    pruned: bool
    at_tokens: Tokens
    at_cost_usd: Amount
    at_gpu_s: Amount
    at_wall_s: Amount
    created_at: Moment


class ExchangeRecord(Record):
    TYPE = "exchange"
    REFERS_TO = {"round_id": "round", "branch_id": "branch"}

    key: Annotated[str, Field(max_length=120)]
    round_id: Count
    branch_id: Count | None
    kind: ExchangeKind
    retries: Count
    proposer: Annotated[str, Field(max_length=20)]
    model: Name
    state: ExchangeState
    error: str
    tokens_in: Tokens
    tokens_out: Tokens
    tokens_estimated: bool
    cost_usd: Amount | None
    cut_off: bool
    created_at: Moment
    answered_at: Moment | None
    system: str
    prompt: str
    reply: str
    reasoning: str


class ResultRecord(Record):
    TYPE = "result"
    REFERS_TO = {"kernel_id": "kernel", "admission_id": "admission", "branch_id": "branch"}

    kernel_id: Count
    admission_id: Count
    branch_id: Count | None  # null: first measured for another run
    verdict: contracts.Verdict
    environment: contracts.Environment | None
    created_at: Moment


class CommentRecord(Record):
    """A reviewer's comment or decision. An approval binds only where it was given, so it travels as this."""

    TYPE = "comment"
    REFERS_TO = {"branch_id": "branch"}

    branch_id: Count
    username: Annotated[str, Field(max_length=150)]
    text: str
    created_at: Moment
