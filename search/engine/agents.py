"""The prompts of runs with the agent proposer. A claim never expires; anyone may release it."""

import uuid

from django.db.models import QuerySet
from django.utils import timezone

from search.engine import replies
from search.engine.advancing import advance
from search.engine.edit import Edit, editing
from search.errors import Conflict, Refused
from search.models import Exchange, ExchangeState, Provenance, Run, RunState
from search.proposers import PROPOSERS
from search.proposers.base import Reply
from search.text import shorten, storable

_OUT = (ExchangeState.OPEN, ExchangeState.CLAIMED)
_MAX_COUNT = 10**9


def open_prompts(run: Run | None = None) -> QuerySet[Exchange]:
    """The prompts of running runs that wait for an answer, claimed or not, oldest first."""
    prompts = Exchange.objects.filter(
        state__in=_OUT,
        proposer__in=[name for name, proposer in PROPOSERS.items() if proposer.outside],
        run__state=RunState.RUNNING,
        run__provenance=Provenance.LOCAL,
    )
    return (prompts.filter(run=run) if run else prompts).order_by("id")


def claim_prompt(exchange: Exchange | None = None, *, run: Run | None = None, by: str) -> Exchange | None:
    """Claims this prompt, or else the oldest free one, if any. Its `attempt` is the claim's token."""
    if exchange:
        return _claim(exchange, by)
    while free := open_prompts(run).filter(state=ExchangeState.OPEN).first():
        try:
            return _claim(free, by)
        except Conflict:
            continue  # another agent was quicker
    return None


def release_prompt(exchange: Exchange, attempt: str = "") -> Exchange:
    """With no token, this takes the prompt from whoever holds it: the way out when an agent has died."""
    with editing(exchange.run_id) as edit:
        exchange = _waiting(edit, exchange)
        if attempt and attempt != exchange.attempt:
            raise Conflict("That claim on the prompt has ended.")
        edit.update(exchange, state=ExchangeState.OPEN, attempt="", claimed_by="", claimed_at=None)
    return exchange


def answer_prompt(
    exchange: Exchange,
    reply: str,
    *,
    attempt: str = "",
    model: str = "",
    tokens_in: int | None = None,
    tokens_out: int | None = None,
    cost_usd: float | None = None,
) -> Exchange:
    """Returns the exchange as `used`, or as `failed` with the cause, in which case a retry is open."""
    if not reply.strip() or len(reply) > replies.MAX_REPLY_CHARS:
        raise Refused(f"A reply has 1 to {replies.MAX_REPLY_CHARS:,} characters.", "reply")
    for field, value in (("tokens_in", tokens_in), ("tokens_out", tokens_out), ("cost_usd", cost_usd)):
        if value is not None and not 0 <= value < _MAX_COUNT:
            raise Refused(f"{field} must be from 0 to {_MAX_COUNT:,}.", field)
    with editing(exchange.run_id) as edit:
        exchange = _waiting(edit, exchange)
        if attempt != exchange.attempt:
            holder = f"{exchange.claimed_by} has claimed it; give that claim's token, or release it."
            raise Conflict(holder if exchange.attempt else "That claim on the prompt has ended.")
        if cost_usd is None:  # a model that has no price must not get round a cap on dollars
            named = edit.proposer.cost_usd(model, 1, 1) is not None
            if edit.settings.max_usd and model and not named:
                raise Refused(f"{model[:100]} has no known price, so give the reply's cost.", "cost_usd")
        exchange.model = shorten(storable(model), 200) or exchange.model
        replies.store(
            edit, exchange, Reply(reply, tokens_in=tokens_in, tokens_out=tokens_out, cost_usd=cost_usd)
        )
    advance(exchange.run_id)
    return Exchange.objects.get(pk=exchange.pk)


def _claim(exchange: Exchange, by: str) -> Exchange:
    with editing(exchange.run_id) as edit:
        exchange = _waiting(edit, exchange)
        if exchange.state == ExchangeState.CLAIMED:
            raise Conflict(f"{exchange.claimed_by} has claimed the prompt already.")
        claim = {"attempt": uuid.uuid4().hex, "claimed_by": shorten(storable(by), 200) or "An agent"}
        edit.update(exchange, state=ExchangeState.CLAIMED, claimed_at=timezone.now(), **claim)
    return exchange


def _waiting(edit: Edit, exchange: Exchange) -> Exchange:
    exchange = Exchange.objects.get(pk=exchange.pk)
    if edit.run.elsewhere or not edit.proposer.outside:
        raise Conflict("This run's prompts are not answered by an agent.")
    if exchange.state not in _OUT:
        raise Conflict(f"The prompt is not open: it is {exchange.state}.")
    return exchange
