"""Takes up the work that a cap or a cancellation cut short, so that a run goes on where it stopped."""

from search.engine import replies, tree
from search.engine.edit import Edit
from search.models import Branch, BranchState, Exchange, ExchangeKind, ExchangeState, RoundState


def revive(edit: Edit) -> bool:
    """Opens the latest round again, if it was cut short. Says whether it was."""
    if not (latest := edit.round):
        return False
    branches = list(latest.branches.filter(state=BranchState.CANCELLED, pruned=False).order_by("id"))
    for branch in branches:
        _revive_branch(edit, branch)
    asked = Exchange.objects.filter(round=latest, kind=ExchangeKind.IDEAS).order_by("id").last()
    if asked and asked.state in (ExchangeState.CANCELLED, ExchangeState.CLAIMED):
        _revive_exchange(edit, asked)
        state = RoundState.IDEAS
    elif branches and latest.state != RoundState.IDEAS:
        state = RoundState.BRANCHES
    else:
        return bool(branches)
    edit.update(latest, state=state, closed_at=None, grace_until=None, shortlists=0)
    return True


def _revive_branch(edit: Edit, branch: Branch) -> None:
    if branch.kernel:
        edit.update(branch, message="")
        tree.give_kernel(edit, branch, branch.kernel)
    elif exchange := branch.exchanges.order_by("id").last():
        edit.update(branch, state=BranchState.WRITING, message="")
        _revive_exchange(edit, exchange)


def _revive_exchange(edit: Edit, exchange: Exchange) -> None:
    """A reply that came too late has been paid for, and is used now. A call under way is left to end."""
    if exchange.state != ExchangeState.CANCELLED:
        return
    if exchange.answered_at:
        error = replies.CUT_OFF.format(exchange.max_reply_tokens) if exchange.cut_off else ""
        edit.update(exchange, state=ExchangeState.ANSWERED, error=error)
    else:
        unclaimed = {"attempt": "", "claimed_by": "", "claimed_at": None, "sent_at": None, "not_before": None}
        edit.update(exchange, state=ExchangeState.WAITING, error="", attempts=0, **unclaimed)
