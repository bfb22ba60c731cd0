"""Calls the sweep over and over, in a thread."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.db import InterfaceError, OperationalError, connection

from search import broker, storage
from search.engine import sweeping
from search.models import Run

logger = logging.getLogger(__name__)


@contextmanager
def running(adopt: set[int] | None = None) -> Iterator[None]:
    """With no shared broker it takes over these runs, if their host is dead; with None, all such work."""
    stopping = threading.Event()
    thread = threading.Thread(target=_sweep_until, args=(stopping, adopt), name="sweep", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(timeout=10)


def _sweep_until(stopping: threading.Event, adopt: set[int] | None) -> None:
    outage = _Outage()
    while not stopping.is_set():
        try:
            if settings.EMBEDDED:
                sweeping.adopt(adopt)
            elif outage.was_seen():
                sweeping.extend_leases()
            sweeping.sweep()
        except Exception as error:  # the database may be away or its disk full; the next sweep may work
            # A transaction raises only once it has a new connection, so the whole outage may be over by now.
            outage.away |= isinstance(error, OperationalError | InterfaceError)
            if storage.is_full(error):
                storage.note(error)
            else:
                logger.error("the sweep failed: %r", error)
            connection.close()
        stopping.wait(settings.SWEEP_S)
    connection.close()


class _Outage:
    """While the database or the broker is away, the living cannot renew their leases either."""

    def __init__(self) -> None:
        self.away = True  # for all that a new process knows

    def was_seen(self) -> bool:
        """Now, or at the last look. Raises if the database is away."""
        was_away, self.away = self.away, True
        asked = time.monotonic()
        Run.objects.exists()  # the pool may wait an outage out, and raise nothing
        self.away = not broker.answers()
        return was_away or self.away or time.monotonic() - asked > settings.LEASE_S / 4
