from collections.abc import Iterator, Sequence
from typing import TypeVar

from django.db.models import Model, QuerySet

Row = TypeVar("Row", bound=Model)

BATCH_ROWS = 100


def in_batches(rows: QuerySet[Row], ids: Sequence[int]) -> Iterator[Row]:
    """These rows by ascending id, a few at a time. No cursor stays open while a slow reader downloads."""
    for start in range(0, len(ids), BATCH_ROWS):
        yield from rows.filter(pk__in=ids[start : start + BATCH_ROWS]).order_by("pk")


def ids_of(rows: QuerySet[Row]) -> list[int]:
    return list(rows.order_by("pk").values_list("pk", flat=True))
