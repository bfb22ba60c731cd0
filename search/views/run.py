"""A run's tabs. They share a heading, which every event refreshes."""

from dataclasses import dataclass
from typing import Any

from django.db.models import Count, Q
from django.http import HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.cache import never_cache
from django.views.decorators.gzip import gzip_page

from search import accounts, engine, evidence
from search.models import Run
from search.models.choices import OPEN_BRANCH_STATES
from search.proposers import uses_model
from search.templatetags import figures
from search.views import charts, nodes, table
from search.views.access import Request, needs
from search.views.failures import failures_of
from search.views.inputs import named_in_query, page_of
from search.views.story import story_of


@dataclass(frozen=True)
class Spending:
    label: str
    spent: str
    cap: str = ""
    share: float = 0


def find_run(pk: int) -> Run:
    related = ("operator", "admission", "best__result", "owner", "cloned_from", "membership__experiment")
    return get_object_or_404(Run.objects.select_related(*related), pk=pk)


def render_tab(request: Request, run: Run, tab: str, **context: Any) -> HttpResponse:
    settings = run.settings
    latest = run.branches.filter(round__number=run.round_number)
    heading = {
        "run": run,
        "tab": tab,
        "settings": settings,
        "uses_model": uses_model(run.settings.proposer),
        "round": run.rounds.filter(number=run.round_number).first(),
        "round_work": latest.aggregate(
            all=Count("pk"), ended=Count("pk", filter=~Q(state__in=OPEN_BRANCH_STATES))
        ),
        "spending": spending_of(run),
        "open_prompts": engine.open_prompts(run).count(),
    }
    return render(request, f"runs/{tab}.html", heading | context)


@needs(accounts.can_view)
def tree(request: Request, pk: int) -> HttpResponse:
    return render_tab(request, find_run(pk), "tree", filters=table.FILTERS)


@needs(accounts.can_view)
@never_cache
@gzip_page
def tree_data(request: Request, pk: int) -> HttpResponse:
    return JsonResponse(
        nodes.snapshot(get_object_or_404(Run, pk=pk)), json_dumps_params={"separators": (",", ":")}
    )


@needs(accounts.can_view)
def branches(request: Request, pk: int) -> HttpResponse:
    run = find_run(pk)
    page = page_of(request, table.rows(request, run), table.PAGE_SIZE)
    return render_tab(request, run, "table", page=page, columns=table.columns(request), filters=table.FILTERS)


@needs(accounts.can_view)
def story(request: Request, pk: int) -> HttpResponse:
    run = find_run(pk)
    last = named_in_query(request, "of", run.branches.all()) or run.best
    return render_tab(request, run, "story", last=last, steps=story_of(last) if last else [])


@needs(accounts.can_view)
def progress(request: Request, pk: int) -> HttpResponse:
    run = find_run(pk)
    rounds = list(run.rounds.order_by("number").annotate(kernels=Count("branches")))
    return render_tab(
        request,
        run,
        "progress",
        charts=charts.best_so_far(run, rounds),
        rounds=rounds,
        failures=failures_of(run),
        yields=evidence.run_yield(run),
    )


@needs(accounts.can_view)
def prompts(request: Request, pk: int) -> HttpResponse:
    run = find_run(pk)
    exchanges = run.exchanges.select_related("round", "branch").defer(
        "system", "prompt", "reply", "reasoning"
    )
    return render_tab(request, run, "prompts", page=page_of(request, exchanges.order_by("-pk")))


@needs(accounts.can_view)
def details(request: Request, pk: int) -> HttpResponse:
    return render_tab(request, find_run(pk), "details")


def spending_of(run: Run) -> list[Spending]:
    settings = run.settings
    about = "≈" if run.tokens_estimated else ""
    cost = figures.usd(run.cost_usd)
    if run.cost_unknown:
        cost = f"over {cost}" if run.cost_usd else "not known"
    rows = [
        (
            "Tokens, estimated" if about else "Tokens",
            about + figures.compact(run.tokens),
            run.tokens,
            settings.max_tokens,
            figures.compact,
        ),
        ("Cost", cost, run.cost_usd, settings.max_usd, figures.usd),
        ("Runner time", figures.duration(run.gpu_s), run.gpu_s, settings.max_gpu_s, figures.duration),
        ("Wall time", figures.duration(run.wall_s), run.wall_s, settings.max_wall_s, figures.duration),
    ]
    return [
        Spending(label, shown, write(cap), spent / cap) if cap else Spending(label, shown)
        for label, shown, spent, cap, write in (rows if uses_model(run.settings.proposer) else rows[2:])
    ]
