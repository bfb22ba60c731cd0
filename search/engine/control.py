"""Launch, pause, resume, cancel and clone. Callers check permissions."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.utils import timezone
from pydantic import ValidationError

from gpu_runner.limits import MAX_SOURCE_BYTES
from gpu_runner.text import TOO_LARGE, normalise
from search.engine import admissions, budget, hosts, lifecycle, reviving
from search.engine.advancing import advance, move
from search.engine.edit import Actor, Edit, editing, writing
from search.errors import Conflict, Refused
from search.models import Budget, ExchangeState, Operator, Run, RunSettings, RunState
from search.proposers import PROPOSERS
from search.strategies import STRATEGIES
from search.text import shorten, storable

MAX_ROUND_WIDTH = 256
PAUSED_ON_REQUEST = "Paused on request."


def check_launch(operator: Operator, settings: RunSettings) -> None:
    admissions.check_question(operator, settings)
    for field, known in (("proposer", PROPOSERS), ("strategy", STRATEGIES)):
        if getattr(settings, field) not in known:
            raise Refused(f"The {field} must be one of {', '.join(known)}.", field)
    if settings.ideas * settings.branches > MAX_ROUND_WIDTH:
        raise Refused(f"Ideas times branches is over the limit of {MAX_ROUND_WIDTH} a round.", "branches")
    if settings.start_kernel:
        checked_kernel(settings.start_kernel, "start_kernel")
    proposer = PROPOSERS[settings.proposer]
    if not (proposer.prompts or settings.use_bank or settings.start_kernel):
        raise Refused(
            "With no model, no bank and no kernel of your own, there is nothing to try.", "use_bank"
        )
    proposer.check(settings)


def launch(operator: Operator, settings: RunSettings, *, name: str = "", user: Actor = None) -> Run:
    check_launch(operator, settings)
    return _start(operator, settings, name, owner=user)


def clone(run: Run, *, name: str = "", user: Actor = None, **changes: object) -> Run:
    """A new search with the run's operator and settings, but for these changes."""
    if unknown := sorted(changes.keys() - RunSettings.model_fields.keys()):
        raise Refused(f"There is no setting {unknown[0]!r}.", unknown[0])
    run = Run.objects.get(pk=run.pk)
    local = {"environment": "", "transport": RunSettings().transport} if run.elsewhere else {}
    settings = changed(run.settings, **(local | changes))
    check_launch(run.operator, settings)
    return _start(run.operator, settings, name or run.name, owner=user, cloned_from=run)


def pause(run: Run) -> Run:
    """Nothing new starts. Replies and verdicts that are under way are still stored."""
    with steering(run) as edit:
        if edit.run.ended:
            raise Conflict(f"The run has {_ended(edit.run)}, so it cannot be paused.")
        if edit.run.active:
            lifecycle.set_state(edit, RunState.PAUSED, PAUSED_ON_REQUEST)
    return edit.run


def resume(run: Run, budget: Budget | None = None) -> Run:
    """Goes on with a paused run, or with one that has ended, as far as its budget allows.

    The caps that `budget` was given replace the run's; the others stay.
    """
    with steering(run) as edit:
        ended = edit.run.ended
        if budget:
            caps = budget.model_fields_set & Budget.model_fields.keys()
            change_settings(edit, **budget.model_dump(include=caps))
        cut_short = (ended or budget) and reviving.revive(edit)
        if ended and not cut_short and edit.run.round_number >= edit.settings.rounds:
            raise Conflict("The run has searched all its rounds; raise that cap to go on.", "rounds")
        if ended or budget:
            lifecycle.wind_down(edit, "", "")
        if not edit.run.active:
            reopen(edit, needs_model=ended)
    return edit.run


def cancel(run: Run) -> Run:
    with steering(run) as edit:
        if not edit.run.ended:
            lifecycle.end(edit, RunState.CANCELLED, "Cancelled on request.")
        elif edit.run.state != RunState.CANCELLED:
            raise Conflict(f"The run has {_ended(edit.run)}, so it cannot be cancelled.")
    return edit.run


@contextmanager
def steering(run: Run) -> Iterator[Edit]:
    """An edit on someone's request, after which the run does whatever has become due."""
    with editing(run.pk) as edit:
        if edit.run.elsewhere:
            raise Conflict(
                "This run was measured elsewhere, so it cannot be changed. Clone it to search here."
            )
        budget.leave_out_downtime(edit)
        yield edit
        move(edit)


def reopen(edit: Edit, *, needs_model: bool) -> None:
    """Makes a paused or ended run active again."""
    run = edit.run
    if run.ended and (cap := budget.reached_cap(edit, needs_model=needs_model)):
        raise Conflict(f"{cap} Resume the run with a higher cap first.")
    if run.admission and not run.admission.ok:
        run.admission = None
    if run.ended:
        run.admission_job = None
    lifecycle.set_state(edit, RunState.RUNNING if run.admission_id else RunState.ADMITTING)
    run.exchanges.filter(state=ExchangeState.OPEN).update(sent_at=None, not_before=None, attempts=0, error="")
    if edit.round and edit.round.shortlists:
        edit.update(edit.round, shortlists=0)


def change_settings(edit: Edit, **changes: object) -> None:
    edit.settings = changed(edit.settings, **changes)
    if changes.get("max_usd"):
        edit.proposer.check(edit.settings)
    edit.run.settings_data = edit.settings.model_dump(mode="json")


def changed(settings: RunSettings, **changes: object) -> RunSettings:
    try:
        return settings.changed(**changes)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        field = str(error["loc"][0])
        raise Refused(f"{field}: {error['msg']}.", field) from None


def checked_kernel(source: str, field: str) -> str:
    """Any other fault is for the kernel's verdict to name."""
    if len(source.encode(errors="replace")) > MAX_SOURCE_BYTES:
        raise Refused(f"The kernel is refused: {TOO_LARGE}.", field)
    if not source.strip():
        raise Refused("The kernel is empty.", field)
    if storable(source) != source:
        raise Refused("The kernel is not text.", field)
    return normalise(source)


def _start(operator: Operator, settings: RunSettings, name: str, **fields: object) -> Run:
    with writing():
        run = Run.objects.create(
            name=shorten(storable(name), 200) or operator.name,
            operator=operator,
            settings_data=settings.changed(start_kernel=normalise(settings.start_kernel)).model_dump(
                mode="json"
            ),
            host=hosts.current(),
            running_since=timezone.now(),
            **fields,
        )
        return advance(run.pk)


def _ended(run: Run) -> str:
    return "been cancelled" if run.state == RunState.CANCELLED else run.state
