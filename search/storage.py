"""Says in plain words that the database cannot be used, and remembers that its disk is full."""

import logging
import time
from collections.abc import Callable

from django.conf import settings
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.template.loader import render_to_string

logger = logging.getLogger(__name__)

_POSTGRES_DISK_FULL = "53100"
_REMEMBERED_S = 30

_full: tuple[float, Exception] | None = None


def is_full(error: BaseException) -> bool:
    """SQLite calls it an I/O error when a quota is met, or when it cannot make its index of the log."""
    name = getattr(error.__cause__, "sqlite_errorname", "")
    sqlite = name in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_FSYNC")
    return sqlite or getattr(error.__cause__, "sqlstate", "") == _POSTGRES_DISK_FULL


def explain(error: Exception) -> str:
    """For whoever runs the installation: it names paths and hosts."""
    cause = " ".join(str(error).split())
    if not is_full(error):
        return f"the database failed: {cause}"
    place = settings.DATA_DIR if hasattr(error.__cause__, "sqlite_errorname") else "PostgreSQL"
    return f"the disk under {place} is full or failing ({cause}). What was stored is safe: free some space"


def note(error: Exception) -> None:
    """Many threads meet a full disk at once, so it is logged only now and then."""
    global _full
    if is_full(error) and not _recent():
        _full = time.monotonic(), error
        logger.error("%s", explain(error))


def raise_if_full() -> None:
    """For a command that only watches its workers, and would otherwise wait for ever."""
    if error := _recent():
        raise error


def _recent() -> Exception | None:
    return _full[1] if _full and time.monotonic() - _full[0] < _REMEMBERED_S else None


class StorageFaultMiddleware:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponseBase]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        return self.get_response(request)

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, OperationalError):
            return None
        logger.error("%s", explain(error))
        cause = "The server's disk is full" if is_full(error) else "The database does not answer"
        message = f"{cause}, so this was not done. What was stored is safe."
        if request.path.startswith("/api/") or "HX-Request" in request.headers:
            return JsonResponse({"status": "unavailable", "message": message, "field": ""}, status=503)
        # With no request, since finding its user takes the database.
        return HttpResponse(render_to_string("503.html", {"cause": cause}), status=503)
