"""The bank: the kernels that ship as files under bank/, and those that were approved here."""

import re
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

from gpu_runner.contracts import Precision, Target
from gpu_runner.plan import PlanError, kernel_hash, parse_plan, variants
from gpu_runner.text import read_source
from search.errors import Refused
from search.library import FOLDER
from search.library.computation import Computation, builtin_computations, rename_buffers
from search.models import Admission, BankEntry, BenchmarkResult, Operator

_HEADER = re.compile(r"^// (idea|category|precision): (.*(?:\n//  +.*)*)", re.MULTILINE)
_plan = lru_cache(maxsize=512)(parse_plan)


@dataclass(frozen=True)
class BankKernel:
    key: str  # "softmax/vector_exp.cpp" or "approved/12"
    operator: str
    name: str
    target: Target
    idea: str
    category: str
    precision: Precision
    source: str
    approved: bool
    computation: Computation


def kernels(target: str | None = None) -> list[BankKernel]:
    """The approved ones, newest first, then the built-in ones."""
    entries = BankEntry.objects.select_related("result__kernel", "result__admission__operator").order_by(
        "-id"
    )
    return [each for each in (*map(_approved, entries), *_builtin()) if target in (None, each.target)]


def find(key: str) -> BankKernel:
    for kernel in kernels():
        if kernel.key == key:
            return kernel
    raise Refused(f"The bank has no kernel {key[:100]!r}.", "bank_kernel")


def covers(operator: Operator, target: str) -> bool:
    """Whether the bank is known to hold a kernel for the operator. An admission may show that it does."""
    if any(kernel.computation.source_hash == operator.source_hash for kernel in kernels(target)):
        return True
    admission = operator.admissions.filter(target=target, status="ok").order_by("id").last()
    return bool(admission and fitting(admission))


def fitting(admission: Admission) -> list[BankKernel]:
    """The kernels that a runner can judge under this admission, with its names for the buffers."""
    return [fitted for kernel in kernels(admission.target) if (fitted := fit(kernel, admission))]


def fit(kernel: BankKernel, admission: Admission) -> BankKernel | None:
    report = admission.report
    names = kernel.computation.names_in(Computation.of(admission.operator.source_hash, report))
    if names is None or not report.signature or not report.environment:
        return None
    if kernel.target != admission.target or kernel.precision not in (Precision.FP32, report.precision):
        return None
    source = rename_buffers(kernel.source, names)
    try:
        variants(_plan(source), report.signature, report.environment.device)
    except PlanError:
        return None
    return replace(kernel, source=source)


def related(admission: Admission) -> list[BankKernel]:
    """Kernels to learn from that do not fit, nearest first, as a matmul is to a convolution."""
    report = admission.report
    computation = Computation.of(admission.operator.source_hash, report)
    arch = report.environment.device.arch if report.environment else ""
    akin = [
        (kinship, kernel.precision == report.precision, kernel)
        for kernel in kernels(admission.target)
        if (kinship := kernel.computation.kinship(computation))
        and _runs_on(kernel, arch)
        and not fit(kernel, admission)
    ]
    return [kernel for *_, kernel in sorted(akin, key=lambda entry: entry[:2], reverse=True)]


def add(result: BenchmarkResult) -> None:
    """Puts an approved kernel in the bank, under the idea of the branch that found it."""
    if not result.confirmed or result.elsewhere:
        raise Refused("Only a kernel that was confirmed here can join the bank.")
    idea = result.branch.idea if result.branch else None
    described = {"idea": idea.text, "category": idea.category} if idea else {"idea": "An approved kernel."}
    BankEntry.objects.get_or_create(result=result, defaults=described)


def remove(result: BenchmarkResult) -> None:
    BankEntry.objects.filter(result=result).delete()


@cache
def builtin_hashes() -> frozenset[str]:
    return frozenset(kernel_hash(kernel.source) for kernel in _builtin())


def _runs_on(kernel: BankKernel, arch: str) -> bool:
    try:
        chips = _plan(kernel.source).arch
    except PlanError:
        return False
    return not chips or arch.rstrip("af") in (chip.rstrip("af") for chip in chips)


@cache
def _builtin() -> list[BankKernel]:
    return [
        _read(path, target)
        for target in Target
        for path in sorted((FOLDER / "bank").glob(f"*/*{target.suffix}"))
    ]


def _read(path: Path, target: Target) -> BankKernel:
    source = read_source(path)
    header = {name: " ".join(text.replace("\n//", " ").split()) for name, text in _HEADER.findall(source)}
    return BankKernel(
        key=f"{path.parent.name}/{path.name}",
        operator=path.parent.name,
        name=path.stem,
        target=target,
        idea=header["idea"],
        category=header["category"],
        precision=Precision(header["precision"]),
        source=source,
        approved=False,
        computation=builtin_computations()[path.parent.name],
    )


def _approved(entry: BankEntry) -> BankKernel:
    kernel, admission = entry.result.kernel, entry.result.admission
    return BankKernel(
        key=f"approved/{entry.pk}",
        operator=admission.operator.name,
        name=str(kernel),
        target=Target(kernel.target),
        idea=entry.idea,
        category=entry.category,
        precision=Precision(admission.precision),
        source=kernel.source,
        approved=True,
        computation=Computation.of(admission.operator.source_hash, admission.report),
    )
