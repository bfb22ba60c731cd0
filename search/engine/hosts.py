"""Which process works on what, when there is no shared broker.

A process with embedded workers is a host. It holds a file lock for as long as it lives, and only it sends the
work of the runs and jobs that bear its name. So two processes on one data folder never do the same work, and
the work of one that was killed can be taken over at once.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings
from filelock import FileLock, Timeout

_current = ""


def current() -> str:
    """This process's name as a host; empty if it is none."""
    return _current


def sends_for(host: str) -> bool:
    return not settings.EMBEDDED or (bool(host) and host == _current)


def is_alive(host: str) -> bool:
    if not host or host == _current:
        return bool(host)
    try:
        with FileLock(_lock_path(host), timeout=0):
            _lock_path(host).unlink(missing_ok=True)
    except Timeout:
        return True
    return False


def has_died(host: str) -> bool:
    return bool(settings.EMBEDDED and host) and not is_alive(host)


@contextmanager
def hosting() -> Iterator[None]:
    global _current
    name = uuid.uuid4().hex
    with FileLock(_lock_path(name)):
        _current = name
        try:
            yield
        finally:
            _current = ""
            _lock_path(name).unlink(missing_ok=True)


def _lock_path(host: str) -> Path:
    return Path(settings.DATA_DIR, "hosts", f"{host}.lock")
