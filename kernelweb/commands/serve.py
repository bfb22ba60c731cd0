"""`kernelweb serve`: the dashboard, with its workers and a local runner."""

import argparse
import logging
import signal
import threading

from django.conf import settings
from django.db import connection

from gpu_runner.contracts import Target
from gpu_runner.runner import Runner, RunnerError, default_target
from kernelweb import server
from search import accounts, workers

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    server.add_address(parser)
    parser.add_argument("--no-runner", action="store_true", help="judge no kernels on this machine")


def main(args: argparse.Namespace) -> int:
    listener = server.listen(args.host, args.port)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    link = server.address(listener) + accounts.owner_login_path()
    leaving = threading.Event()
    with workers.working(adopt=None) as local:
        for target in [] if args.no_runner else dict.fromkeys([default_target(), Target.CPU]):
            threading.Thread(target=_add_runner, args=(local, target, leaving), daemon=True).start()
        server.run(listener, ready=lambda: _announce(link))
        leaving.set()
    return 0


def _add_runner(local: workers.Workers, target: Target, leaving: threading.Event) -> None:
    """In a thread, since torch takes seconds to start and pages need not wait for it."""
    try:
        local.add_runner(Runner(target))
    except RunnerError as error:
        if not leaving.is_set():  # stopping ends a runner that is still starting
            logger.error("there is no %s runner: %s", target, error)
    finally:
        connection.close()


def _announce(link: str) -> None:
    print(f"KernelWeb keeps its data in {settings.DATA_DIR}. Ctrl-C stops it.", flush=True)
    print(f"Open this link, which logs you in as its owner:\n\n    {link}\n", flush=True)
