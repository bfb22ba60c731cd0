"""The panel for one node of the tree, and the page for one prompt."""

from typing import Any

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from gpu_runner.text import normalise
from search import accounts, engine, review
from search.library import bank
from search.models import Branch, Category, Exchange, ExchangeState, Idea
from search.proposers import PROPOSERS, uses_model
from search.templatetags.figures import sentence
from search.views import source
from search.views.access import Request, action, go_to, needs
from search.views.inputs import find_node, named_in_query, posted_amount, posted_count
from search.views.run import find_run


@needs(accounts.can_view)
def node(request: Request, pk: int, name: str) -> HttpResponse:
    run = find_run(pk)
    try:
        found = find_node(run, name)
    except Http404:
        return render(request, "nodes/missing.html", status=404)
    steerable = (
        accounts.can_launch(request.user) and not run.elsewhere and bool(run.admission and run.admission.ok)
    )
    context: dict[str, Any] = {
        "run": run,
        "node": found,
        "name": name,
        "steerable": steerable,
        "uses_model": uses_model(run.settings.proposer),
        "categories": Category.choices,
        "bank_kernels": bank.kernels(run.settings.target) if steerable else [],
    }
    if isinstance(found, Branch):
        return render(request, "nodes/branch.html", context | _about_branch(found))
    if isinstance(found, Idea):
        return render(request, "nodes/idea.html", context | _about_idea(found))
    return render(request, "nodes/root.html", context)


@needs(accounts.can_view)
def prompt(request: Request, pk: int) -> HttpResponse:
    exchange = get_object_or_404(Exchange.objects.select_related("run", "round", "branch__idea"), pk=pk)
    proposer = PROPOSERS.get(exchange.proposer)
    waits = exchange.state in (ExchangeState.OPEN, ExchangeState.CLAIMED) and bool(
        proposer and proposer.outside
    )
    earlier = named_in_query(request, "after", exchange.run.exchanges.all())
    context = {
        "exchange": exchange,
        "run": exchange.run,
        "waits": waits,
        "writer": exchange.model or (earlier.model if earlier else ""),
        "unusable": earlier if earlier and earlier.error and _asks_again(exchange, earlier) else None,
    }
    return render(request, "runs/prompt.html", context)


@action(accounts.can_launch)
def answer(request: Request, pk: int) -> HttpResponse:
    exchange = engine.answer_prompt(
        get_object_or_404(Exchange, pk=pk),
        normalise(request.POST.get("reply", "")),
        model=request.POST.get("model", "").strip(),
        tokens_in=posted_count(request, "tokens_in"),
        tokens_out=posted_count(request, "tokens_out"),
        cost_usd=posted_amount(request, "cost_usd"),
    )
    waiting = list(engine.open_prompts(exchange.run).filter(state=ExchangeState.OPEN))
    retries = [each for each in waiting if exchange.error and _asks_again(each, exchange)]
    following = next(iter(retries or waiting), None)
    url = reverse("run", args=[exchange.run_id])
    if following:
        url = f"{reverse('prompt', args=[following.pk])}?after={exchange.pk}"
    if retries:
        return go_to(request, url)  # That page says why, beside the reply.
    outcome = f"The reply was of no use. {sentence(exchange.error)}" if exchange.error else "Answered."
    message = f"{outcome} Here is the next open prompt." if following else outcome
    return go_to(request, url, message, messages.ERROR if exchange.error else messages.SUCCESS)


@action(accounts.can_launch)
def release(request: Request, pk: int) -> HttpResponse:
    engine.release_prompt(get_object_or_404(Exchange, pk=pk))
    return go_to(request, reverse("prompt", args=[pk]), "The prompt is open to anyone again.")


def predecessor(branch: Branch) -> Branch | None:
    """The kernel that this one repairs, edits or was seeded by."""
    above = branch.parent or branch.idea.parent
    return above if above and above.kernel else None


def _asks_again(exchange: Exchange, earlier: Exchange) -> bool:
    return (exchange.round_id, exchange.branch_id) == (earlier.round_id, earlier.branch_id)


def _about_idea(idea: Idea) -> dict[str, Any]:
    kernels = list(idea.branches.order_by("pk"))
    return {"idea": idea, "kernels": kernels, "pinned": any(branch.pinned for branch in kernels)}


def _about_branch(branch: Branch) -> dict[str, Any]:
    before = predecessor(branch)
    changes = None
    if branch.kernel and before and before.kernel:
        changes = source.diff(before.kernel.source, branch.kernel.source, branch.kernel.target)
    return {
        "branch": branch,
        "pinned": branch.pinned,
        "verdict": branch.result.verdict if branch.result else None,
        "exchange": branch.exchange,
        "before": before,
        "diff": changes,
        "decision": review.standing_of(branch),
    }
