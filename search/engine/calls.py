"""A worker's call to a model: claims the exchange, waits for the reply, and stores it."""

import random
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from datetime import datetime, timedelta

from django.conf import settings
from django.db import DatabaseError, InterfaceError, OperationalError
from django.db.models import Q
from django.utils import timezone

from search.engine import lifecycle, replies
from search.engine.advancing import advance_unless_queued
from search.engine.edit import Edit, editing, let_go_of_connection
from search.models import Exchange, ExchangeState, Run, RunState
from search.proposers.base import Blocked, Busy, Reply, Request
from search.text import storable

MAX_ATTEMPTS = 9  # about three minutes of backing off
_ATTEMPTS_AT_A_NEW_ADDRESS = 3  # one that has never answered is more likely mistyped than down
_MAX_BACKOFF_S = 60
_MAX_RETRY_AFTER_S = 600

# Set when this process's workers are told to stop, so that they need not wait for replies.
interrupted = threading.Event()


class _Interrupted(Exception):
    pass


def call_model(exchange_id: int) -> None:
    """Does nothing unless the exchange is open, so a message may come twice."""
    if not (claim := _claim(exchange_id)):
        return
    exchange, call = claim
    outcome: Reply | Exception
    try:
        outcome = _wait_for(call, exchange)
    except (Busy, Blocked, _Interrupted) as error:
        outcome = error
    _settle_patiently(exchange, outcome)
    advance_unless_queued(exchange.run_id)


def reopen(edit: Edit, exchange: Exchange, **values: object) -> None:
    """Its attempt token stays until the next claim, so that a late reply need not be paid for again."""
    state = ExchangeState.OPEN if replies.is_wanted(edit, exchange) else ExchangeState.CANCELLED
    edit.update(exchange, state=state, sent_at=None, lease_until=None, **values)


def under_way(run: Run) -> int:
    """How many of the run's calls wait for their reply, with a living worker."""
    return run.exchanges.filter(state=ExchangeState.CLAIMED, lease_until__gt=timezone.now()).count()


def _claim(exchange_id: int) -> tuple[Exchange, Callable[[], Reply]] | None:
    due = Q(not_before=None) | Q(not_before__lte=timezone.now())
    claimable = Exchange.objects.filter(due, pk=exchange_id, state=ExchangeState.OPEN)
    if interrupted.is_set() or not (run_id := claimable.values_list("run_id", flat=True).first()):
        return None
    with editing(run_id) as edit:
        exchange, call = claimable.first(), edit.proposer.call
        if not exchange or not call or edit.run.state != RunState.RUNNING:
            return None
        lease = {"attempt": uuid.uuid4().hex, "claimed_at": timezone.now(), "lease_until": _lease_end()}
        edit.update(exchange, state=ExchangeState.CLAIMED, **lease)
    request = Request(exchange.model, exchange.messages, exchange.max_reply_tokens, edit.settings.temperature)
    return exchange, lambda: call(request)


def _wait_for(call: Callable[[], Reply], exchange: Exchange) -> Reply:
    """The call has a thread of its own, so that this one can renew the lease and keep the deadline."""
    future: Future[Reply] = Future()
    threading.Thread(target=_fulfil, args=(future, call), daemon=True, name="model-call").start()
    started = renewed = time.monotonic()
    while not wait([future], timeout=0.25).done:
        if interrupted.is_set():
            raise _Interrupted
        if time.monotonic() - started > settings.MODEL_DEADLINE_S:
            return Reply("", error=f"No reply came within {settings.MODEL_DEADLINE_S:g} s.")
        if time.monotonic() - renewed > settings.LEASE_S / 4:
            renewed = time.monotonic()
            _renew(exchange)
        let_go_of_connection()
    return future.result()


def _fulfil(future: Future[Reply], call: Callable[[], Reply]) -> None:
    try:
        future.set_result(call())
    except (Busy, Blocked) as error:
        future.set_exception(error)
    except Exception as error:  # Its text could hold the key, so only its kind is passed on.
        future.set_exception(Blocked(f"The call to the model raised {type(error).__name__}."))


def _renew(exchange: Exchange) -> None:
    with suppress(DatabaseError):  # the reply is worth waiting for, even while the database is away
        Exchange.objects.filter(pk=exchange.pk, attempt=exchange.attempt).update(lease_until=_lease_end())


def _settle_patiently(exchange: Exchange, outcome: Reply | Exception) -> None:
    """A reply has been paid for, so it is kept through a restart of the database."""
    give_up_at = time.monotonic() + settings.MODEL_DEADLINE_S
    while True:
        try:
            return _settle(exchange, outcome)
        except (OperationalError, InterfaceError):
            let_go_of_connection()
            if time.monotonic() > give_up_at or interrupted.wait(1):
                raise


def _settle(claimed: Exchange, outcome: Reply | Exception) -> None:
    with editing(claimed.run_id) as edit:
        ours = Exchange.objects.filter(pk=claimed.pk, attempt=claimed.attempt, answered_at=None)
        if not (exchange := ours.first()):
            return
        if isinstance(outcome, Reply):
            replies.store(edit, exchange, outcome)
        elif isinstance(outcome, Busy):
            _back_off(edit, exchange, outcome)
        elif isinstance(outcome, _Interrupted) and not replies.is_wanted(edit, exchange):
            replies.store(edit, exchange, Reply(""))  # its prompt at least is paid for
        else:
            reopen(edit, exchange)
            if isinstance(outcome, Blocked):
                _pause(edit, str(outcome))


def _back_off(edit: Edit, exchange: Exchange, busy: Busy) -> None:
    attempts, cause = exchange.attempts + 1, storable(str(busy))
    backoff_s = min(settings.MODEL_BACKOFF_S * 2**exchange.attempts, _MAX_BACKOFF_S) * random.uniform(1, 1.25)
    wait_s = max(backoff_s, min(busy.retry_after_s, _MAX_RETRY_AFTER_S))
    reopen(
        edit, exchange, attempts=attempts, error=cause, not_before=timezone.now() + timedelta(seconds=wait_s)
    )
    if attempts >= (MAX_ATTEMPTS if busy.reached or edit.run.tokens else _ATTEMPTS_AT_A_NEW_ADDRESS):
        _pause(edit, f"After {attempts} attempts, {cause}")


def _pause(edit: Edit, cause: str) -> None:
    if edit.run.active:
        lifecycle.set_state(edit, RunState.PAUSED, storable(cause))


def _lease_end() -> datetime:
    return timezone.now() + timedelta(seconds=settings.LEASE_S)
