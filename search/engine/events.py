"""What pages are told. An event carries one thing's whole new state, so applying it twice is harmless."""

import logging
from collections.abc import Callable
from functools import partial

from asgiref.sync import async_to_sync
from channels.layers import get_channel_layer
from django.conf import settings
from django.db import transaction
from pydantic import BaseModel, ConfigDict

from search.models import Branch, Event, EventKind, Exchange, Idea, Round, Run

logger = logging.getLogger(__name__)

WAKE = "run.wake"  # the type of the channel layer's message, so a consumer's method is `run_wake`


class Change(BaseModel):
    model_config = ConfigDict(from_attributes=True, frozen=True)

    id: int


class RunChange(Change):
    state: str
    reason: str
    waiting_for: str
    admission_id: int | None
    round_number: int
    branch_count: int
    best_id: int | None
    tokens: int
    tokens_estimated: bool
    cost_usd: float
    gpu_s: float
    wall_s: float


class RoundChange(Change):
    number: int
    state: str
    note: str


class IdeaChange(Change):
    number: int
    round_id: int
    parent_id: int | None
    text: str
    category: str
    origin: str
    pruned: bool


class BranchChange(Change):
    number: int
    round_id: int
    idea_id: int
    parent_id: int | None
    origin: str
    state: str
    status: str
    time_ms: float | None
    speedup: float | None
    confirmed: bool
    pinned: bool
    pruned: bool


class ExchangeChange(Change):
    kind: str
    state: str
    branch_id: int | None


class ReviewChange(Change):
    """`id` is the branch whose approvals, comments or measurements have changed."""


Subject = Run | Round | Idea | Branch | Exchange | ReviewChange

_CHANGES: dict[type, tuple[EventKind, Callable[[object], Change]]] = {
    Run: (EventKind.RUN, RunChange.model_validate),
    Round: (EventKind.ROUND, RoundChange.model_validate),
    Idea: (EventKind.IDEA, IdeaChange.model_validate),
    Branch: (EventKind.BRANCH, BranchChange.model_validate),
    Exchange: (EventKind.EXCHANGE, ExchangeChange.model_validate),
    ReviewChange: (EventKind.REVIEW, ReviewChange.model_validate),
}


def group_name(run_id: int) -> str:
    return f"run-{run_id}"


def since(run_id: int, number: int, limit: int = 1000) -> list[Event]:
    """The events after `number`, oldest first."""
    return list(Event.objects.filter(run_id=run_id, number__gt=number).order_by("number")[:limit])


def review_changed(branch: Branch) -> None:
    """Tells the run's pages that something was decided, said or measured about a branch."""
    with transaction.atomic():
        run = Run.objects.select_for_update(no_key=True).get(pk=branch.run_id)
        write(run, [ReviewChange(id=branch.pk)])
        run.save(update_fields=["last_event"])


def write(run: Run, subjects: list[Subject]) -> None:
    """The caller holds the run's lock, and saves its `last_event`."""
    events = []
    for subject in subjects:
        kind, describe = _CHANGES[type(subject)]
        run.last_event += 1
        events.append(Event(run=run, number=run.last_event, kind=kind, data=describe(subject).model_dump()))
    Event.objects.bulk_create(events)
    if settings.CHANNEL_LAYERS:
        transaction.on_commit(partial(_wake, run.pk, run.last_event))


def _wake(run_id: int, number: int) -> None:
    try:
        async_to_sync(get_channel_layer().group_send)(group_name(run_id), {"type": WAKE, "number": number})
    except Exception as error:  # The event is stored, so a page catches up at its next poll.
        logger.warning("could not wake the pages of run %s: %s", run_id, error)
