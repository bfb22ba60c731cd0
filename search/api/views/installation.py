"""What this installation offers."""

from ninja import Query

from gpu_runner.contracts import Target
from search import accounts, proposers, strategies
from search.api.auth import Request
from search.api.outputs import JobOut, Output, RunnerOut
from search.api.routes import Id, Page, Paging, Routes
from search.library import bank
from search.lookup import find
from search.models import Category, Job, Runner
from search.proposers import endpoints

router = Routes(tags=["installation"])


class Me(Output):
    name: str
    roles: list[str]


class Options(Output):
    proposers: dict[str, str]
    strategies: dict[str, str]
    categories: dict[str, str]
    models: list[str]


class BankKernelOut(Output):
    key: str
    operator: str
    target: str
    idea: str
    category: str
    precision: str
    approved: bool
    source: str


@router.get("/me")
def get_me(request: Request) -> Me:
    """The token's user, with the roles that this token has."""
    return Me(name=request.auth.username, roles=sorted(accounts.roles_of(request.auth)))


@router.get("/options")
def get_options(request: Request) -> Options:
    """The names that a run's settings and an idea may use."""
    return Options(
        proposers={name: proposer.summary for name, proposer in proposers.PROPOSERS.items()},
        strategies={name: strategy.summary for name, strategy in strategies.STRATEGIES.items()},
        categories={name: str(label) for name, label in Category.choices},
        models=endpoints.model_names(),
    )


@router.get("/bank")
def list_bank_kernels(request: Request, target: Target, operator: str = "") -> list[BankKernelOut]:
    """The built-in kernels and the approved ones, of one operator's name if it is given."""
    kernels = [kernel for kernel in bank.kernels(target) if operator in ("", kernel.operator)]
    return [BankKernelOut.model_validate(kernel) for kernel in kernels]


@router.get("/runners")
def list_runners(request: Request, paging: Query[Paging]) -> Page[RunnerOut]:
    return paging.of(Runner.objects.all(), RunnerOut)


@router.get("/jobs/{int:job_id}")
def get_job(request: Request, job_id: Id) -> JobOut:
    """An admission or a measurement that was asked for. It has ended once it is done, failed or cancelled."""
    return JobOut.model_validate(find(Job, job_id))
