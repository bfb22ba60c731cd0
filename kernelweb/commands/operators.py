"""`kernelweb operator`: adds operators from files, and lists them."""

import argparse
from pathlib import Path

from kernelweb.commands import UsageError
from kernelweb.commands.actions import Actions, main, read_text, say, table
from search import accounts, engine
from search.errors import Refused
from search.lookup import find
from search.models import Operator

__all__ = ["add_arguments", "main"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = Actions(parser)
    add = actions.add("add", _add, "add operator files, or the .py files in folders and below them")
    add.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    add.add_argument("--name", help="for a single file (default: the file's name)")
    actions.add("list", _list, "list the operators")
    actions.add("show", _show, "print an operator's source").add_argument("id", type=int)
    permit = actions.add("permit", _permit, "let runners execute an operator that came with an imported run")
    permit.add_argument("id", type=int)


def _add(args: argparse.Namespace) -> int:
    """One bad file does not keep the others out."""
    files = list(dict.fromkeys(file for path in args.paths for file in _files(path)))
    if args.name and len(files) > 1:
        raise UsageError(f"--name is for a single file, and there are {len(files)}")
    taken: dict[str, Path] = {}
    for file in files:
        name = args.name or file.stem
        try:
            if name in taken:  # it would pass for a new version of the other
                raise Refused(f"{taken[name]} has the same name; add this one by itself, with --name")
            operator = engine.add_operator(name, read_text(file), user=accounts.owner())
        except (Refused, UsageError) as error:
            say(args, f"{file}: {error}", {"file": str(file)}, "invalid")
        else:
            taken[name] = file
            say(args, f"{file}: added as {operator}", {"file": str(file)} | _row(operator))
    return int(len(taken) < len(files))


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise UsageError(f"there is no file or folder {path}")
    if not path.is_dir():
        return [path]
    # Leaves out __init__.py, macOS's ._ files, and folders such as .venv and .ipynb_checkpoints.
    files = [
        file
        for file in sorted(path.rglob("*.[pP][yY]"))
        if file.is_file() and not any(part.startswith((".", "__")) for part in file.relative_to(path).parts)
    ]
    if not files:
        raise UsageError(f"there is no .py file in {path}")
    return files


def _list(args: argparse.Namespace) -> None:
    engine.builtin_operators()
    operators = Operator.objects.defer("source").order_by("name", "version")
    table(args, [_row(operator) for operator in operators], "There are no operators.")


def _show(args: argparse.Namespace) -> None:
    operator = find(Operator, args.id)
    say(args, operator.source, _row(operator))


def _permit(args: argparse.Namespace) -> None:
    imported = find(Operator, args.id)
    operator = engine.add_operator(imported.name, imported.source, user=accounts.owner())
    say(args, f"Runners may now execute {operator}.", _row(operator))


def _row(operator: Operator) -> dict[str, object]:
    names = ("id", "name", "version", "builtin", "permitted")
    return {name: getattr(operator, name) for name in names}
