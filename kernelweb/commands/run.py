"""`kernelweb run`: lists and controls runs, shows their yield, and carries them between installations."""

import argparse
from pathlib import Path

from kernelweb.commands import UsageError
from kernelweb.commands.actions import Actions, main, say, table, write_file
from search import accounts, engine, evidence
from search.api.outputs import RunOut
from search.errors import Refused
from search.lookup import find
from search.models import Run

__all__ = ["add_arguments", "main"]

_LISTED = ("id", "name", "state", "provenance", "device", "branch_count", "best_speedup", "tokens")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = Actions(parser)
    actions.add("list", _list, "list the runs")
    actions.add("pause", _pause, "start nothing new until it is resumed").add_argument("run", type=int)
    actions.add("cancel", _cancel, "end a run").add_argument("run", type=int)
    actions.add("clone", _clone, "launch a new run with this one's settings").add_argument("run", type=int)
    show = actions.add("yield", _yield, "show what each model and each category of idea yielded")
    show.add_argument("run", type=int)
    export = actions.add("export", _export, "write a run to one file")
    export.add_argument("run", type=int)
    export.add_argument("--out", type=Path, default=Path(), help="a file or a folder (default: this folder)")
    actions.add("import", _import, "import run files").add_argument("files", nargs="+", type=Path)


def _list(args: argparse.Namespace) -> None:
    runs = [dict(RunOut.model_validate(run)) for run in Run.objects.select_related("admission", "best")]
    runs.sort(key=lambda run: run["id"])
    rows = runs if args.json else [{name: run[name] for name in (*_LISTED, "waiting_for")} for run in runs]
    table(args, rows, "There are no runs.")


def _pause(args: argparse.Namespace) -> None:
    run = engine.pause(find(Run, args.run))
    say(args, f"Run {run.pk} is paused. `kernelweb resume {run.pk}` goes on.", RunOut.model_validate(run))


def _cancel(args: argparse.Namespace) -> None:
    run = engine.cancel(find(Run, args.run))
    say(args, f"Run {run.pk} is cancelled.", RunOut.model_validate(run))


def _clone(args: argparse.Namespace) -> None:
    run = engine.clone(find(Run, args.run), user=accounts.owner())
    message = f"Launched run {run.pk}. Unless a server is running, `kernelweb resume {run.pk}` does its work."
    say(args, message, RunOut.model_validate(run))


def _yield(args: argparse.Namespace) -> None:
    found = evidence.run_yield(find(Run, args.run))
    if args.json:
        say(args, f"What run {args.run} yielded.", found)
        return
    for heading, rows in (("model", found.models), ("category", found.categories)):
        lines = [{heading: row.label} | row.model_dump(exclude={"name", "label"}) for row in rows]
        table(args, lines, f"Nothing by {heading} yet.")
        print()


def _export(args: argparse.Namespace) -> None:
    run = find(Run, args.run)
    is_folder = args.out.is_dir() or not args.out.suffix
    path = args.out / evidence.run_file_name(run) if is_folder else args.out
    write_file(path, evidence.export_run(run))
    size_bytes = path.stat().st_size
    say(args, f"Wrote {path} ({size_bytes:,} bytes).", {"file": str(path), "size_bytes": size_bytes})


def _import(args: argparse.Namespace) -> int:
    if missing := [path for path in args.files if not path.is_file()]:
        raise UsageError(f"there is no file {missing[0]}")
    failed = False
    for path in args.files:
        try:
            with path.open("rb") as file:
                run = evidence.import_run(file, user=accounts.owner())
        except Refused as error:
            failed = True
            say(args, f"{path}: {error}", {"file": str(path)}, "invalid")
        else:
            say(args, f"{path}: imported as run {run.pk}.{_caution(run)}", RunOut.model_validate(run))
    return int(failed)


def _caution(run: Run) -> str:
    if run.operator.permitted:
        return ""
    number = run.operator_id
    return f" To run its operator here, read `kernelweb operator show {number}`, then `permit {number}`."
