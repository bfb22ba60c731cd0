"""`kernelweb database`: migrates, backs up and restores."""

import argparse
from pathlib import Path

from kernelweb.commands.actions import Actions, main, say
from kernelweb.database import backups
from kernelweb.database.migrating import migrate
from search.models import Run
from search.text import count

__all__ = ["add_arguments", "main"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(migrate=False)  # a backup is often made to be safe from a migration
    actions = Actions(parser)
    actions.add("migrate", _migrate, "bring the database up to this release, as most commands do first")
    backup = actions.add("backup", _backup, "copy the SQLite database to a file, even while it is in use")
    backup.add_argument("file", type=Path, metavar="FILE")
    restore = actions.add("restore", _restore, "fill a new SQLite or PostgreSQL database from a backup")
    restore.add_argument("file", type=Path, metavar="FILE")


def _migrate(args: argparse.Namespace) -> None:
    migrate()
    say(args, "The database is up to date.")


def _backup(args: argparse.Namespace) -> None:
    backups.back_up(args.file)
    say(args, f"Wrote {args.file}.", {"size_bytes": args.file.stat().st_size})


def _restore(args: argparse.Namespace) -> None:
    migrate()
    rows, runs = backups.restore(args.file), Run.objects.count()
    say(args, f"Restored {count(runs, 'run')}, in {count(rows, 'row')}.", {"runs": runs, "rows": rows})
