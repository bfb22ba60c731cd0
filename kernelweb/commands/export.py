"""`kernelweb export`: writes an approved kernel's package, or lists the kernels that can be exported."""

import argparse
from pathlib import Path

from kernelweb.commands import UsageError
from kernelweb.commands.actions import say
from search import export, review
from search.errors import Conflict
from search.models import Branch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "branch", nargs="?", type=int, metavar="ID", help="the kernel's id; without one, list those approved"
    )
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="where to write (default: here)"
    )
    parser.add_argument("--name", default="", help="the package's name (default: kw_ and the operator's)")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")


def main(args: argparse.Namespace) -> int:
    if args.branch is None:
        _list_approved(args)
        return 0
    if (branch := Branch.objects.filter(pk=args.branch).first()) is None:
        raise UsageError(f"no kernel has the id {args.branch}; `kernelweb export` lists those approved")
    try:
        wheel = export.package(branch, args.name)
    except Conflict as error:
        say(args, str(error), status="failed")
        return 1
    args.out.mkdir(parents=True, exist_ok=True)
    path = args.out / wheel.name
    path.write_bytes(wheel.content)
    stale = review.standing_of(branch).changes
    warning = f"; its approval is stale: {', '.join(stale)}" if stale else ""
    say(args, f"wrote {path}{warning}", {"path": str(path), "stale": stale})
    return 0


def _list_approved(args: argparse.Namespace) -> None:
    standings = review.approved()
    if not standings and not args.json:
        print("No kernel is approved yet. Approve one on its review page.")
    for standing in standings:
        branch, shapes = standing.branch, len(standing.approved_shapes)
        device = branch.run.admission.device if branch.run.admission else ""
        message = (
            f"{branch.pk}: {branch.run.operator} on {device}, {branch.speedup or 0:.2f}×, "
            f"{shapes} shape{'s' * (shapes > 1)}{', stale' * standing.stale}"
        )
        say(args, message, {"id": branch.pk, "stale": standing.changes})
