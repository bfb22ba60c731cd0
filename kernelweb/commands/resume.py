"""`kernelweb resume`: finishes the runs that were interrupted."""

import argparse
from contextlib import ExitStack

from django.conf import settings

from gpu_runner.runner import Runner, RunnerError
from kernelweb.commands import UsageError, progress, search_options
from kernelweb.commands.actions import say
from search import engine, workers
from search.engine import waiting
from search.engine.control import PAUSED_ON_REQUEST
from search.lookup import find
from search.models import Provenance, Run, RunState, Transport
from search.models.choices import ENDED_RUN_STATES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="*",
        type=int,
        metavar="RUN",
        help="default: all that have not ended or been paused by a person",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    parser.add_argument(
        "--no-wait", action="store_true", help="leave runs that wait for an agent or for files"
    )
    search_options.add_caps(parser)


def main(args: argparse.Namespace) -> int:
    budget = search_options.budget_from(args)
    if budget and not args.runs:
        raise UsageError("name the runs whose budget is to change")
    runs = [find(Run, run_id) for run_id in args.runs] or _interrupted()
    if not runs:
        say(args, "No run was interrupted.", {"branches": 0, "best": None}, RunState.FINISHED)
        return 0
    for run in runs:
        if budget or run.state != RunState.FINISHED:
            engine.resume(run, budget)
    followed = attend(args, runs, wait_for_agents=not args.no_wait)
    return progress.exit_status(followed, may_wait=args.no_wait)


def attend(args: argparse.Namespace, runs: list[Run], *, wait_for_agents: bool) -> list[progress.Progress]:
    """Does the runs' work, unless another process does, and shows their events since they were read."""
    followed = [
        progress.Progress(args, run, after=run.last_event, label=f"[run {run.pk}] " if len(runs) > 1 else "")
        for run in runs
    ]
    active = [run for run in Run.objects.filter(id__in=[run.pk for run in runs]) if run.active]
    with progress.concluding(followed), ExitStack() as stack:
        stranded = _start_workers(stack, active) if settings.EMBEDDED and active else {}
        for run in active:
            engine.advance(run.pk)  # so that what it waits for is said of the runners that are online now
        for each in followed:
            each.stranded = stranded.get(each.run.pk, "")
        progress.follow([each for each in followed if not each.stranded], wait_for_agents=wait_for_agents)
    return followed


def _interrupted() -> list[Run]:
    unended = Run.objects.filter(provenance=Provenance.LOCAL).exclude(state__in=ENDED_RUN_STATES)
    return list(unended.exclude(state=RunState.PAUSED, reason=PAUSED_ON_REQUEST).order_by("id"))


def _start_workers(stack: ExitStack, runs: list[Run]) -> dict[int, str]:
    """Returns the runs for which this host has no runner, and why."""
    local = stack.enter_context(workers.working(adopt={run.pk for run in runs}))
    judged_here = [run for run in runs if run.settings.transport == Transport.BROKER]
    stranded: dict[int, str] = {}
    for target in {run.settings.target for run in judged_here}:
        ours = [run for run in judged_here if run.settings.target == target]
        runner = Runner(target)
        try:
            local.add_runner(runner)
        except RunnerError as error:
            stranded |= {run.pk: f"There is no {target} runner: {error}" for run in ours}
            continue
        for run in ours:
            admitted = run.admission.report.environment if run.admission else None
            if admitted and admitted.key != runner.environment.key:
                stranded[run.pk] = waiting.unlike(runner.environment, admitted)
    return stranded
