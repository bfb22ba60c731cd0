"""`kernelweb training-data`: exports exchanges, ideas, kernels and verdicts as JSON Lines."""

import argparse
import signal
import sys
from pathlib import Path

from pydantic import ValidationError

from kernelweb.commands import UsageError
from kernelweb.commands.actions import write_file
from search.evidence import TrainingFilter, TrainingFormat, training_lines
from search.evidence.problems import describe
from search.models import BranchStatus


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=[each.value for each in TrainingFormat], default="chat")
    parser.add_argument("--run", type=int, action="append", default=[], help="only these runs")
    parser.add_argument("--status", choices=BranchStatus.values, action="append", default=[])
    parser.add_argument("--min-speedup", type=float, metavar="RATIO")
    parser.add_argument("--out", type=Path, metavar="FILE", help="(default: standard output)")


def main(args: argparse.Namespace) -> int:
    try:
        wanted = TrainingFilter(
            format=args.format, runs=args.run, statuses=args.status, min_speedup=args.min_speedup
        )
    except ValidationError as error:
        raise UsageError(describe(error.errors())) from None
    lines = training_lines(wanted)
    if args.out:
        write_file(args.out, lines)
    else:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends it quietly
        sys.stdout.buffer.writelines(lines)
    return 0
