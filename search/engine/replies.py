"""Stores a reply, and then, in a later transaction, turns it into ideas or a kernel."""

from django.utils import timezone

from gpu_runner.limits import MAX_SOURCE_BYTES
from gpu_runner.text import TOO_LARGE
from search import prompts
from search.engine import asking, tree
from search.engine.edit import Edit
from search.models import Branch, BranchState, BranchStatus, Exchange, ExchangeState, Idea, RoundState
from search.proposers.base import Reply, estimate_tokens
from search.text import count, storable

MAX_RETRIES = 2
MAX_REPLY_CHARS = 2_000_000
CUT_OFF = "The reply was cut off: thinking and answer together must fit in {:,} tokens (max_reply_tokens)."


def store(edit: Edit, exchange: Exchange, reply: Reply) -> None:
    tokens_in, tokens_out, cost_usd = reply.tokens_in, reply.tokens_out, reply.cost_usd
    if tokens_in is None:
        tokens_in = estimate_tokens(len(exchange.system) + len(exchange.prompt))
    if tokens_out is None:
        tokens_out = estimate_tokens(len(reply.text) + len(reply.reasoning))
    if cost_usd is None:
        cost_usd = edit.proposer.cost_usd(exchange.model, tokens_in, tokens_out)
    edit.update(
        exchange,
        state=ExchangeState.ANSWERED,
        model=exchange.model,
        reply=storable(reply.text[:MAX_REPLY_CHARS]),
        reasoning=storable(reply.reasoning[:MAX_REPLY_CHARS]),
        cut_off=reply.cut_off,
        error=CUT_OFF.format(exchange.max_reply_tokens) if reply.cut_off else storable(reply.error),
        retries=exchange.retries if reply.retry else MAX_RETRIES,
        tokens_in=tokens_in,
        tokens_out=tokens_out,
        tokens_estimated=reply.tokens_in is None or reply.tokens_out is None,
        cost_usd=cost_usd,
        answered_at=timezone.now(),
    )
    run = edit.run
    run.tokens_in += tokens_in
    run.tokens_out += tokens_out
    run.tokens_estimated |= exchange.tokens_estimated
    run.cost_usd += cost_usd or 0
    run.cost_unknown |= cost_usd is None


def use_answers(edit: Edit) -> None:
    answered = Exchange.objects.filter(run=edit.run, state=ExchangeState.ANSWERED).defer("system", "prompt")
    for exchange in answered.order_by("id"):
        if not is_wanted(edit, exchange):
            edit.update(exchange, state=ExchangeState.CANCELLED, error="It was no longer wanted.")
            continue
        try:
            if exchange.error:
                raise prompts.Unusable(exchange.error)
            _use_kernel(edit, exchange, exchange.branch) if exchange.branch else _use_ideas(edit, exchange)
        except prompts.Unusable as error:
            _give_up_or_retry(edit, exchange, str(error))
        else:
            edit.update(exchange, state=ExchangeState.USED)


def is_wanted(edit: Edit, exchange: Exchange) -> bool:
    if exchange.branch:
        return exchange.branch.state == BranchState.WRITING
    return edit.round is not None and (edit.round.pk, edit.round.state) == (
        exchange.round_id,
        RoundState.IDEAS,
    )


def branch_without_ideas(edit: Edit, seeds: list[Branch]) -> None:
    """Asks for the round's kernels directly."""
    assert edit.round
    seed = seeds[0] if seeds else None
    text = f"Make {seed} faster, in any way." if seed else "Write the fastest correct kernel, in any way."
    asking.ask_for_kernels(edit, tree.add_idea(edit, "direct", text, parent=seed), edit.width.kernels)
    edit.update(edit.round, state=RoundState.BRANCHES)


def _use_kernel(edit: Edit, exchange: Exchange, branch: Branch) -> None:
    source = prompts.kernel_in(exchange.reply)
    if len(source.encode()) > MAX_SOURCE_BYTES:
        raise prompts.Unusable(f"In the reply, {TOO_LARGE}.")
    if branch.model != exchange.model:
        edit.update(branch, model=exchange.model)
    tree.give_kernel(edit, branch, tree.store_kernel(edit.settings.target, source))


def _use_ideas(edit: Edit, exchange: Exchange) -> None:
    assert edit.round
    proposals = prompts.ideas_in(exchange.reply)[: 4 * edit.width.ideas]
    fresh = prompts.without_repeats(
        proposals, Idea.objects.filter(run=edit.run).values_list("text", flat=True)
    )
    if not fresh:
        raise prompts.Unusable("Every idea in it has been tried already.")
    seeds = _seeds(edit)
    numbered = {seed.number: seed for seed in seeds}
    for slot, proposal in enumerate(fresh[: edit.width.ideas]):
        parent = numbered.get(proposal.seed or 0) or (seeds[slot % len(seeds)] if seeds else None)
        idea = tree.add_idea(
            edit, f"i{slot}", proposal.text, category=proposal.category, parent=parent, exchange=exchange
        )
        asking.ask_for_kernels(edit, idea, edit.width.branches)
    repeats = len(proposals) - len(fresh)
    note = f"Dropped {count(repeats, 'repeated idea')}." if repeats else ""
    edit.update(edit.round, state=RoundState.BRANCHES, note=note)


def _give_up_or_retry(edit: Edit, exchange: Exchange, cause: str) -> None:
    edit.update(exchange, state=ExchangeState.FAILED, error=cause)
    if exchange.retries < MAX_RETRIES:
        asking.ask_again(edit, exchange)
    elif exchange.branch:
        tree.end_branch(edit, exchange.branch, BranchStatus.NO_KERNEL, cause)
    elif edit.round:
        edit.update(edit.round, note=f"No new ideas came, so kernels were asked for directly. {cause}")
        branch_without_ideas(edit, _seeds(edit))


def _seeds(edit: Edit) -> list[Branch]:
    assert edit.round
    return list(edit.round.seeds.filter(pruned=False).order_by("time_ms", "id"))
