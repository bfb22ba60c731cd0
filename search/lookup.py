"""Finds rows by the ids that people and programs give."""

from typing import TypeVar

from django.db.models import Model, QuerySet

from search.errors import Refused

Row = TypeVar("Row", bound=Model)


class NotFound(Refused):
    pass


def find(among: type[Row] | QuerySet[Row], pk: int) -> Row:
    rows = among if isinstance(among, QuerySet) else among._default_manager.all()
    if (row := rows.filter(pk=pk).first()) is None:
        raise NotFound(f"There is no {rows.model._meta.verbose_name} {pk}.")
    return row


def find_if_given(among: type[Row] | QuerySet[Row], pk: int | None) -> Row | None:
    return None if pk is None else find(among, pk)
