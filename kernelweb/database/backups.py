"""A backup is one SQLite file. It is restored row by row, so that PostgreSQL can take it as well."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

from django.apps import apps
from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import connection, connections, transaction
from django.db.backends.sqlite3.base import DatabaseWrapper
from django.db.migrations.executor import MigrationExecutor
from django.db.models import Model

from kernelweb import environment
from search import accounts
from search.errors import Conflict, Refused
from search.models import Operator, Provenance, Run

_BACKUP = "backup"  # its alias while it is read
_BATCH_ROWS = 500


def back_up(path: Path) -> None:
    """Safe while runs go on. The file appears whole or not at all."""
    database = Path(connection.settings_dict["NAME"])
    if connection.vendor != "sqlite":
        raise Refused("This is for SQLite. Back PostgreSQL up with: pg_dump --format=custom --file FILE URL")
    if not database.exists():
        raise Refused(f"There is no database at {database}.")
    if path.exists():
        raise Conflict(f"{path} exists already.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        try:
            _snapshot(database, draft)
        except sqlite3.Error as error:
            raise OSError(f"cannot copy {database} to {path}: {error}") from None
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)


def restore(path: Path) -> int:
    """All or nothing, into a migrated database that nobody has used. Returns the number of rows."""
    if _is_in_use():
        raise Conflict("This database has runs, users or operators of its own. Restore into a new one.")
    models = apps.get_models(include_auto_created=True)
    with _opened(path), transaction.atomic(), connection.cursor() as cursor:
        for statement in connection.ops.sql_flush(no_style(), [model._meta.db_table for model in models]):
            cursor.execute(statement)
        rows = sum(_copy(model) for model in models)
        for statement in connection.ops.sequence_reset_sql(no_style(), models):
            cursor.execute(statement)
    return rows


def _is_in_use() -> bool:
    """What a first start makes by itself does not count."""
    return (
        Run.objects.exclude(provenance=Provenance.RECORDED).exists()
        or User.objects.exclude(username=accounts.OWNER_NAME).exists()
        or Operator.objects.filter(builtin=False, permitted=True).exists()
    )


def _snapshot(source: Path, target: Path) -> None:
    """A plain copy would miss what is still in the write-ahead log."""
    target.touch(mode=0o600)
    with closing(sqlite3.connect(source, timeout=60)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)
        new.execute("PRAGMA journal_mode=DELETE")


@contextmanager
def _opened(path: Path) -> Iterator[None]:
    """A copy is brought up to this release, so that the backup stays as it is."""
    if not path.is_file():
        raise Refused(f"There is no file {path}.")
    if not os.access(path, os.R_OK):
        raise Refused(f"This user may not read {path}. A backup is private to whoever made it: use chown.")
    with tempfile.TemporaryDirectory() as folder:
        options = environment.database("", Path(folder))
        try:
            _snapshot(path, options["NAME"])
        except sqlite3.Error as error:
            raise Refused(f"Cannot read {path}: {error}.") from None
        connections[_BACKUP] = DatabaseWrapper(connection.settings_dict | options, _BACKUP)
        with closing(connections[_BACKUP]):
            _check_release(path)
            call_command("migrate", database=_BACKUP, verbosity=0, interactive=False, skip_checks=True)
            yield


def _check_release(path: Path) -> None:
    loader = MigrationExecutor(connections[_BACKUP]).loader
    applied = {key for key in loader.applied_migrations if key[0] == "search"}
    replaced = {key for migration in loader.disk_migrations.values() for key in migration.replaces}
    if not applied:
        raise Refused(f"{path} is not a KernelWeb database.")
    if applied - replaced - set(loader.disk_migrations):
        raise Refused(f"{path} is from a later release of KernelWeb. Upgrade, then restore it.")


def _copy(model: type[Model]) -> int:
    """In SQL, since saving a model would stamp it with the present time."""
    fields, quote = model._meta.concrete_fields, connection.ops.quote_name
    columns = ", ".join(quote(str(field.column)) for field in fields)
    statement = (
        f"INSERT INTO {quote(model._meta.db_table)} ({columns}) VALUES ({', '.join(['%s'] * len(fields))})"
    )
    stored = model._base_manager.using(_BACKUP).values_list(*(field.attname for field in fields))
    rows = (
        [field.get_db_prep_save(value, connection) for field, value in zip(fields, row, strict=True)]
        for row in stored.iterator(_BATCH_ROWS)
    )
    with connection.cursor() as cursor:
        while batch := list(islice(rows, _BATCH_ROWS)):
            cursor.executemany(statement, batch)
    return stored.count()
