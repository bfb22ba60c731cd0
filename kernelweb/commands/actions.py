"""What the subcommands that have actions of their own share, such as `kernelweb user add`."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from gpu_runner.text import SourceError, decode_source, read_source
from kernelweb.commands import UsageError

Action = Callable[[argparse.Namespace], int | None]


class Actions:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._parsers = parser.add_subparsers(metavar="ACTION", required=True)

    def add(self, name: str, action: Action, summary: str) -> argparse.ArgumentParser:
        parser = self._parsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        parser.add_argument("--json", action="store_true", help="print one JSON object a line")
        parser.set_defaults(action=action)
        return parser


def main(args: argparse.Namespace) -> int:
    return int(args.action(args) or 0)


def say(args: argparse.Namespace, message: str, fields: Any = None, status: str = "ok") -> None:
    """Prints the message, or with --json an object of the fields, a dict or a model, and the message."""
    if args.json:
        own = {"status": status, "message": message}  # they come first, and no field replaces them
        print(json.dumps(own | to_jsonable_python(fields or {}) | own), flush=True)
    else:
        print(printable(message), flush=True)


def table(args: argparse.Namespace, rows: Sequence[dict[str, Any]], empty: str) -> None:
    """Prints the rows in columns, or with --json one object for each."""
    if args.json:
        for row in rows:
            say(args, "", row)
        return
    if not rows:
        print(empty)
        return
    cells = [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def printable(text: str) -> str:
    """Text from a model or an imported file must not be able to drive the terminal."""
    return "".join(char if char.isprintable() or char in "\n\t" else "\ufffd" for char in text)


def read_text(path: Path) -> str:
    """A file as an editor saved it; `-` is standard input."""
    try:
        return decode_source(sys.stdin.buffer.read()) if str(path) == "-" else read_source(path)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except SourceError as error:
        raise UsageError(f"cannot read {path}: {error}") from None


def write_file(path: Path, chunks: Iterable[bytes]) -> None:
    """The file appears whole or not at all."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.writelines(chunks)
        partial.replace(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if partial.exists():
            partial.unlink()


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    return "-" if value in (None, "") else printable(" ".join(str(value).split()))
