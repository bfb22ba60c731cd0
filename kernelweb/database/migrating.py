from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from django.conf import settings
from django.core.management import call_command
from django.db import connection
from filelock import FileLock

_LOCK_NUMBER = 0x4B57  # "KW"; any that no other program takes on this database


def migrate() -> None:
    """Any number of processes may start at once, on any hosts."""
    with FileLock(settings.DATA_DIR / "migrate.lock") if connection.vendor == "sqlite" else _server_lock():
        call_command("migrate", verbosity=0, interactive=False, skip_checks=True)


def connect_directly() -> Any:
    """Past the pool, which would answer a wrong address or password only with a timeout."""
    with connection.wrap_database_errors:
        return connection.Database.connect(**connection.get_connection_params())  # type: ignore[attr-defined]


@contextmanager
def _server_lock() -> Iterator[None]:
    with closing(connect_directly()) as holder:
        holder.execute("SELECT pg_advisory_lock(%s)", [_LOCK_NUMBER])
        yield
