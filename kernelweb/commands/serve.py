"""`kernelweb serve`: the dashboard, with its workers and a local runner."""

import argparse
import logging
import signal
import socket
import threading
from contextlib import ExitStack

from daphne.server import Server
from django.conf import settings
from django.db import connection

from gpu_runner.contracts import Target
from gpu_runner.runner import Runner, RunnerError, default_target
from kernelweb.asgi import application
from kernelweb.commands import UsageError
from search import accounts, engine, evidence, workers

logger = logging.getLogger(__name__)

_MAX_SOCKET_FRAME_BYTES = 1024  # pages send nothing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s; 0 takes a free one")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--no-runner", action="store_true", help="judge no kernels on this machine")


def main(args: argparse.Namespace) -> int:
    listener = _listen(args.host, args.port)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    engine.builtin_operators()
    evidence.import_recorded()
    host = {"0.0.0.0": "127.0.0.1"}.get(args.host, args.host)
    link = f"http://{host}:{listener.getsockname()[1]}{accounts.owner_login_path()}"
    with ExitStack() as stack:
        local = stack.enter_context(workers.working(adopt=None))
        for target in [] if args.no_runner else dict.fromkeys([default_target(), Target.CPU]):
            threading.Thread(target=_add_runner, args=(local, target), daemon=True).start()
        Server(
            application,
            endpoints=[f"fd:fileno={listener.detach()}"],
            websocket_max_frame_size=_MAX_SOCKET_FRAME_BYTES,
            ready_callable=lambda: _announce(link),
        ).run()
    return 0


def _listen(host: str, port: int) -> socket.socket:
    """Done first, so that a port in use is refused before anything starts."""
    try:
        listener = socket.create_server((host, port), backlog=512)
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on {host}:{port}: {error}. Choose another with --port") from None
    listener.setblocking(False)
    return listener


def _add_runner(local: workers.Workers, target: Target) -> None:
    """In a thread, since torch takes seconds to start and pages need not wait for it."""
    try:
        local.add_runner(Runner(target))
    except RunnerError as error:
        logger.error("there is no %s runner: %s", target, error)
    finally:
        connection.close()


def _announce(link: str) -> None:
    print(f"KernelWeb keeps its data in {settings.DATA_DIR}. Ctrl-C stops it.", flush=True)
    print(f"Open this link, which logs you in as its owner:\n\n    {link}\n", flush=True)
