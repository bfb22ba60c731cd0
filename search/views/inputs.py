"""Reads what a request carries."""

import re
from typing import Any, TypeVar

from django.core.paginator import Page, Paginator
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest
from django.shortcuts import get_object_or_404

from search.errors import Refused
from search.models import Branch, Idea, Run
from search.text import storable
from search.views.nodes import ROOT

Row = TypeVar("Row", bound=Model)

ID = "[0-9]{1,18}"
MAX_SEARCH_CHARS = 200


def submitted(request: HttpRequest) -> tuple[Any, ...]:
    """A form's arguments: none for a page that is only being opened."""
    return (request.POST, request.FILES) if request.method == "POST" else ()


def named_in_query(request: HttpRequest, name: str, rows: QuerySet[Row]) -> Row | None:
    if not (text := request.GET.get(name, "")):
        return None
    if not re.fullmatch(ID, text):
        raise Http404
    return get_object_or_404(rows, pk=text)


def posted_count(request: HttpRequest, name: str) -> int | None:
    text = request.POST.get(name, "").strip()
    if text and not re.fullmatch(ID, text):
        raise Refused(f"The {name.replace('_', ' ')} must be a whole number.", name)
    return int(text) if text else None


def posted_amount(request: HttpRequest, name: str) -> float | None:
    text = request.POST.get(name, "").strip()
    try:
        return float(text) if text else None
    except ValueError:
        raise Refused("That is not a number.", name) from None


def search_words(request: HttpRequest) -> list[str]:
    return storable(request.GET.get("q", ""))[:MAX_SEARCH_CHARS].split()


def page_of(request: HttpRequest, rows: QuerySet[Row], size: int = 50) -> Page[Row]:
    return Paginator(rows, size).get_page(request.GET.get("page"))


def find_node(run: Run, name: str) -> Idea | Branch | None:
    """None is the root."""
    if name == ROOT:
        return None
    if not re.fullmatch(f"[ib]{ID}", name):
        raise Http404
    if name[0] == "i":
        return get_object_or_404(
            run.ideas.select_related("round", "parent", "author", "exchange"), pk=name[1:]
        )
    related = (
        "idea__parent__kernel",
        "parent__kernel",
        "round",
        "kernel",
        "result",
        "author",
        "duplicate_of",
    )
    return get_object_or_404(run.branches.select_related(*related), pk=name[1:])
