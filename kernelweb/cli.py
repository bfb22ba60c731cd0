"""The `kernelweb` command."""

import argparse
import json
import os
import sys
from importlib import import_module
from typing import NoReturn

import django
from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError

from gpu_runner.limits import Limits
from kernelweb.commands import COMMANDS, UsageError
from kernelweb.database.migrating import migrate
from search import storage
from search.errors import Refused

DATA_HELP = "the data folder (default: KERNELWEB_DATA, or ~/.local/share/kernelweb)"


class _Parser(argparse.ArgumentParser):
    """Reports a wrong flag as any other wrong call is reported, so that --json covers it."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def main(argv: list[str] | None = None) -> int:
    # The settings depend on --data, and the subcommands' modules on the settings, so it is read first.
    early = argparse.ArgumentParser(prog="kernelweb", add_help=False, allow_abbrev=False)
    early.add_argument("--data")
    known, rest = early.parse_known_args(argv)
    if known.data:
        os.environ["KERNELWEB_DATA"] = known.data
    try:
        return _dispatch(rest)
    except (UsageError, Refused, ImproperlyConfigured) as error:
        return _fail("invalid", str(error), 2, as_json="--json" in rest)
    except DatabaseError as error:
        return _fail("failed", storage.explain(error), 1, as_json="--json" in rest)
    except BrokenPipeError:  # the reader has left, as `| head` does; Python would meet it again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return _fail("failed", f"{type(error).__name__}: {error}", 1, as_json="--json" in rest)
    except KeyboardInterrupt:
        return 130


def _dispatch(argv: list[str]) -> int:
    parser = _Parser(prog="kernelweb", description="Search for fast kernels.")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (module_name, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.add_argument("--data", metavar="DIR", help=DATA_HELP)
        if argv[:1] == [name]:
            os.environ["DJANGO_SETTINGS_MODULE"] = "kernelweb.settings"
            django.setup()
            module = import_module(f"kernelweb.commands.{module_name}")
            module.add_arguments(command)
            command.set_defaults(command_main=module.main)
    args = parser.parse_args(argv)
    try:
        Limits.from_environment()  # or the first runner would meet it, perhaps in a thread
    except ValueError as error:
        raise UsageError(str(error)) from None
    if getattr(args, "migrate", True):
        migrate()
    return int(args.command_main(args))


def _fail(status: str, message: str, exit_status: int, *, as_json: bool) -> int:
    if as_json:
        print(json.dumps({"status": status, "message": message}))
    print(f"kernelweb: {message}", file=sys.stderr)
    return exit_status
