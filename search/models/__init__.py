from search.models.accounts import ApiToken, LoginAttempt, TokenKind
from search.models.choices import (
    BranchState,
    BranchStatus,
    Category,
    EventKind,
    ExchangeKind,
    ExchangeState,
    JobKind,
    JobState,
    Origin,
    Provenance,
    RoundState,
    RunState,
    Transport,
)
from search.models.exchange import Exchange
from search.models.experiment import Experiment, ExperimentRun
from search.models.job import Job, JobKernel, Runner
from search.models.kernel import BankEntry, BenchmarkResult, Kernel
from search.models.operator import Admission, Operator
from search.models.review import Approval, Comment, Decision, Shape
from search.models.run import Event, Round, Run
from search.models.run_settings import Budget, RunSettings
from search.models.tree import Branch, Idea

__all__ = [
    "Admission",
    "ApiToken",
    "Approval",
    "BankEntry",
    "BenchmarkResult",
    "Branch",
    "BranchState",
    "BranchStatus",
    "Budget",
    "Category",
    "Comment",
    "Decision",
    "Event",
    "EventKind",
    "Exchange",
    "ExchangeKind",
    "ExchangeState",
    "Experiment",
    "ExperimentRun",
    "Idea",
    "Job",
    "JobKernel",
    "JobKind",
    "JobState",
    "Kernel",
    "LoginAttempt",
    "Operator",
    "Origin",
    "Provenance",
    "Round",
    "RoundState",
    "Run",
    "RunSettings",
    "RunState",
    "Runner",
    "Shape",
    "TokenKind",
    "Transport",
]
