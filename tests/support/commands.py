"""Calls a `kernelweb` subcommand in the test's own process, on the test's database."""

import argparse
import contextlib
import io
import json
from dataclasses import dataclass
from importlib import import_module

from kernelweb.commands import COMMANDS


@dataclass
class Called:
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


def kernelweb(name, *arguments):
    """A wrong call raises UsageError or Refused, which the real command turns into exit status 2."""
    module = import_module(f"kernelweb.commands.{COMMANDS[name][0]}")
    parser = argparse.ArgumentParser()
    module.add_arguments(parser)
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = module.main(parser.parse_args([str(argument) for argument in arguments]))
    return Called(status, out.getvalue(), err.getvalue())
