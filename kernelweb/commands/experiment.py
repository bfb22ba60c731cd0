"""`kernelweb experiment`: compares strategies or models on the same operators at an equal budget."""

import argparse
from pathlib import Path
from typing import Any

from kernelweb.commands import UsageError, progress, search_options
from kernelweb.commands.actions import Actions, main, read_text, say, table
from kernelweb.commands.resume import attend
from kernelweb.commands.search import operator_from, say_estimate
from search import accounts, evidence
from search.evidence.comparison import ArmResult, Spread
from search.lookup import find
from search.models import Experiment, Transport

__all__ = ["add_arguments", "main"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = Actions(parser)
    launch = actions.add("launch", _launch, "run every arm on every operator; the budget is each run's")
    launch.add_argument("name")
    launch.add_argument("operators", nargs="+", metavar="OPERATOR", help="a file or a name")
    launch.add_argument(
        "--arm",
        nargs="+",
        action="append",
        required=True,
        metavar=("NAME", "SETTING=VALUE"),
        help=f"give it twice or more; settings: {', '.join(evidence.ARM_SETTINGS)}",
    )
    launch.add_argument("--repeats", type=int, default=3, help="default: %(default)s")
    launch.add_argument("--estimate", action="store_true", help="print the likely cost, and launch nothing")
    launch.add_argument("--no-wait", action="store_true", help="leave the runs once they wait for an agent")
    search_options.add_settings(launch)
    actions.add("list", _list, "list the experiments")
    actions.add("show", _show, "compare an experiment's arms").add_argument("id", type=int)
    actions.add("cancel", _cancel, "cancel an experiment's runs").add_argument("id", type=int)


def _launch(args: argparse.Namespace) -> int:
    operators, arms = [operator_from(text) for text in args.operators], [_arm(*words) for words in args.arm]
    settings = search_options.settings_from(args)
    if not args.proposer and any(arm.changes.get("code_models") for arm in arms):
        settings = settings.changed(proposer="openai")  # as --model implies
    if args.estimate:
        say_estimate(args, evidence.estimate_experiment(operators, arms, settings, repeats=args.repeats))
        return 0
    experiment = evidence.launch_experiment(
        args.name, operators, arms, settings, repeats=args.repeats, user=accounts.owner()
    )
    runs = [member.run for member in experiment.members.order_by("pk")]
    say(args, f"Experiment {experiment.pk}: runs {runs[0].pk} to {runs[-1].pk}.", {"id": experiment.pk})
    followed = attend(args, runs, wait_for_agents=not args.no_wait)
    _report(args, experiment)
    return progress.exit_status(followed, may_wait=args.no_wait or settings.transport == Transport.FILES)


def _arm(name: str, *assignments: str) -> evidence.Arm:
    changes: dict[str, Any] = {}
    for assignment in assignments:
        setting, equals, text = assignment.partition("=")
        if not equals:
            raise UsageError(f"--arm takes a name and then SETTING=VALUE, not {assignment!r}")
        if setting == "start_kernel" and text:
            text = read_text(Path(text))  # a file, as --kernel takes
        # The settings turn text into numbers and truth values themselves.
        changes[setting] = text.split(",") if setting == "code_models" else text
    if "=" in name:
        raise UsageError(f"--arm takes the arm's name first, as in: --arm mine {name}")
    return evidence.Arm(name=name, changes=changes)


def _list(args: argparse.Namespace) -> None:
    rows = Experiment.objects.order_by("pk").values("id", "name", "elsewhere")
    table(args, [dict(row) for row in rows], "There are no experiments.")


def _show(args: argparse.Namespace) -> None:
    _report(args, find(Experiment, args.id))


def _cancel(args: argparse.Namespace) -> None:
    evidence.cancel_experiment(find(Experiment, args.id))
    say(args, f"Cancelled the runs of experiment {args.id}.")


def _report(args: argparse.Namespace, experiment: Experiment) -> None:
    comparison = evidence.compare_arms(experiment)
    heading = f"{experiment.name}: best confirmed speed-up, as median (lowest to highest) of the repeats."
    say(
        args, heading, {"id": experiment.pk} | dict(comparison), "finished" if comparison.ended else "running"
    )
    for each in [] if args.json else comparison.operators:
        say(args, f"\n{each.operator} on {each.device or 'no device yet'}")
        table(args, [_row(arm, each.common_tokens) for arm in each.arms], "")


def _row(arm: ArmResult, common_tokens: int) -> dict[str, Any]:
    return {
        "arm": arm.name,
        "runs ended": f"{arm.ended_runs} of {len(arm.run_ids)}",
        f"at {common_tokens:,} tokens": _spread(arm.at_common_tokens, "{:.2f}×"),
        "best": _spread(arm.final, "{:.2f}×"),
        "tokens a run": _spread(arm.tokens, "{:,.0f}") + (", estimated" if arm.tokens_estimated else ""),
        "cost": "unknown" if arm.cost_usd is None else f"${arm.cost_usd:.2f}",
    }


def _spread(spread: Spread, form: str) -> str:
    low, median, high = (
        form.format(value) if value else "none" for value in (spread.low, spread.median, spread.high)
    )
    return median if low == high else f"{median} ({low} to {high})"
