"""`advance` is the engine: it creates whatever work is due, and may be called at any time, by anyone."""

from search.engine import admissions, budget, delivery, jobs, lifecycle, replies, rounds, waiting
from search.engine.edit import Edit, editing
from search.models import Admission, Run, RunState, Transport

_queued: dict[int, object] = {}


def advance(run_id: int) -> Run:
    with editing(run_id) as edit:
        move(edit)
    return edit.run


def advance_unless_queued(run_id: int) -> None:
    """After a commit. A thread that still waits for the run's lock will see that commit, so one is enough."""
    ticket = object()
    if _queued.setdefault(run_id, ticket) is not ticket:
        return
    try:
        with editing(run_id) as edit:
            del _queued[run_id]
            move(edit)
    finally:
        if _queued.get(run_id) is ticket:
            del _queued[run_id]


def has_work_here(run: Run, *, agents_too: bool) -> bool:
    """Whether the run could move with no trip of files, and, unless `agents_too`, with no agent's answer."""
    if agents_too and run.settings.transport == Transport.BROKER:
        return run.active
    with editing(run.pk) as edit:  # so as to see no step half done
        if not waiting.is_busy_here(edit):
            move(edit)  # a verdict may be stored, and the step that follows from it not yet taken
        return waiting.is_busy_here(edit)


def move(edit: Edit) -> None:
    run = edit.run
    if run.elsewhere:
        return
    budget.leave_out_downtime(edit)
    replies.use_answers(edit)
    if run.active:
        budget.watch_clock(edit)
    if run.state == RunState.ADMITTING:
        _admit(edit)
    while run.state == RunState.RUNNING:
        budget.open_prompts(edit)
        if edit.settings.transport == Transport.BROKER:
            jobs.create_for_broker(edit)
        if not rounds.step(edit):
            break
    if run.active:
        delivery.send_due(edit)
        run.waiting_for = waiting.of_run(edit)


def _admit(edit: Edit) -> None:
    run = edit.run
    if job := run.admission_job:
        if job.admission:
            _pin(edit, job.admission)
        elif not job.open:
            lifecycle.end(edit, RunState.FAILED, f"The runner could not admit the operator: {job.error}")
    # A refusal is asked about again, since its cause may have passed: a full GPU, a missing module.
    elif (known := admissions.find_admission(run.operator, edit.settings)) and known.ok:
        _pin(edit, known)
    else:
        run.admission_job = admissions.request_admission(run.operator, edit.settings, user=run.owner)


def _pin(edit: Edit, admission: Admission) -> None:
    edit.run.admission = admission
    if admission.ok:
        lifecycle.set_state(edit, RunState.RUNNING)
    else:
        refusal = f"The operator was not admitted ({admission.status}): {admission.report.message}"
        lifecycle.end(edit, RunState.FAILED, refusal)
