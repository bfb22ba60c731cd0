"""Reviewing kernels: the queue, one kernel's evidence, the decisions on it, and its downloads."""

import re
from operator import attrgetter

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils.http import content_disposition_header

from gpu_runner.operator_source import settable
from search import accounts, engine, export, review
from search.errors import Refused
from search.models import Branch
from search.text import count
from search.views import charts, source
from search.views.access import Request, action, done, needs
from search.views.inputs import ID, named_in_query, posted_count
from search.views.inspector import predecessor

MAX_CHOICES = 200  # kernels offered for a diff
# A comma or a space separates two sizes only where a NAME= follows, so that (3, 3) stays whole.
_NEXT_SIZE = re.compile(r"[\s,;]+(?=[A-Za-z_]\w*\s*=)")
_BRANCHES = Branch.objects.select_related("run__operator", "run__admission", "kernel", "idea", "round")


@needs(accounts.can_view)
def queue(request: Request) -> HttpResponse:
    approved = review.approved()
    stale = sum(standing.stale and not standing.measuring for standing in approved)
    return render(
        request, "review/queue.html", {"waiting": review.queue(), "approved": approved, "stale": stale}
    )


@needs(accounts.can_view)
def kernel(request: Request, pk: int) -> HttpResponse:
    branch = get_object_or_404(_BRANCHES, pk=pk)
    standing = review.standing_of(branch)
    result = standing.own.result or branch.result
    context = {
        "branch": branch,
        "run": branch.run,
        "standing": standing,
        "waits_for": engine.job_waits_for(standing.job) if standing.job else "",
        "measuring_error": _measuring_error(standing),
        "result": result,
        "verdict": result.verdict if result else None,
        "distributions": charts.distributions(result.verdict) if result else [],
        "sizes": settable(branch.run.operator.source) | standing.own.overrides
        if standing.approved_shapes
        else {},
        "activity": sorted([*standing.history, *branch.comments.all()], key=attrgetter("created_at")),
        "shapes_to_approve": sum(shape.approvable for shape in standing.further),
        "package_name": export.package_name(branch),
        "max_text_chars": review.MAX_TEXT_CHARS,
    }
    return render(request, "review/kernel.html", context)


@needs(accounts.can_view)
def diff(request: Request, pk: int) -> HttpResponse:
    with_source = _BRANCHES.exclude(kernel=None)
    new = get_object_or_404(with_source, pk=pk)
    old = named_in_query(request, "against", with_source) or predecessor(new)
    if re.fullmatch(f"{ID} {ID}", f"{request.GET.get('run')} {request.GET.get('number')}"):
        old = with_source.filter(run_id=request.GET["run"], number=request.GET["number"]).first()
    others = Branch.objects.exclude(kernel=None).exclude(pk=pk).select_related("idea", "run")
    elsewhere = others.filter(run__operator__name=new.run.operator.name, confirmed=True).exclude(run=new.run)
    context = {
        "new": new,
        "old": old,
        "sides": [old, new],
        "diff": source.diff(old.kernel.source, new.kernel.source, new.kernel.target)
        if old and old.kernel and new.kernel
        else None,
        "groups": {
            "This run": others.filter(run=new.run).order_by("-confirmed", "-pk")[:MAX_CHOICES],
            "Confirmed in other runs": elsewhere.order_by("-pk")[:MAX_CHOICES],
        },
    }
    return render(request, "review/diff.html", context)


@action(accounts.can_approve)
def approve(request: Request, pk: int) -> HttpResponse:
    branch = get_object_or_404(Branch, pk=pk)
    review.approve(
        branch, user=request.user, reason=_reason(request), result_id=posted_count(request, "result")
    )
    final = review.standing_of(branch).state is review.State.APPROVED
    return done(
        "Approved." if final else "Your approval is recorded. It takes effect with a second person's."
    )


@action(accounts.can_approve)
def reject(request: Request, pk: int) -> HttpResponse:
    branch = get_object_or_404(Branch, pk=pk)
    review.reject(branch, user=request.user, reason=_reason(request), shape_id=posted_count(request, "shape"))
    return done("Rejected.")


@action(accounts.can_approve)
def revoke(request: Request, pk: int) -> HttpResponse:
    branch = get_object_or_404(Branch, pk=pk)
    review.revoke(branch, user=request.user, reason=_reason(request), shape_id=posted_count(request, "shape"))
    return done("Revoked.")


@action(review.can_take_part)
def comment(request: Request, pk: int) -> HttpResponse:
    review.comment(get_object_or_404(Branch, pk=pk), user=request.user, text=request.POST.get("text", ""))
    return done("Your comment is added.")


@action(review.can_take_part)
def measure_again(request: Request, pk: int) -> HttpResponse:
    review.measure_again(get_object_or_404(Branch, pk=pk), user=request.user)
    return done("Sent to a runner.")


@action(review.can_take_part)
def check_again(request: Request, pk: int) -> HttpResponse:
    jobs = review.check_again(get_object_or_404(Branch, pk=pk), user=request.user)
    return done(f"Sent {count(len(jobs), 'check')} to the runners.")


@action(review.can_take_part)
def check_all_again(request: Request) -> HttpResponse:
    return done(f"Sent {count(len(review.check_all_again(user=request.user)), 'check')} to the runners.")


@action(review.can_take_part)
def try_shapes(request: Request, pk: int) -> HttpResponse:
    sizes = parse_sizes(request.POST.get("sizes", ""))
    shapes = review.try_shapes(get_object_or_404(Branch, pk=pk), sizes, user=request.user)
    return done(f"Tuning and confirming on {count(len(shapes), 'shape')}.")


@action(accounts.can_approve)
def approve_shapes(request: Request, pk: int) -> HttpResponse:
    review.approve_shapes(get_object_or_404(Branch, pk=pk), user=request.user, reason=_reason(request))
    return done("Your approval of the shapes that passed is recorded.")


@needs(accounts.can_view)
def download(request: Request, pk: int, what: str) -> HttpResponse:
    branch = get_object_or_404(_BRANCHES, pk=pk)
    try:
        file = {"package": export.package, "report": export.report, "source": export.kernel_file}[what](
            branch
        )
    except Refused as error:
        return render(request, "review/no_download.html", {"branch": branch, "cause": str(error)}, status=409)
    disposition = content_disposition_header(as_attachment=True, filename=file.name)
    return HttpResponse(file.content, file.content_type, headers={"Content-Disposition": disposition})


def parse_sizes(text: str) -> list[dict[str, str]]:
    """One shape a line, as in `M=512, N=(3, 3)`."""
    shapes = []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        pairs = [part.partition("=") for part in _NEXT_SIZE.split(line.strip().rstrip(",;"))]
        if not all(name.strip().isidentifier() and value.strip() for name, _, value in pairs):
            raise Refused(f"Line {number} is not of the form NAME=VALUE, NAME=VALUE.", "sizes")
        shapes.append({name.strip(): value.strip() for name, _, value in pairs})
    return shapes


def _measuring_error(standing: review.Standing) -> str:
    """A further shape's own row says why it failed, and that is no fault of the kernel on its own sizes."""
    shape_jobs = {each.shape.job_id for each in standing.further if each.shape}
    return standing.job.error if standing.job and standing.job.pk not in shape_jobs else ""


def _reason(request: Request) -> str:
    return request.POST.get("reason", "")
