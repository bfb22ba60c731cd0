from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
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
    if connection.vendor == "sqlite":
        _keep_private()


def connect_directly() -> Any:
    """Past the pool, which would answer a wrong address or password only with a timeout."""
    with connection.wrap_database_errors:
        return connection.Database.connect(**connection.get_connection_params())  # type: ignore[attr-defined]


def _keep_private() -> None:
    """Sessions are in the database, and a data folder that the user made may be open to everyone."""
    for suffix in ("", "-wal", "-shm"):
        with suppress(OSError):  # it is not there, or this file system has no modes
            Path(f"{connection.settings_dict['NAME']}{suffix}").chmod(0o600)


@contextmanager
def _server_lock() -> Iterator[None]:
    with closing(connect_directly()) as holder:
        holder.execute("SELECT pg_advisory_lock(%s)", [_LOCK_NUMBER])
        yield
