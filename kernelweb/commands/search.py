"""`kernelweb search`: a whole run without a browser."""

import argparse
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from django.conf import settings as django_settings

from gpu_runner.runner import Runner, RunnerError
from kernelweb.commands import UsageError, progress, search_options
from kernelweb.commands.actions import read_text, say
from search import accounts, engine, workers
from search.errors import Refused
from search.library import builtin_sources, source_hash
from search.models import Operator, RunSettings, RunState, Transport


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "operator", metavar="OPERATOR", help=f"a file, or one of {', '.join(builtin_sources())}"
    )
    parser.add_argument("--name", default="", help="the run's name (default: the operator's)")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    parser.add_argument("--estimate", action="store_true", help="print the likely cost, and launch nothing")
    parser.add_argument("--no-wait", action="store_true", help="leave the run once it waits for an agent")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the best kernel's source here")
    search_options.add_settings(parser)


def main(args: argparse.Namespace) -> int:
    operator, settings = operator_from(args.operator), search_options.settings_from(args)
    engine.check_launch(operator, settings)
    if args.out and (args.out.is_dir() or not args.out.parent.is_dir()):
        raise UsageError(f"--out must name a file in a folder that exists, not {args.out}")
    if args.estimate:
        say_estimate(args, engine.estimate(operator, settings))
        return 0
    followed: list[progress.Progress] = []
    try:
        with progress.concluding(followed), ExitStack() as stack:
            _start_workers(stack, settings)
            run = engine.launch(operator, settings, name=args.name, user=accounts.owner())
            first = "" if run.admission else " First the operator is admitted, and PyTorch is timed."
            say(args, f"Run {run.pk}: {run.name} on {settings.target}.{first}", {"run": run.pk}, run.state)
            followed.append(progress.Progress(args, run, after=0))
            progress.follow(followed, wait_for_agents=not args.no_wait)
    except RunnerError as error:
        say(args, f"There is no runner: {error}", {"branches": 0, "best": None}, RunState.FAILED)
        return 1
    if args.out and (best := followed[0].run.best) and best.kernel:
        args.out.write_text(best.kernel.source, encoding="utf-8")
    return progress.exit_status(followed, may_wait=args.no_wait or settings.transport == Transport.FILES)


def _start_workers(stack: ExitStack, settings: RunSettings) -> None:
    """With Redis, workers and runners are processes of their own."""
    if django_settings.EMBEDDED:
        local = stack.enter_context(workers.working(adopt=set()))
        if settings.transport == Transport.BROKER:
            local.add_runner(Runner(settings.target))


def operator_from(text: str) -> Operator:
    path = Path(text)
    if text in builtin_sources() or not (path.is_file() or path.suffix == ".py" or len(path.parts) > 1):
        return engine.find_operator(text)
    source, name = read_text(path), path.stem[:90]
    if name in builtin_sources() and source_hash(source) != source_hash(builtin_sources()[name]):
        name += " (own)"
    try:
        return engine.add_operator(name, source, user=accounts.owner())
    except Refused as refusal:
        raise UsageError(f"{path}: {refusal}") from None


def say_estimate(args: argparse.Namespace, likely: engine.Estimate) -> None:
    tokens = likely.tokens_in + likely.tokens_out
    dollars = "" if likely.cost_usd is None else f", ${likely.cost_usd:.2f}"
    message = (
        f"About {likely.branches:,} branches, {likely.calls:,} calls, {tokens:,} tokens"
        f"{dollars}, {likely.gpu_s:.0f} s on the runner and {likely.wall_s:.0f} s in all."
    )
    say(args, " ".join([message, *likely.notes]), asdict(likely))
