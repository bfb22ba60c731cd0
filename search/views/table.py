"""The tree as a table. Its search and filters mean the same as the tree's, in static/js/tree/model.js."""

import re
from typing import NamedTuple

from django.db.models import F, Q, QuerySet
from django.http import HttpRequest

from search.models import Branch, BranchStatus, Run
from search.models.choices import OPEN_BRANCH_STATES
from search.views.inputs import search_words
from search.views.nodes import FAILURES

PAGE_SIZE = 100
DEFAULT_SORT = "-speedup"


class Filter(NamedTuple):
    label: str
    condition: Q


class Column(NamedTuple):
    label: str
    style: str  # its heading's CSS class
    order: str  # "ascending" or "descending" if the table is sorted by it
    next_sort: str


FILTERS = {
    "": Filter("All kernels", Q()),
    "faster": Filter("Faster than PyTorch", Q(status=BranchStatus.OK, speedup__gt=1)),
    "confirmed": Filter("Confirmed", Q(confirmed=True)),
    "failed": Filter("Failed", Q(status__in=FAILURES) & ~Q(state__in=OPEN_BRANCH_STATES)),
    "pending": Filter("Under way", Q(state__in=OPEN_BRANCH_STATES)),
    "pinned": Filter("Pinned", Q(pinned=True)),
}
_COLUMNS = {
    "number": ("Kernel", "number"),
    "round": ("Round", "round__number"),
    "idea": ("Idea", "idea__number"),
    "category": ("Category", "idea__category"),
    "model": ("Written by", "model"),
    "status": ("Status", "status"),
    "time": ("Time", "time_ms"),
    "speedup": ("Speed-up", "speedup"),
}
# Beside the inspector, and on a phone, the lesser columns make way for the figures.
_STYLES = dict.fromkeys(("round", "category", "model"), "roomy-only") | {
    "time": "number",
    "speedup": "number",
}


def rows(request: HttpRequest, run: Run) -> QuerySet[Branch]:
    branches = run.branches.filter(FILTERS.get(request.GET.get("show", ""), FILTERS[""]).condition)
    for word in search_words(request):
        condition = Q(idea__text__icontains=word) | Q(idea__category__icontains=word)
        branches = branches.filter(
            condition | Q(number=word[1:]) if re.fullmatch("#[0-9]{1,9}", word) else condition
        )
    sort = _sort(request)
    key = F(_COLUMNS[sort.removeprefix("-")][1])
    order = key.desc(nulls_last=True) if sort.startswith("-") else key.asc(nulls_last=True)
    return branches.select_related("idea", "round").order_by(order, "number")


def columns(request: HttpRequest) -> list[Column]:
    sort, found = _sort(request), []
    for name, (label, _) in _COLUMNS.items():
        order = {name: "ascending", f"-{name}": "descending"}.get(sort, "")
        descends = order == "ascending" or (not order and name == "speedup")
        found.append(Column(label, _STYLES.get(name, ""), order, f"-{name}" if descends else name))
    return found


def _sort(request: HttpRequest) -> str:
    sort = request.GET.get("sort", "")
    return sort if sort.removeprefix("-") in _COLUMNS else DEFAULT_SORT
