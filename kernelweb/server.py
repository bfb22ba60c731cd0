"""Daphne, as `kernelweb serve` and `kernelweb web` run it."""

import argparse
import socket
from collections.abc import Callable

from daphne.server import Server
from django.conf import settings

from kernelweb.asgi import application
from kernelweb.commands import UsageError
from search import engine, evidence

# Pages send nothing. Daphne's limit on a whole message stays at 1 MiB, since it also bounds what is sent.
MAX_SOCKET_FRAME_BYTES = 1024


def add_address(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s; 0 takes a free one")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")


def listen(host: str, port: int) -> socket.socket:
    """Done first, so that a port in use is refused before anything starts."""
    try:
        listener = socket.create_server((host, port), backlog=512)
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on {host}:{port}: {error}. Choose another with --port") from None
    listener.setblocking(False)
    return listener


def address(listener: socket.socket) -> str:
    """Where a browser finds the dashboard."""
    host, port = listener.getsockname()
    return settings.PUBLIC_URL or f"http://{'127.0.0.1' if host == '0.0.0.0' else host}:{port}"


def run(listener: socket.socket, ready: Callable[[], None]) -> None:
    """Returns after Ctrl-C or SIGTERM."""
    engine.builtin_operators()
    evidence.import_recorded()
    # Daphne speaks plain HTTP here, so with an https address there is a proxy, which names the visitor.
    proxied = settings.HTTPS
    Server(
        application,
        endpoints=[f"fd:fileno={listener.detach()}"],
        proxy_forwarded_address_header="X-Forwarded-For" if proxied else None,
        proxy_forwarded_proto_header="X-Forwarded-Proto" if proxied else None,
        websocket_max_frame_size=MAX_SOCKET_FRAME_BYTES,
        ready_callable=ready,
    ).run()
