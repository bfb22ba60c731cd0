"""`kernelweb jobs`: carries jobs to a GPU host that has no network, and their results back."""

import argparse
from pathlib import Path

from kernelweb.commands import progress
from kernelweb.commands.actions import Actions, main, say
from kernelweb.commands.resume import attend
from search import engine
from search.lookup import find
from search.models import Job, Provenance, Run, Transport
from search.models.choices import ACTIVE_RUN_STATES
from search.text import count

__all__ = ["add_arguments", "main"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = Actions(parser)
    export = actions.add(
        "export", _export, "write every job that waits for a trip; `gpu-runner batch` does them"
    )
    export.add_argument("folder", type=Path, metavar="DIR")
    export.add_argument("--run", type=int, action="append", help="only this run's; may be repeated")
    results = actions.add(
        "import", _import, "take in the results of `gpu-runner batch`, and advance the runs"
    )
    results.add_argument("folder", type=Path, metavar="DIR")


def _export(args: argparse.Namespace) -> None:
    runs = [find(Run, run_id) for run_id in args.run] if args.run else None
    jobs = engine.export_jobs(args.folder, runs)
    for job in jobs:
        say(args, f"{_name(job)}: {_contents(job)}", {"job": job.pk, "run": job.run_id})
    advice = f" Next, on the GPU host: gpu-runner batch {args.folder} --out RESULTS" if jobs else ""
    say(args, f"Wrote {count(len(jobs), 'job')} to {args.folder}.{advice}", {"jobs": len(jobs)})


def _import(args: argparse.Namespace) -> int:
    before = [run for run in _active_runs() if run.settings.transport == Transport.FILES]
    imported = engine.import_results(args.folder)
    for each in imported:
        if each.problem or not each.job:
            say(args, f"{each.path.name}: {each.problem}", status="runner_error" if each.job else "invalid")
        else:
            outcome = "was imported or cancelled earlier" if each.known else "imported"
            say(args, f"{_name(each.job)}: {outcome}", {"job": each.job.pk, "run": each.job.run_id})
    moved = [run for run in before if Run.objects.get(pk=run.pk).last_event > run.last_event]
    followed = attend(args, moved, wait_for_agents=False)
    return int(any(each.problem for each in imported)) or progress.exit_status(followed, may_wait=True)


def _active_runs() -> list[Run]:
    return list(Run.objects.filter(state__in=ACTIVE_RUN_STATES, provenance=Provenance.LOCAL).order_by("id"))


def _name(job: Job) -> str:
    return f"{job}, {job.operator.name}" + (f", run {job.run_id}" if job.run_id else "")


def _contents(job: Job) -> str:
    parts = [] if job.admission_id else ["the operator's admission"]
    parts += [count(kernels, "kernel")] if (kernels := job.kernels.count()) else []
    parts += [f"then the best {job.confirm_best} confirmed"] if job.confirm_best else []
    return ", ".join(parts)
